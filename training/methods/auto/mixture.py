"""Fit the clusters of the novelty member: a Gaussian mixture over benign flows."""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from flowsift.engine.novelty import Novelty
from flowsift.features.encoder import CATEGORY_CODES
from training.methods.base import draw_seed
from training.preprocessing.sampling import sample_rows
from training.preprocessing.scaling import LogStandardScaler

MAX_KMEANS_ROWS = 6_000  # the other rows are only assigned to the nearest centre
MAX_CLUSTERS = 128
ROWS_PER_CLUSTER = 20
MIN_CLUSTER_STD = 0.2  # of a cluster, in standard deviations of all benign traffic
PRIOR_ROWS = 3  # pseudo-count that shrinks a cluster's variances and code frequencies to the pooled ones
MAX_FEATURE_COST = 60.0  # keeps one outlying feature from outweighing anomalies in many
CATEGORY_WEIGHT = 4.0  # offsets the correlation among numeric features, which inflates their total cost
VOLUME_WEIGHT = 0.3  # below 1, so that rows of a broad cluster do not fill the tail of the costs
UNIT_FRACTION = 0.05  # separates zero from a feature's small positive values


def fit_clusters(
    X_benign: np.ndarray,
    categorical: Sequence[int],
    rng: np.random.Generator,
    max_clusters: int = MAX_CLUSTERS,
) -> Novelty:
    """Fit a member whose cost is a tempered negative log-likelihood. It scores 0 until calibrated."""
    scaler = LogStandardScaler(X_benign, categorical, unit_fraction=UNIT_FRACTION)
    points = scaler.transform(X_benign)
    cluster_labels = _assign_clusters(points, max_clusters, rng)
    sizes = np.bincount(cluster_labels)
    cluster_points = [
        points[cluster_labels == k, : len(scaler.numeric_columns)].astype(np.float64)
        for k in range(len(sizes))
    ]
    centre = np.array([values.mean(axis=0) for values in cluster_points]).T
    scatter = np.array([values.var(axis=0) for values in cluster_points]).T * sizes
    pooled_variance = scatter.sum(axis=1, keepdims=True) / len(X_benign)
    variance = (scatter + PRIOR_ROWS * pooled_variance) / (sizes + PRIOR_ROWS) + MIN_CLUSTER_STD**2
    log_volumes = np.log(variance / MIN_CLUSTER_STD**2).sum(axis=0)
    mean, std = scaler.mean[:, None], scaler.std[:, None]
    return Novelty(
        number_feature=scaler.numeric_columns.astype(np.int32),
        unit=scaler.unit.astype(np.float64),
        low=scaler.mean - scaler.max_z_score * scaler.std,
        high=scaler.mean + scaler.max_z_score * scaler.std,
        centre=np.ascontiguousarray(mean + centre * std, np.float32),
        weight=np.ascontiguousarray(1 / (variance * std**2), np.float32),
        cap=np.full(len(scaler.numeric_columns), MAX_FEATURE_COST, np.float32),
        category_feature=scaler.categorical_columns.astype(np.int32),
        code_cost=_compute_code_costs(X_benign[:, scaler.categorical_columns].astype(int), cluster_labels),
        base=(VOLUME_WEIGHT * log_volumes - 2 * np.log(sizes / len(X_benign))).astype(np.float32),
        cost_knots=np.zeros(1),
        score_knots=np.zeros(1),
    )


def _assign_clusters(points: np.ndarray, max_clusters: int, rng: np.random.Generator) -> np.ndarray:
    cluster_count = int(np.clip(len(points) // ROWS_PER_CLUSTER, 1, max_clusters))
    kmeans = KMeans(cluster_count, n_init=1, max_iter=10, random_state=draw_seed(rng))
    # One thread, because summation order changes the model. KMeans only warns when there are fewer
    # distinct points than clusters.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        cluster_labels = kmeans.fit(sample_rows(points, MAX_KMEANS_ROWS, rng)).predict(points)
    return np.unique(cluster_labels, return_inverse=True)[1]


def _compute_code_costs(codes: np.ndarray, cluster_labels: np.ndarray) -> np.ndarray:
    """Return costs of shape (categories, codes, clusters). The last code represents unseen codes."""
    counts = np.zeros((codes.shape[1], codes.max(initial=0) + 2, cluster_labels.max() + 1))
    np.add.at(counts, (np.arange(codes.shape[1]), codes, cluster_labels[:, None]), 1)
    prior = (counts.sum(axis=2, keepdims=True) + 1 / CATEGORY_CODES) / (len(codes) + 1)
    probabilities = (counts + PRIOR_ROWS * prior) / (np.bincount(cluster_labels) + PRIOR_ROWS)
    return (-2 * CATEGORY_WEIGHT * np.log(probabilities)).astype(np.float32)
