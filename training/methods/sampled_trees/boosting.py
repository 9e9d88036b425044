"""Gradient-boosted trees whose splits are searched on rows sampled by the size of their gradient.

The loss and the regularisation are XGBoost's. After a few rounds most rows have a gradient near 0 for most
classes, so a small sample per class finds nearly the same splits. Leaf values use every row.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from scipy.special import softmax

from training.compiling.trees import Tree, build_tree_member
from training.methods.sampled_trees.kernels.boosting import apply_newton_step, grow_tree
from training.methods.sampled_trees.model import TreeModel
from training.preprocessing.binning import BIN_COUNT, BinMapper

SAMPLE_ROWS = 16_000  # upper bound on the expected sample size of one tree
MAX_SAMPLING_RATE = 20.0  # rows per unit of gradient; finer sums are negligible beside the L2 penalty
MIN_HESSIAN = 1e-16
MAX_DEPTH = 7  # the kernels store node indices as uint8


def fit_booster(
    X: np.ndarray,
    y: np.ndarray,
    *,
    round_count: int,
    learning_rate: float,
    max_features: int,
    subsample: float,
    min_child_weight: float,
    seed: int,
    thread_count: int,
) -> TreeModel:
    """Fit one tree per round and class on class indices `y`; with two classes, only for the second."""
    mapper = BinMapper.fit(X)
    bins = np.ascontiguousarray(mapper.transform(X).T)
    thresholds = np.full((X.shape[1], BIN_COUNT), np.finfo(np.float32).max)
    for row, column_thresholds in zip(thresholds, mapper.thresholds, strict=True):
        row[: len(column_thresholds)] = column_thresholds
    base = np.log(np.maximum(np.bincount(y), 1) / len(y)).astype(np.float32)
    margins = np.repeat(base[:, None], len(y), axis=1)
    outputs, hessian_scale = (range(1, 2), 1) if len(base) == 2 else (range(len(base)), 2)
    is_class = y == np.arange(len(base))[:, None]

    def fit_tree(probabilities: np.ndarray, output: int, tree_seed: int) -> Tree:
        probability = probabilities[output]
        gradients = probability - is_class[output]
        hessians = np.maximum(hessian_scale * probability * (1 - probability), MIN_HESSIAN)
        sampling = (
            min(SAMPLE_ROWS / float(np.abs(gradients).sum() + hessians.sum()), MAX_SAMPLING_RATE),
            subsample,
        )
        nodes = grow_tree(
            bins, gradients, hessians, sampling, MAX_DEPTH, max_features, min_child_weight, tree_seed
        )
        values, cover = apply_newton_step(
            nodes, bins, gradients, hessians, MAX_DEPTH, learning_rate, margins[output]
        )
        feature, split_bin, left, missing_left = nodes.T
        return Tree(
            left, left + 1, feature, thresholds[feature, split_bin], missing_left, values[:, None], cover
        )

    trees: list[Tree] = []
    with ThreadPoolExecutor(thread_count) as pool:
        for seeds in np.random.default_rng(seed).integers(2**31, size=(round_count, len(outputs))):
            trees.extend(pool.map(partial(fit_tree, softmax(margins, axis=0)), outputs, seeds))
    return TreeModel(build_tree_member(trees, "softmax", base, np.tile(outputs, round_count)))
