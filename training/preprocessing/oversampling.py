"""SMOTE for flow features: categories, missing values, tiny classes and large files."""

from collections.abc import Sequence

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.metrics import pairwise_distances_argmin
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

NEIGHBOUR_COUNT = 5


def oversample_minority_classes(
    X: np.ndarray, y: np.ndarray, *, categorical: Sequence[int] = (), max_rows: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `X` and `y` with at most `max_rows` synthetic minority-class rows appended.

    A class grows to the size of the largest class or to `max_rows` / classes, whichever is smaller.
    """
    classes, counts = np.unique(y, return_counts=True)
    target_count = min(int(counts.max()), max_rows // len(classes))
    # A single-row class has no neighbour to interpolate towards.
    is_minority = (counts > 1) & (counts < target_count)
    feature_ranges = np.asarray(np.fmax.reduce(X), float) - np.fmin.reduce(X)
    feature_ranges[~(feature_ranges > 0)] = 1
    # One thread, so that ties between neighbours are broken deterministically.
    with threadpool_limits(1):
        synthetic = [
            _synthesise_rows(X[y == label], target_count - count, feature_ranges, list(categorical), seed)
            for label, count in zip(classes[is_minority], counts[is_minority], strict=True)
        ]
    return np.vstack([X, *synthetic]), np.concatenate(
        [y, np.repeat(classes[is_minority], target_count - counts[is_minority])]
    )


def _synthesise_rows(
    rows: np.ndarray, count: int, feature_ranges: np.ndarray, categorical: list[int], seed: int
) -> np.ndarray:
    # Dividing by the range gives min-max distances; subtracting the minimum would only lose precision.
    scaled = SimpleImputer(strategy="median", keep_empty_features=True).fit_transform(rows / feature_ranges)
    if categorical:
        scaled[:, categorical] = 0
        scaled = np.hstack([scaled, OneHotEncoder(sparse_output=False).fit_transform(rows[:, categorical])])
    points = _interpolate_neighbours(scaled, count, seed)

    # Categorical codes and missing values are copied from the nearest real row.
    nearest = rows[pairwise_distances_argmin(points, scaled)]
    synthetic = (points[:, : rows.shape[1]] * feature_ranges).astype(rows.dtype)
    synthetic[:, categorical] = nearest[:, categorical]
    synthetic[np.isnan(nearest)] = np.nan
    return synthetic


def _interpolate_neighbours(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    """SMOTE (Chawla et al., 2002): `count` random points on segments between nearest neighbours.

    imbalanced-learn 0.14 does not support scikit-learn 1.10.
    """
    neighbour_count = min(NEIGHBOUR_COUNT, len(points) - 1)
    search = NearestNeighbors(n_neighbors=neighbour_count + 1).fit(points)
    neighbours = search.kneighbors(points, return_distance=False)[:, 1:]
    rng = np.random.RandomState(seed)
    segments = rng.randint(neighbours.size, size=count)
    starts, ends = points[segments // neighbour_count], points[neighbours.ravel()[segments]]
    return starts + rng.uniform(size=(count, 1)) * (ends - starts)
