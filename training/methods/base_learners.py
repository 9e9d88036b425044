"""Base learners of `auto` and of the query committee. `tree_fraction` scales their tree counts."""

import math
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from xgboost import XGBClassifier

from training.preprocessing.transforms import QuantileTransform
lazy from training.methods.sampled_trees.boosting import fit_booster
lazy from training.methods.sampled_trees.forest import fit_forest

TREE_COUNT = 100
BOOSTING_ROUNDS = 100
LEARNING_RATE = 0.1
DEEP_TREE_MIN_ROWS = 5_000  # enough training rows to boost deeper trees
# From this many rows, `sampled_trees` replaces scikit-learn and XGBoost. Fewer do not repay compiling it.
SAMPLED_TREES_MIN_ROWS = 10_000
EXTRA_TREES_FEATURE_FRACTION = 0.5
BOOSTING_FEATURE_FRACTION = 0.3
BOOSTING_ROW_FRACTION = 0.8
MIN_CHILD_WEIGHT = 0.3  # allows a leaf for a class of one or two rows


def fit_extra_trees(
    X: np.ndarray,
    y: np.ndarray,
    quantiles: QuantileTransform,
    tree_fraction: float,
    seed: int,
    thread_count: int,
) -> Any:
    """Fit on quantile ranks, then map the thresholds back so that the forest scores raw rows.

    Thresholds drawn uniformly over raw byte counts would nearly all fall in the empty tail.
    """
    tree_count, max_features = (
        round(TREE_COUNT * tree_fraction),
        _count_features(X, EXTRA_TREES_FEATURE_FRACTION),
    )
    if len(y) >= SAMPLED_TREES_MIN_ROWS:
        return fit_forest(X, y, quantiles, tree_count, max_features, seed, thread_count, is_extra_trees=True)
    forest = ExtraTreesClassifier(
        tree_count, max_features=max_features, random_state=seed, n_jobs=thread_count
    )
    trees = [estimator.tree_ for estimator in forest.fit(quantiles.transform(X), y).estimators_]
    thresholds = quantiles.invert_ranks(
        np.concatenate([tree.feature for tree in trees]), np.concatenate([tree.threshold for tree in trees])
    )
    end_offsets = np.cumsum([tree.node_count for tree in trees])
    for tree, tree_thresholds in zip(trees, np.split(thresholds, end_offsets[:-1]), strict=True):
        tree.threshold[:] = tree_thresholds
    return forest


def fit_random_forest(
    X: np.ndarray,
    y: np.ndarray,
    quantiles: QuantileTransform,
    tree_fraction: float,
    seed: int,
    thread_count: int,
) -> Any:
    tree_count, max_features = round(TREE_COUNT * tree_fraction), math.isqrt(X.shape[1])
    if len(y) >= SAMPLED_TREES_MIN_ROWS:
        return fit_forest(X, y, quantiles, tree_count, max_features, seed, thread_count, is_extra_trees=False)
    return RandomForestClassifier(
        tree_count, max_features=max_features, random_state=seed, n_jobs=thread_count
    ).fit(X, y)


def fit_boosted_trees(
    X: np.ndarray,
    y: np.ndarray,
    quantiles: QuantileTransform,
    tree_fraction: float,
    seed: int,
    thread_count: int,
) -> Any:
    is_large = len(y) >= DEEP_TREE_MIN_ROWS
    round_count = round(BOOSTING_ROUNDS * tree_fraction)
    learning_rate = LEARNING_RATE * (1.5 if is_large else 1) / tree_fraction
    if len(y) >= SAMPLED_TREES_MIN_ROWS:
        return fit_booster(
            X,
            y,
            round_count=round_count,
            learning_rate=learning_rate,
            max_features=_count_features(X, BOOSTING_FEATURE_FRACTION),
            subsample=BOOSTING_ROW_FRACTION,
            min_child_weight=MIN_CHILD_WEIGHT,
            seed=seed,
            thread_count=thread_count,
        )
    booster = XGBClassifier(
        n_estimators=round_count,
        learning_rate=learning_rate,
        max_depth=7 if is_large else 4,
        max_bin=256 if is_large else 64,
        colsample_bynode=BOOSTING_FEATURE_FRACTION,
        subsample=BOOSTING_ROW_FRACTION,
        min_child_weight=MIN_CHILD_WEIGHT,
        random_state=seed,
        n_jobs=1,  # at this size, synchronising threads costs more than it saves
    )
    return booster.fit(X, y).set_params(n_jobs=thread_count)


def _count_features(X: np.ndarray, fraction: float) -> int:
    return max(1, int(fraction * X.shape[1]))


BASE_LEARNERS = frozendict(
    {
        "extra trees": fit_extra_trees,
        "random forest": fit_random_forest,
        "boosted trees": fit_boosted_trees,
    }
)
