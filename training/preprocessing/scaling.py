"""Log scaling, standardisation and one-hot encoding, for linear models and for distances."""

from collections.abc import Sequence

import numpy as np

from flowsift.engine.members import AdditiveMember
from training.compiling import build_linear_member

CHUNK_ROWS = 2_048  # keeps intermediate arrays in the CPU cache
MAX_Z_SCORE = 10.0  # keeps one outlier from dominating a distance
CONSTANT_COLUMN_STD = 0.1
MAX_ONE_HOT_CODES = 16  # the most frequent codes of each categorical column
ONE_HOT_SCALE = 1.5


def apply_signed_log(X: np.ndarray) -> np.ndarray:
    """Compress values that span many orders of magnitude, such as byte counts and durations."""
    return np.sign(X) * np.log1p(np.abs(X))


class LinearPreprocessor:
    """Standardised signed logarithms of numeric columns, then one-hot categorical columns.

    A missing number is imputed with the mean, and an unseen code is encoded as all zeros.
    """

    def __init__(self, X: np.ndarray, categorical: Sequence[int]) -> None:
        self.categorical = sorted(set(categorical))
        self.numeric = np.setdiff1d(np.arange(X.shape[1]), self.categorical)
        numbers = np.ma.masked_invalid(apply_signed_log(X[:, self.numeric].astype(float)))
        self.mean = numbers.mean(axis=0).filled(0)
        std = numbers.std(axis=0).filled(0)
        self.std = np.where(std > 1e-6, std, np.inf)
        self.codes = [np.unique(X[:, j]) for j in self.categorical]

    def transform(self, X: np.ndarray) -> np.ndarray:
        numbers = np.nan_to_num((apply_signed_log(X[:, self.numeric].astype(float)) - self.mean) / self.std)
        return np.hstack([numbers, *_encode_one_hot(X, self.categorical, self.codes)])

    def to_member(self, weights: np.ndarray, intercept: np.ndarray) -> AdditiveMember:
        """Fold this transform into a linear model. `weights` has shape (transformed columns, classes)."""
        slopes, *one_hot_blocks, _ = np.split(weights, np.cumsum([len(self.numeric), *map(len, self.codes)]))
        tables = {}
        for column, codes, code_weights in zip(self.categorical, self.codes, one_hot_blocks, strict=True):
            tables[column] = np.zeros((int(codes[-1]) + 1, weights.shape[1]))
            tables[column][codes.astype(int)] = code_weights
        fill = np.sign(self.mean) * np.expm1(np.abs(self.mean))
        return build_linear_member(
            slopes,
            intercept,
            features=self.numeric,
            fill=fill,
            log=True,
            centre=self.mean,
            scale=self.std,
            tables=tables,
        )


class LogStandardScaler:
    """Clipped, standardised logarithms, then one-hot frequent codes, in float32. A missing number is 0."""

    def __init__(
        self,
        X: np.ndarray,
        categorical: Sequence[int],
        max_z_score: float = MAX_Z_SCORE,
        unit_fraction: float = 1.0,
    ) -> None:
        self.max_z_score = max_z_score
        self.categorical_columns = np.unique(np.array(categorical, int))
        self.numeric_columns = np.setdiff1d(np.arange(X.shape[1]), self.categorical_columns)
        # Dividing by the 10th percentile makes the logarithms independent of a column's unit.
        magnitudes = [column[column > 0] for column in np.abs(X[:, self.numeric_columns].T)]
        units = np.array(
            [np.quantile(values, 0.1) if len(values) else 1 for values in magnitudes], np.float32
        )
        self.unit = (unit_fraction * units).clip(1e-7, None)  # MAX_FEATURE_VALUE / unit must fit a float32
        logs = self._compute_logs(X)
        self.mean = logs.mean(axis=0, dtype=np.float64).astype(np.float32)
        std = logs.std(axis=0, dtype=np.float64).astype(np.float32)
        self.std = np.where(std > 1e-4, std, np.float32(CONSTANT_COLUMN_STD))
        code_counts = [np.bincount(X[:, j].astype(int)) for j in self.categorical_columns]
        self.codes = [
            np.argsort(-counts, kind="stable")[: min(MAX_ONE_HOT_CODES, np.count_nonzero(counts))]
            for counts in code_counts
        ]

    def transform(self, X: np.ndarray) -> np.ndarray:
        return np.vstack(
            [self._transform_chunk(chunk) for chunk in np.array_split(X, len(X) // CHUNK_ROWS + 1)]
        )

    def _transform_chunk(self, X: np.ndarray) -> np.ndarray:
        z_scores = np.clip(
            (self._compute_logs(X) - self.mean) / self.std, -self.max_z_score, self.max_z_score
        )
        one_hot_blocks = _encode_one_hot(X, self.categorical_columns.tolist(), self.codes)
        return np.hstack([z_scores, *(np.float32(ONE_HOT_SCALE) * block for block in one_hot_blocks)])

    def _compute_logs(self, X: np.ndarray) -> np.ndarray:
        numbers = X.take(self.numeric_columns, axis=1)
        numbers[np.isnan(numbers)] = 0
        numbers /= self.unit
        # Not apply_signed_log: log1p rounds differently, which would change seeded models.
        return np.copysign(np.log(1 + np.abs(numbers)), numbers)


def _encode_one_hot(X: np.ndarray, columns: Sequence[int], codes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return a boolean (rows, codes) block for each of `columns`."""
    return [X[:, [column]] == column_codes for column, column_codes in zip(columns, codes, strict=True)]
