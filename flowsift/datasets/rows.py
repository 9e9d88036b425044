"""Deduplicated training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from flowsift.features.matrix import FeatureMatrix
from flowsift.runtime.hashing import combine_hashes, hash_category
from flowsift.schema.label_words import UNLABELLED
from flowsift.schema.parsing import factorize_column


class LabelSource(IntEnum):
    """The source of a label, which determines whether it can be used for validation."""

    COLUMN = 0
    CHOSEN = 1  # a suggested flow or a known incident: a biased sample
    AUDIT = 2  # drawn at random


@dataclass(frozen=True)
class DeduplicatedRows:
    """Each row represents `counts` flows with equal features, label and label source."""

    features: FeatureMatrix
    row_hashes: np.ndarray  # equal for equal features
    labels: np.ndarray  # class names; "" is unlabelled
    label_sources: np.ndarray
    counts: np.ndarray
    times: np.ndarray  # earliest start time; NaN if unknown

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def labelled(self) -> np.ndarray:
        return self.labels != UNLABELLED

    @property
    def has_timestamps(self) -> bool:
        """Whether most labelled rows have a time."""
        return bool(2 * np.isfinite(self.times[self.labelled]).sum() > self.labelled.sum())

    def take(self, rows: np.ndarray) -> DeduplicatedRows:
        columns = (self.row_hashes, self.labels, self.label_sources, self.counts, self.times)
        return DeduplicatedRows(self.features.take(rows), *(column[rows] for column in columns))

    @classmethod
    def concat(cls, parts: Sequence[DeduplicatedRows]) -> DeduplicatedRows:
        features = FeatureMatrix.concat([part.features for part in parts])
        parts = [part.select(features.names) for part in parts]
        columns = zip(
            *((p.row_hashes, p.labels, p.label_sources, p.counts, p.times) for p in parts), strict=True
        )
        return DeduplicatedRows(features, *map(np.concatenate, columns))

    def select(self, names: Sequence[str]) -> DeduplicatedRows:
        features = self.features.select(tuple(names))
        return (
            self
            if features is self.features
            else replace(self, features=features, row_hashes=features.compute_row_hashes())
        )

    def deduplicate_rows(self) -> DeduplicatedRows:
        """Merge duplicates into their first occurrence."""
        names, codes = factorize_column(self.labels)
        label_hashes = np.array([hash_category(name) for name in names], np.uint64)[codes]
        identity = combine_hashes(
            combine_hashes(self.row_hashes, label_hashes), self.label_sources.astype(np.uint64)
        )
        _, first, group = np.unique(identity, return_index=True, return_inverse=True)
        if len(first) == len(self):
            return self
        times = np.full(len(first), np.nan)
        np.fmin.at(times, group, self.times)
        order = first.argsort()
        counts = np.bincount(group, self.counts).astype(np.int64)
        return replace(self.take(first[order]), counts=counts[order], times=times[order])
