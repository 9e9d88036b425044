"""Reduce a stream of flows to a bounded sample that is independent of batch boundaries."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from flowsift.features.matrix import FeatureMatrix
from flowsift.labels.label_set import LabelSet
from flowsift.runtime.bottom_k import BottomKSampler
from flowsift.runtime.hashing import combine_hashes, hash_category
from flowsift.schema.parsing import CategoricalColumn
from training.active_learning.candidates import CandidateBatch

RANDOM_SAMPLE_SIZE = 150_000
MAX_FLOW_GROUPS = 50_000
MAX_LABELLED_ROWS = 20_000
COARSE_BITS = 24  # low bits dropped from a float32, which leaves its sign and its power of four


@dataclass(frozen=True)
class CandidatePool:
    candidates: CandidateBatch  # distinct rows
    weights: np.ndarray  # the number of unlabelled flows that each row represents
    flow_count: int


def build_candidate_pool(batches: Iterable[CandidateBatch], seed: int) -> CandidatePool:
    """Combine a uniform sample, for common traffic, with one flow per quantized group, for rare traffic."""
    random_sampler, group_sampler, labelled_sampler, asked_sampler = map(
        BottomKSampler[CandidateBatch], (RANDOM_SAMPLE_SIZE, MAX_FLOW_GROUPS, MAX_LABELLED_ROWS, np.inf)
    )
    labelled_group_sampler, rng, flow_count = (
        BottomKSampler[CandidateBatch](MAX_LABELLED_ROWS),
        np.random.default_rng(seed),
        0,
    )
    candidate_count = 0
    for batch in batches:
        label_hashes = CategoricalColumn.from_column(batch.metadata["label"].combine_chunks()).map_to_array(
            hash_category, np.uint64
        )
        batch = replace(
            batch, metadata=batch.metadata.append_column("input_index", [np.arange(len(batch)) + flow_count])
        )
        flow_count += len(batch)
        is_asked, salt = batch["asked"], label_hashes + np.uint64(seed << 32)
        is_candidate, group_hashes = (
            (label_hashes == 0) & ~is_asked,
            combine_hashes(_quantize_features(batch.features).compute_row_hashes(), salt),
        )
        candidate_count += int(is_candidate.sum())
        random_sampler.add(batch, rng.bit_generator.random_raw(len(batch)), is_candidate)
        group_sampler.add(batch, group_hashes, is_candidate)
        row_hashes = (
            group_hashes if is_candidate.all() else combine_hashes(batch.features.compute_row_hashes(), salt)
        )
        asked_sampler.add(batch, row_hashes, is_asked)
        labelled_sampler.add(batch, row_hashes, ~is_candidate & ~is_asked)
        labelled_group_sampler.add(batch, group_hashes, ~is_candidate & ~is_asked)
    samples = [
        sampler.get_sample().rows
        for sampler in (
            asked_sampler,
            labelled_sampler,
            labelled_group_sampler,
            random_sampler,
            group_sampler,
        )
    ]
    weight_by_sample = [0, 0, 0, candidate_count / max(len(samples[3]), 1), 0]
    weights = np.repeat(weight_by_sample, list(map(len, samples)))
    return _deduplicate_candidates(CandidateBatch.concat(samples), weights, flow_count)


def _quantize_features(features: FeatureMatrix) -> FeatureMatrix:
    return replace(features, numbers=(features.numbers.view(np.uint32) >> COARSE_BITS).view(np.float32))


def _deduplicate_candidates(
    candidates: CandidateBatch, weights: np.ndarray, flow_count: int
) -> CandidatePool:
    """Merge duplicates into their earliest row, and sum their weights."""
    label_hashes = CategoricalColumn.from_column(candidates.metadata["label"].combine_chunks()).map_to_array(
        hash_category, np.uint64
    )
    identity = combine_hashes(
        combine_hashes(candidates.features.compute_row_hashes(), label_hashes),
        candidates["asked"].astype(np.uint64),
    )
    order = candidates["input_index"].argsort(kind="stable")
    _, first, group = np.unique(identity[order], return_index=True, return_inverse=True)
    weights, input_order = np.maximum(np.bincount(group, weights[order]), 1), first.argsort()
    return CandidatePool(candidates.take(order[first[input_order]]), weights[input_order], flow_count)


def draw_audit_sample(
    batches: Iterable[CandidateBatch], label_set: LabelSet, count: int, seed: int
) -> CandidateBatch:
    """Sample `count` flows uniformly, in random order, from those that are not in a queue."""
    # Flows without timestamps share fingerprints. Each rule excludes one flow; more would bias the sample.
    queued_counts = Counter(rule.fingerprint for rule in label_set.rules if rule.fingerprint is not None)
    queued_fingerprints = pa.array(queued_counts, pa.uint64()).to_numpy()
    sampler, rng = BottomKSampler[CandidateBatch](count), np.random.default_rng([seed, queued_counts.total()])
    for batch in batches:
        fingerprints, is_available = batch["fingerprint"], np.ones(len(batch), bool)
        for row in np.flatnonzero(np.isin(fingerprints, queued_fingerprints)).tolist():
            queued_counts[int(fingerprints[row])] -= 1
            is_available[row] = queued_counts[int(fingerprints[row])] < 0
        sampler.add(batch, rng.bit_generator.random_raw(len(batch)), is_available)
    return sampler.get_sample().rows
