"""A random forest with semi-supervised node splitting (Liu et al., CVPR 2013)."""

from collections.abc import Sequence
from math import isqrt
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import Parallel, delayed

from flowsift.engine.ensemble import Ensemble
from flowsift.schema.class_indices import UNLABELLED_INDEX
from training.compiling import Tree, build_forest_member, build_voting_ensemble
from training.methods.base import SemiSupervisedClassifier, draw_seed
from training.methods.constraints import allow_none, require_at_least
from training.methods.ssrf import kernels
from training.preprocessing.binning import BIN_COUNT, MISSING_BIN, BinMapper
from training.preprocessing.sampling import sample_rows
from training.preprocessing.scaling import apply_signed_log


class FittedTree(NamedTuple):
    nodes: np.ndarray
    probabilities: np.ndarray
    cover: np.ndarray
    semi_supervised: bool


class SemiSupervisedForest(SemiSupervisedClassifier):
    """A random forest that uses unlabelled rows to select its splits.

    Each tree is grown twice, with and without the pool; the one with the lower out-of-bag error is kept.
    A tree draws at most `pool_rows` pool rows. A split tries `max_features` features, by default the
    square root of their number. `n_semi_supervised_` counts the trees kept that used the pool.
    """

    _constraints = frozendict(
        n_trees=require_at_least(1),
        max_features=allow_none(require_at_least(1)),
        pool_rows=require_at_least(0),
    )
    _pool_parameter = "pool_rows"

    def __init__(
        self,
        *,
        n_trees: int = 100,
        max_features: int | None = None,
        pool_rows: int = 2_000,
        categorical: Sequence[int] = (),
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_trees = n_trees
        self.max_features = max_features
        self.pool_rows = pool_rows
        self.categorical = categorical
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._prepare_fit(X, y)
        rng = self._create_random_generator()
        seeds = [draw_seed(rng) for _ in range(self.n_trees)]
        labelled_rows = np.flatnonzero(y != UNLABELLED_INDEX)
        pool = sample_rows(np.flatnonzero(y == UNLABELLED_INDEX), self.pool_rows * self.n_trees, rng)
        X = X[np.r_[labelled_rows, pool]]
        self.bins_ = BinMapper.fit(X)
        bins = self.bins_.transform(X)
        positions = _compute_bin_positions(X, bins, self.categorical)
        self.trees_ = Parallel(self._get_thread_count(), prefer="threads")(
            delayed(self._fit_tree)(bins, positions, y[labelled_rows], seed) for seed in seeds
        )
        self.n_semi_supervised_ = sum(tree.semi_supervised for tree in self.trees_)
        return self

    def _fit_tree(self, bins: np.ndarray, positions: np.ndarray, y: np.ndarray, seed: int) -> FittedTree:
        """Return the better tree with or without the pool. `bins` starts with the labelled rows."""
        rng = np.random.default_rng(seed)
        n_features, n_rows = bins.shape
        max_features = min(int(self.max_features or isqrt(n_features)), n_features)
        bag = np.sort(rng.integers(len(y), size=len(y)))
        out_of_bag = np.flatnonzero(np.bincount(bag, minlength=len(y)) == 0)
        pool = len(y) + np.sort(rng.choice(n_rows - len(y), min(n_rows - len(y), self.pool_rows)))

        def grow_tree(pool: np.ndarray) -> FittedTree:
            nodes, counts = kernels.grow_tree(bins, positions, y, bag, pool, max_features, seed)
            cover = counts.sum(axis=1)
            return FittedTree(nodes, counts / cover[:, None], cover, len(pool) > 0)

        def count_out_of_bag_errors(tree: FittedTree) -> int:
            predicted = tree.probabilities.argmax(axis=1)[kernels.find_leaves(tree.nodes, bins, out_of_bag)]
            return int((predicted != y[out_of_bag]).sum())

        supervised = grow_tree(pool[:0])
        return min(supervised, grow_tree(pool), key=count_out_of_bag_errors) if len(pool) else supervised

    def _predict_probabilities(self, X: np.ndarray) -> np.ndarray:
        bins, rows = self.bins_.transform(X), np.arange(len(X))
        total = np.zeros((len(X), len(self.classes_)))
        for tree in self.trees_:
            total += tree.probabilities.take(kernels.find_leaves(tree.nodes, bins, rows), axis=0)
        return total / len(self.trees_)

    def to_ensemble(self) -> Ensemble:
        # A split beyond a feature's last threshold separates its missing values from the rest.
        edges = np.full((self.n_features_in_, BIN_COUNT), np.inf, np.float32)
        for row, thresholds in zip(edges, self.bins_.thresholds, strict=True):
            row[: len(thresholds)] = thresholds
        trees = []
        for tree in self.trees_:
            feature, split_bin, left = tree.nodes.T
            threshold = edges[feature, split_bin]
            trees.append(
                Tree(
                    left,
                    left + 1,
                    feature,
                    threshold,
                    np.zeros(len(left), bool),
                    tree.probabilities,
                    tree.cover,
                )
            )
        return build_voting_ensemble([build_forest_member(trees)], self.n_features_in_, len(self.classes_))


def _compute_bin_positions(X: np.ndarray, bins: np.ndarray, categorical: Sequence[int]) -> np.ndarray:
    """Return each bin's mean signed logarithm, scaled to [0, 1] per feature."""
    positions = np.full((X.shape[1], BIN_COUNT), np.nan)
    for j in np.setdiff1d(np.arange(X.shape[1]), categorical).astype(int):
        counts = np.bincount(bins[j], minlength=BIN_COUNT)[:MISSING_BIN]
        if len(occupied_bins := np.flatnonzero(counts)):
            means = np.bincount(bins[j], apply_signed_log(X[:, j]))[occupied_bins] / counts[occupied_bins]
            positions[j, occupied_bins] = (means - means[0]) / (np.ptp(means) or 1)
    return positions
