"""Extra trees and random forests whose splits are searched on a stratified sample of each node."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from flowsift.engine.members import LEAF
from training.compiling.trees import Tree, build_tree_member
from training.methods.sampled_trees.kernels.forest import grow_tree
from training.methods.sampled_trees.model import TreeModel
from training.preprocessing.transforms import QuantileTransform

SAMPLE_ROWS_PER_CLASS = 256
MISSING_CODE = 0
RANK_SCALE = np.iinfo(np.uint16).max - 1  # a value's code is 1 + its quantile rank times this, rounded


def fit_forest(
    X: np.ndarray,
    y: np.ndarray,
    quantiles: QuantileTransform,
    tree_count: int,
    max_features: int,
    seed: int,
    thread_count: int,
    *,
    is_extra_trees: bool,
) -> TreeModel:
    """Grow unpruned trees on class indices `y`: extra trees on all rows, or a random forest on bootstraps."""
    order = np.argsort(y, kind="stable")
    y, n_classes = y[order], y.max() + 1
    codes = np.empty(X.shape[::-1], np.uint16)
    for column, ranks in zip(codes, quantiles.transform(X).T, strict=True):
        column[:] = np.nan_to_num(ranks * RANK_SCALE + 1.5, nan=MISSING_CODE)[order]
    is_missing = codes == MISSING_CODE
    has_missing = is_missing.any(axis=1)
    min_codes = codes.min(axis=1, where=~is_missing, initial=RANK_SCALE + 1)

    def fit_tree(rng: np.random.Generator) -> Tree:
        rows = np.arange(len(y), dtype=np.uint32)
        if not is_extra_trees:
            rows = np.sort(rng.integers(len(y), size=len(y), dtype=np.uint32))
        class_counts = np.bincount(y[rows], minlength=n_classes)
        nodes, counts = grow_tree(
            codes,
            rows,
            class_counts,
            max_features,
            is_extra_trees,
            SAMPLE_ROWS_PER_CLASS,
            rng.integers(2**31),
        )
        feature, code, left = nodes.T
        cover, threshold, is_split = counts.sum(axis=1), np.zeros(len(nodes)), feature != LEAF
        threshold[is_split] = quantiles.invert_ranks(feature[is_split], (code[is_split] - 0.5) / RANK_SCALE)
        threshold[code < min_codes[feature]] = np.finfo(np.float32).min  # only missing values go left
        # As in scikit-learn, a feature that was never missing sends missing values to the larger child.
        missing_left = has_missing[feature] | (2 * cover[left] > cover)
        values = np.divide(counts, cover[:, None], dtype=np.float32)
        return Tree(left, left + 1, feature, threshold, missing_left, values, cover)

    with ThreadPoolExecutor(thread_count) as pool:
        trees = pool.map(fit_tree, np.random.default_rng(seed).spawn(tree_count), buffersize=2 * thread_count)
        return TreeModel(build_tree_member(trees, "mean", np.zeros(n_classes), np.zeros(tree_count)))
