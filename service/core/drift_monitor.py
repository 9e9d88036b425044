"""Drift of recent traffic, aggregated over all workers.

The scoring path only queues a sample. Once a second each worker bins its samples and publishes the counts
to the shared state. A Prometheus scrape sums the counts of all workers.
"""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Iterator

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from flowsift.models.drift import ReferenceDistribution, read_reference
from flowsift.scoring.verdicts import VerdictBatch
from service.core.model_registry import ModelRegistry
from service.core.model_tags import split_tag
from service.core.shared_state import SharedState

logger = logging.getLogger(__name__)

HALF_LIFE_SECONDS = 600
MIN_FLOWS = 200  # with fewer, the population stability index (PSI) is mostly noise
_PUBLISH_INTERVAL_SECONDS = 1
_SAMPLE_ROWS_PER_INTERVAL = 2048
_MIN_SAMPLE_ROWS_PER_BATCH = 8  # applies after the interval's budget is exhausted


class DriftMonitor:
    def __init__(self, model_registry: ModelRegistry, state: SharedState) -> None:
        self._model_registry = model_registry
        self._state = state
        # Each sample is (model tag, feature matrix, scores, labels, weight of a row).
        self._samples: deque[tuple[str, np.ndarray, np.ndarray, np.ndarray, float]] = deque()
        self._row_budget = _SAMPLE_ROWS_PER_INTERVAL
        self._rng = np.random.default_rng()

    def sample_verdicts(self, verdicts: VerdictBatch) -> None:
        matrix, scores, labels = verdicts.matrix, verdicts.score, verdicts.label
        row_count, sample_size = len(labels), max(self._row_budget, _MIN_SAMPLE_ROWS_PER_BATCH)
        if row_count > sample_size:
            rows = (self._rng.random(sample_size) * row_count).astype(np.intp)
            matrix, scores, labels = matrix[rows], scores[rows], labels[rows]
        if row_count:
            self._row_budget -= len(labels)
            self._samples.append((verdicts.model, matrix, scores, labels, row_count / len(labels)))

    async def publish_periodically(self) -> None:
        while True:
            try:
                self._publish_counts()
            except Exception:
                logger.exception("Cannot publish drift counts")
            await asyncio.sleep(_PUBLISH_INTERVAL_SECONDS)

    async def render_metrics(self) -> str:
        """Return the gauges in the Prometheus text format, including this worker's latest samples."""
        self._publish_counts()
        return (await asyncio.to_thread(generate_latest, self)).decode()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Implement prometheus_client's collector interface."""
        labels = ["model", "version"]
        model_info = GaugeMetricFamily("flowsift_model_info", "The versions being served.", labels=labels)
        score_drift = GaugeMetricFamily("flowsift_score_drift", "PSI of recent scores.", labels=labels)
        feature_drift = GaugeMetricFamily(
            "flowsift_feature_drift", "PSI of a feature in recent flows.", labels=[*labels, "feature"]
        )
        for tag in self._model_registry.list_tags():
            model_info.add_metric(split_tag(tag), 1)
        for tag, feature_names, reference in self._iterate_references():
            counts = self._read_decayed_counts(f"drift-{tag}-*")
            if reference.count_flows(counts) >= MIN_FLOWS:
                *feature_psis, score_psi = reference.compute_drift(counts)
                score_drift.add_metric(split_tag(tag), score_psi)
                for name, psi in zip(feature_names, feature_psis, strict=True):
                    feature_drift.add_metric([*split_tag(tag), name], psi)
        yield from (model_info, score_drift, feature_drift)

    def _publish_counts(self) -> None:
        samples = [self._samples.popleft() for _ in range(len(self._samples))]
        self._row_budget = _SAMPLE_ROWS_PER_INTERVAL
        for tag, _, reference in self._iterate_references():
            if model_samples := [sample[1:] for sample in samples if sample[0] == tag]:
                matrices, scores, labels, weights = zip(*model_samples, strict=True)
                has_verdict = np.concatenate(labels) >= 0
                row_weights = np.repeat(weights, [len(part) for part in labels]) * has_verdict
                counts = reference.count_bins(np.concatenate(matrices), np.concatenate(scores), row_weights)
                key = f"drift-{tag}-{os.getpid()}"
                counts = counts + self._read_decayed_counts(key)
                self._state.write_entry(key, np.append(counts, time.time()).tobytes())

    def _iterate_references(self) -> Iterator[tuple[str, tuple[str, ...], ReferenceDistribution]]:
        for detector in self._model_registry.list_detectors():
            if reference := read_reference(detector.manifest.drift):
                yield detector.tag, detector.encoder.names, reference

    def _read_decayed_counts(self, key_pattern: str) -> np.ndarray:
        """Sum the published counts, decayed by their age. The last number of an entry is its timestamp."""
        total = np.zeros(())
        for entry in map(np.frombuffer, self._state.read_entries(key_pattern)):
            total = total + entry[:-1] * 0.5 ** ((time.time() - entry[-1]) / HALF_LIFE_SECONDS)
        return total
