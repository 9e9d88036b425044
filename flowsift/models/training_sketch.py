"""Recognise a model's training flows in other files, from a bounded sample of their hashes.

A flow has two keys. Its connection key (time, addresses and ports) is nearly unique, but many tables lack
those columns. Its feature key always exists, but new traffic repeats it: floods and DNS lookups do. So only
keys that occurred once in training count, and only beyond the rate at which new traffic would match them.

Stored sketches depend on every detail of both keys: a change needs a new manifest field.
"""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
import numpy as np

from flowsift.features.extraction import extract_features
from flowsift.features.matrix import FeatureMatrix
from flowsift.runtime.bottom_k import BottomKSampler
from flowsift.runtime.hashing import combine_hashes, hash_category
from flowsift.schema.batch import FlowBatch
from flowsift.schema.connection_view import build_connection_table, get_start_times
from flowsift.schema.parsing import CategoricalColumn

MAX_SKETCH_KEYS = 16_384
COUNT_MASK = np.uint64(0xFFFF)  # an entry is a key whose low bits are replaced by its flow count
# The fraction of distinct keys that may match in any case. Published test sets share some rows with training.
FEATURE_TOLERANCE = 0.05
CONNECTION_TOLERANCE = 0.001
RATE_SAFETY_FACTOR = 3  # on the odds of a match, since new traffic has another mix of classes
SIGNIFICANCE_SIGMAS = 5
# New traffic reproduces a key's count with a probability of at most 1/e, if arrivals are independent.
MIN_EQUAL_COUNT_FRACTION = 0.9
MIN_EQUAL_COUNT_KEYS = 10


@dataclass
class KeyMatches:
    distinct_count: int = 0  # summed over batches, so an upper bound
    flow_counts: Counter[int] = field(default_factory=Counter)  # by index in the sample

    def merge(self, other: KeyMatches) -> None:
        self.distinct_count += other.distinct_count
        self.flow_counts.update(other.flow_counts)


class KeySample(msgspec.Struct, frozen=True):
    """A uniform sample of the distinct keys in training."""

    entries: bytes  # sorted little-endian uint64
    sampling_rate: Annotated[float, msgspec.Meta(gt=0, le=1)]

    def __post_init__(self) -> None:
        if len(self.entries) % 8:
            raise ValueError(f"entries has {len(self.entries)} bytes; expected a multiple of 8")

    def match_keys(self, keys: np.ndarray) -> KeyMatches:
        distinct, counts = np.unique(keys & ~COUNT_MASK, return_counts=True)
        sampled = np.frombuffer(self.entries, "<u8") & ~COUNT_MASK
        _, indices, matched = np.intersect1d(sampled, distinct, return_indices=True)
        flow_counts = dict(zip(indices.tolist(), counts[matched].tolist(), strict=True))
        return KeyMatches(len(distinct), Counter(flow_counts))

    def is_overlapping(self, matches: KeyMatches, tolerance: float) -> bool:
        """Whether `matches` exceeds what new traffic would give."""
        if not matches.flow_counts:
            return False
        counts = (np.frombuffer(self.entries, "<u8") & COUNT_MASK).astype(np.int64)
        indices, found = np.array(list(matches.flow_counts.items())).T
        equal_count = (counts[indices] == np.minimum(found, int(COUNT_MASK))).sum()
        if equal_count >= max(MIN_EQUAL_COUNT_FRACTION * len(counts), MIN_EQUAL_COUNT_KEYS):
            return True
        counts //= max(np.gcd.reduce(counts), 1)  # training may have read every flow twice
        singleton_count, doubleton_count = (counts == 1).sum(), (counts == 2).sum()
        # Good-Turing: a new flow matches a singleton, rather than no key, at odds of 2 N2 to N1.
        odds = RATE_SAFETY_FACTOR * 2 * doubleton_count / max(singleton_count, 1)
        rate = self.sampling_rate * (odds + tolerance) / (odds + 1)
        hit_count = (counts[indices] == 1).sum()
        expected = rate * (matches.distinct_count - (len(indices) - hit_count))
        # Traffic of only the repetitive kinds exceeds that rate, but then matches doubletons in proportion.
        expected = max(expected, RATE_SAFETY_FACTOR * (counts[indices] == 2).sum())
        return bool(hit_count > expected + SIGNIFICANCE_SIGMAS * np.sqrt(expected * (1 - rate)) + 2)


@dataclass
class SketchMatches:
    features: KeyMatches = field(default_factory=KeyMatches)
    connections: KeyMatches = field(default_factory=KeyMatches)

    def merge(self, other: SketchMatches) -> None:
        self.features.merge(other.features)
        self.connections.merge(other.connections)


class TrainingSketch(msgspec.Struct, frozen=True):
    features: KeySample
    connections: KeySample
    # The fingerprints of all answered queue rows, as little-endian uint64. They are too few for the samples.
    answers: bytes = b""

    def include_answers(self, fingerprints: Set[int]) -> TrainingSketch:
        return msgspec.structs.replace(self, answers=np.array(sorted(fingerprints), "<u8").tobytes())

    def overlaps_answers(self, fingerprints: Set[int]) -> bool:
        answers = np.frombuffer(self.answers, "<u8", len(self.answers) // 8).tolist()
        return len(fingerprints & set(answers)) > FEATURE_TOLERANCE * len(fingerprints)

    def match_flows(
        self, flows: FlowBatch, indices: np.ndarray, feature_names: Sequence[str]
    ) -> SketchMatches:
        return SketchMatches(
            self.features.match_keys(
                extract_features(flows).select(feature_names).compute_row_hashes()[indices]
            ),
            self.connections.match_keys(compute_connection_keys(flows, indices)),
        )

    def find_overlapping_files(self, matches_by_file: dict[str, SketchMatches]) -> list[str]:
        found = [path for path, matches in matches_by_file.items() if self._is_overlapping(matches)]
        total = SketchMatches()
        for matches in matches_by_file.values():
            total.merge(matches)
        if found or not self._is_overlapping(total):
            return found
        # The files are too small to be significant individually.
        return [
            path
            for path, matches in matches_by_file.items()
            if matches.features.flow_counts or matches.connections.flow_counts
        ]

    def _is_overlapping(self, matches: SketchMatches) -> bool:
        return self.connections.is_overlapping(
            matches.connections, CONNECTION_TOLERANCE
        ) or self.features.is_overlapping(matches.features, FEATURE_TOLERANCE)


class SketchBuilder:
    def __init__(self) -> None:
        # Feature values are kept with their keys, because the model's columns are known only at the end.
        self._features = BottomKSampler[FeatureMatrix](MAX_SKETCH_KEYS)
        self._connections = BottomKSampler[FeatureMatrix](MAX_SKETCH_KEYS)

    def add_features(self, features: FeatureMatrix, row_hashes: np.ndarray, counts: np.ndarray) -> None:
        self._features.add(features, row_hashes, counts=counts)

    def add_connections(self, keys: np.ndarray) -> None:
        no_columns = np.empty((len(keys), 0))
        self._connections.add(FeatureMatrix((), (), no_columns, no_columns), keys)

    def build_sketch(self, feature_names: Sequence[str]) -> TrainingSketch:
        features, connections = self._features.get_sample(), self._connections.get_sample()
        feature_keys = features.rows.select(tuple(feature_names)).compute_row_hashes()
        return TrainingSketch(
            _pack_sample(feature_keys, features.counts, self._features.max_key),
            _pack_sample(connections.keys, connections.counts, self._connections.max_key),
        )


def _pack_sample(keys: np.ndarray, counts: np.ndarray, max_key: np.uint64) -> KeySample:
    keys, groups = np.unique(keys & ~COUNT_MASK, return_inverse=True)
    counts = np.minimum(np.bincount(groups, counts).astype(np.uint64), COUNT_MASK)
    return KeySample((keys | counts).astype("<u8").tobytes(), int(max_key) / 2**64)


def compute_connection_keys(flows: FlowBatch, indices: np.ndarray) -> np.ndarray:
    """A uint64 for each of the flows at `indices` that has a start time and a source port."""
    connections = build_connection_table(flows)
    # Whole seconds, because conversions keep different numbers of decimals.
    columns = [
        np.floor(get_start_times(flows)),
        *(connections[name].to_numpy() for name in ("src_port", "dst_port")),
    ]
    indices = indices[np.isfinite(columns[0] + columns[1])[indices]]
    for name in ("src_ip", "dst_ip"):
        columns.append(
            CategoricalColumn.from_column(connections[name].combine_chunks()).map_to_array(
                hash_category, np.uint32
            )
        )
    keys = np.ones(len(indices), np.uint64)
    for column in columns:
        keys = combine_hashes(keys, np.nan_to_num(column[indices]).astype(np.uint64))
    return keys
