"""A quantile transform for heavy-tailed features."""

import numpy as np

from training.preprocessing.sampling import DISTRIBUTION_SAMPLE_ROWS, sample_rows

QUANTILE_COUNT = 512


class QuantileTransform:
    """Map each value to its mid-rank in its column, from 0 to 1. NaN stays NaN.

    scikit-learn's QuantileTransformer maps a tied minimum to 0 and samples differently, so it would change
    seeded models.
    """

    def __init__(self, X: np.ndarray, rng: np.random.Generator) -> None:
        self.knots = []
        for column, low, high in zip(
            sample_rows(X, DISTRIBUTION_SAMPLE_ROWS, rng).T, np.fmin.reduce(X), np.fmax.reduce(X), strict=True
        ):
            # Include the extremes, so that values outside the sample's range keep distinct ranks.
            sorted_values = np.sort(np.append(column[~np.isnan(column)], np.nan_to_num([low, high])))
            values = np.unique(
                sorted_values[np.linspace(0, len(sorted_values) - 1, QUANTILE_COUNT).round().astype(int)]
            )
            rank_sums = np.searchsorted(sorted_values, values, "left") + np.searchsorted(
                sorted_values, values, "right"
            )
            self.knots.append((values.astype(np.float64), rank_sums / (2 * len(sorted_values))))

    def transform(self, X: np.ndarray) -> np.ndarray:
        ranks = np.empty(X.shape, np.float32)
        for j, (values, knot_ranks) in enumerate(self.knots):
            ranks[:, j] = np.interp(X[:, j], values, knot_ranks)
        ranks[np.isnan(X)] = np.nan
        return ranks

    def to_coordinates(self, X: np.ndarray) -> np.ndarray:
        """Return ranks centred on 0, with missing values below the minimum."""
        return np.nan_to_num(self.transform(X) - np.float32(0.5), nan=-0.75)

    def invert_ranks(self, columns: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Invert `transform` for each pair of an entry of `columns` and an entry of `ranks`."""
        raw_values = ranks.copy()
        for j, (values, knot_ranks) in enumerate(self.knots):
            is_selected = (columns == j) & np.isfinite(ranks)
            raw_values[is_selected] = np.interp(ranks[is_selected], knot_ranks, values)
        return raw_values
