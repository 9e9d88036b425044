"""Reduce a stream of flows to a bounded number of distinct rows with counts."""

from collections import Counter

import numpy as np

from flowsift.datasets.rows import DeduplicatedRows, LabelSource
from flowsift.runtime.bottom_k import MAX_KEY
from flowsift.runtime.hashing import combine_hashes
from flowsift.schema.parsing import factorize_column

type Stratum = tuple[str, int]  # a label and its LabelSource


class StratifiedSampler:
    """Keep small strata complete, and divide the remaining rows equally among the others.

    Labels from label files form separate strata, so a queue is kept complete while a flood that one incident
    labels is sampled. A row is kept if its feature hash is at most its stratum's threshold. All of its
    duplicates are therefore counted, and the sample does not depend on batch boundaries.
    """

    def __init__(self, max_rows: int, seed: int = 0) -> None:
        self.max_rows = max_rows
        self.class_counts: Counter[str] = Counter()  # by class, before sampling
        self._stratum_counts: Counter[Stratum] = Counter()
        self._seed = np.uint64(seed)
        self._max_keys: dict[Stratum, np.uint64] = {}
        self._parts: list[DeduplicatedRows] = []

    def get_sampled_strata(self) -> dict[Stratum, int]:
        """Return the original flow count of each downsampled stratum."""
        return {stratum: self._stratum_counts[stratum] for stratum in sorted(self._max_keys)}

    def add(self, rows: DeduplicatedRows) -> None:
        strata, codes = _factorize_strata(rows)
        for stratum, flow_count in zip(
            strata, np.bincount(codes, rows.counts).astype(int).tolist(), strict=True
        ):
            self.class_counts[stratum[0]] += flow_count
            self._stratum_counts[stratum] += flow_count
        self._parts.append(self._filter_rows(rows))
        if sum(map(len, self._parts)) > 1.5 * self.max_rows:
            self._parts = [self.get_sample()]

    def get_sample(self) -> DeduplicatedRows:
        rows = DeduplicatedRows.concat(self._parts).deduplicate_rows()
        if len(rows) <= self.max_rows:
            return rows
        strata, codes = _factorize_strata(rows)
        sizes, keys = np.bincount(codes), self._compute_keys(rows)
        limit = _compute_stratum_limit(sizes, self.max_rows)
        for code in np.flatnonzero(sizes > limit):
            if strata[code][1] != LabelSource.AUDIT:  # stratified sampling would bias an audit
                self._max_keys[strata[code]] = np.partition(keys[codes == code], limit - 1)[limit - 1]
        return self._filter_rows(rows)

    def _compute_keys(self, rows: DeduplicatedRows) -> np.ndarray:
        return combine_hashes(combine_hashes(rows.row_hashes, self._seed), self._seed)

    def _filter_rows(self, rows: DeduplicatedRows) -> DeduplicatedRows:
        if not self._max_keys:
            return rows
        strata, codes = _factorize_strata(rows)
        max_keys = np.array([self._max_keys.get(stratum, MAX_KEY) for stratum in strata], np.uint64)
        return rows.take(self._compute_keys(rows) <= max_keys[codes])


def _factorize_strata(rows: DeduplicatedRows) -> tuple[list[Stratum], np.ndarray]:
    """Return the distinct strata and each row's index into them."""
    names, codes = factorize_column(rows.labels)
    pairs, codes = np.unique(codes * len(LabelSource) + rows.label_sources, return_inverse=True)
    return [(names[pair // len(LabelSource)], pair % len(LabelSource)) for pair in pairs.tolist()], codes


def _compute_stratum_limit(sizes: np.ndarray, total: int) -> int:
    """Return the per-stratum row limit at which all strata together keep `total` rows."""
    sizes = np.sort(sizes)
    smaller_totals = np.cumsum(sizes) - sizes
    limits = (total - smaller_totals) // np.arange(len(sizes), 0, -1)
    return max(int(limits[np.argmax(limits < sizes)]), 1)
