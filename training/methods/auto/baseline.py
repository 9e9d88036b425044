"""Select the rows that represent benign traffic, and the fraction of it that may alert as novel."""

from collections.abc import Callable, Sequence

import numpy as np

from training.methods.auto.mixture import fit_clusters
from training.methods.auto.novelty import MAX_ROWS, compute_held_out_costs
from training.preprocessing.sampling import sample_rows
from training.splitting.matrix import group_equal_rows

MIN_BASELINE_ROWS = 300
MIN_BENIGN_LABELS = 30  # from which unlabelled rows can join the baseline
MAX_POOL_ROWS = 2 * MAX_ROWS
MAX_REFERENCE_ROWS = 2_000

# With n benign labels, the classifier's own false-alarm rate is unknown below about 2 / n.
UNRESOLVED_ALARM_COUNT = 2
MIN_ALERT_RATE, MAX_ALERT_RATE = 0.0001, 0.02
BENIGN_ONLY_ALERT_RATE = 0.04

TRIMMING_ROUNDS = 2
MIN_TRIMMED_FRACTION = 0.1  # while the outliers are located; more than is finally removed


def select_baseline_rows(
    X: np.ndarray,
    is_benign: np.ndarray,
    is_unlabelled: np.ndarray,
    predict_benign: Callable[[np.ndarray], np.ndarray],
    categorical: Sequence[int],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the ascending indices of the benign rows and of the unlabelled rows that appear benign.

    `predict_benign` excludes attacks like the labelled ones. The cost limit excludes other attacks, however
    frequent, if they are further from the benign labels than any held-out benign label is.
    """
    labelled = np.flatnonzero(is_benign)
    if not (is_unlabelled.any() and len(labelled) < MAX_ROWS):
        return labelled
    reference = X[sample_rows(labelled, MAX_REFERENCE_ROWS, rng)]
    if count_distinct_rows(reference) < MIN_BENIGN_LABELS:
        return labelled
    max_cost = compute_held_out_costs(reference, categorical, rng).max()
    pool = sample_rows(np.flatnonzero(is_unlabelled), MAX_POOL_ROWS, rng)
    is_near = fit_clusters(reference, categorical, rng).compute_cost(X[pool]) <= max_cost
    return np.union1d(labelled, pool[is_near & predict_benign(X[pool])])


def remove_outliers(
    X: np.ndarray, contamination: float, categorical: Sequence[int], rng: np.random.Generator
) -> np.ndarray:
    """Return a sample of `X` without the fraction `contamination` that is furthest from a trimmed Gaussian.

    A mixture cannot find these rows: it gives an attack of many similar flows its own cluster.
    """
    X = sample_rows(X, MAX_ROWS, rng)
    costs = fit_clusters(X, categorical, rng, max_clusters=1).compute_cost(X)
    for _ in range(TRIMMING_ROUNDS):
        is_inlier = costs <= np.quantile(costs, 1 - max(contamination, MIN_TRIMMED_FRACTION))
        costs = fit_clusters(X[is_inlier], categorical, rng, max_clusters=1).compute_cost(X)
    return X[costs <= np.quantile(costs, 1 - contamination)]


def count_distinct_rows(X: np.ndarray) -> int:
    return int(group_equal_rows(X).max(initial=-1)) + 1


def compute_alert_rate(benign_label_count: int, has_attack_labels: bool, contamination: float) -> float:
    """Return the fraction of benign rows that novelty alone may flag at the default threshold."""
    if not has_attack_labels:
        # The removed outliers alert too, so they use part of the rate.
        return max(BENIGN_ONLY_ALERT_RATE - contamination, MAX_ALERT_RATE)
    return float(np.clip(UNRESOLVED_ALARM_COUNT / benign_label_count, MIN_ALERT_RATE, MAX_ALERT_RATE))
