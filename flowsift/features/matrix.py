"""Numeric features and hashed categorical features, with their names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from flowsift.runtime.hashing import combine_hashes

MAX_FEATURE_VALUE = 1e30  # far from float32's limit, so that sums and differences stay finite
HASH_BLOCK_ROWS = 8192  # fits the CPU cache


@dataclass(frozen=True)
class FeatureMatrix:
    numeric_names: tuple[str, ...]
    text_names: tuple[str, ...]
    numbers: np.ndarray  # float32, rows by numeric_names; NaN is missing
    category_hashes: np.ndarray  # uint32, rows by text_names

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def names(self) -> tuple[str, ...]:
        return self.numeric_names + self.text_names

    def take(self, rows: np.ndarray) -> FeatureMatrix:
        return replace(self, numbers=self.numbers[rows], category_hashes=self.category_hashes[rows])

    def select(self, names: Sequence[str]) -> FeatureMatrix:
        if names == self.names:
            return self
        numeric = {name: self.numeric_names.index(name) for name in names if name not in self.text_names}
        text = {name: self.text_names.index(name) for name in names if name in self.text_names}
        numbers = self.numbers[:, list(numeric.values())]
        hashes = self.category_hashes[:, list(text.values())]
        return FeatureMatrix(tuple(numeric), tuple(text), numbers, hashes)

    @classmethod
    def concat(cls, matrices: Sequence[FeatureMatrix]) -> FeatureMatrix:
        """Concatenate the rows of `matrices`, keeping the columns that all of them have."""
        names = tuple(name for name in matrices[0].names if all(name in matrix.names for matrix in matrices))
        matrices = [matrix.select(names) for matrix in matrices]
        numbers = np.concatenate([matrix.numbers for matrix in matrices])
        hashes = np.concatenate([matrix.category_hashes for matrix in matrices])
        return replace(matrices[0], numbers=numbers, category_hashes=hashes)

    def compute_row_hashes(self) -> np.ndarray:
        """Return a uint64 per row, equal for equal rows."""
        row_hashes = np.ones(len(self), np.uint64)
        for start in range(0, len(self), HASH_BLOCK_ROWS):
            block = slice(start, start + HASH_BLOCK_ROWS)
            for column in (*self.numbers[block].view(np.uint32).T, *self.category_hashes[block].T):
                row_hashes[block] = combine_hashes(row_hashes[block], column)
        return row_hashes
