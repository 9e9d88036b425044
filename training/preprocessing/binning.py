"""Quantise columns to uint8 bins, for histogram-based split search."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

BIN_COUNT = 256
MISSING_BIN = BIN_COUNT - 1


@dataclass(frozen=True)
class BinMapper:
    """Per column, ascending thresholds: bin b holds values above threshold b - 1, up to threshold b.

    A categorical column's codes are their own bins. In other columns the last bin is for missing values.
    """

    thresholds: list[np.ndarray]

    @classmethod
    def fit(cls, X: np.ndarray, categorical: Sequence[int] = (), max_bins: int = MISSING_BIN) -> BinMapper:
        codes = np.arange(BIN_COUNT - 1, dtype=np.float32)
        return cls(
            [
                codes if j in categorical else _compute_thresholds(column, max_bins)
                for j, column in enumerate(X.T)
            ]
        )

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Return the bin indices, with shape (columns, rows)."""
        bins = np.empty(X.shape[::-1], np.uint8)
        for out, column, thresholds in zip(bins, X.T, self.thresholds, strict=True):
            out[:] = np.where(np.isnan(column), MISSING_BIN, thresholds.searchsorted(column))
        return bins


def _compute_thresholds(column: np.ndarray, max_bins: int) -> np.ndarray:
    values, value_counts = np.unique(column[~np.isnan(column)], return_counts=True)
    gap_indices = np.arange(len(values) - 1)
    if len(values) > max_bins:
        # Cap each value's count, or a few very frequent values would take most of the quantiles.
        cumulative_counts = np.minimum(value_counts, value_counts.sum() / max_bins).cumsum()
        gap_indices = np.unique(
            cumulative_counts[:-1]
            .searchsorted(cumulative_counts[-1] * np.arange(1, max_bins) / max_bins)
            .clip(max=gap_indices[-1])
        )
    below, above = values[gap_indices], values[gap_indices + 1]
    midpoints = below / 2 + above / 2
    return np.where(midpoints < above, midpoints, below)
