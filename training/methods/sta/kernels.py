"""Kernels of Discrete, Real and Gentle AdaBoost, over the mean of every feature's best stump.

A sum of stumps on one feature is a step function of it, so a whole booster is one table of
(features, bins) margins for any number of rounds.
"""

import numpy as np

from flowsift.runtime.jit import inline_kernel, jit_kernel
from training.preprocessing.binning import BIN_COUNT, MISSING_BIN

DISCRETE, REAL, GENTLE = range(3)


@inline_kernel
def _compute_leaf_loss(variant: int, negative: float, positive: float) -> float:
    """Return a leaf's weighted error (Discrete), normaliser (Real) or squared error (Gentle)."""
    if variant == DISCRETE:
        return min(negative, positive)
    if variant == REAL:
        return np.sqrt(max(negative * positive, 0.0))
    return negative * positive / (negative + positive + 1e-300)


@inline_kernel
def _compute_leaf_output(variant: int, negative: float, positive: float, smoothing: float) -> float:
    if variant == DISCRETE:
        return np.sign(positive - negative)
    if variant == REAL:
        return 0.5 * np.log((positive + smoothing) / (negative + smoothing))
    return (positive - negative) / (positive + negative + 1e-300)


@jit_kernel
def find_best_stump(
    variant: int, weights: np.ndarray, order: np.ndarray, smoothing: float, outputs: np.ndarray
) -> None:
    """Find the best split of the bins listed in `order`, and write each bin's value to `outputs`.

    `weights` has shape (bins, 2): the weight of negative and of positive rows.
    """
    total_negative = total_positive = 0.0
    for bin_index in order:
        total_negative += weights[bin_index, 0]
        total_positive += weights[bin_index, 1]
    min_loss, split_index, left_negative, left_positive = np.inf, 0, 0.0, 0.0
    negative = positive = 0.0
    for index, bin_index in enumerate(order):
        negative += weights[bin_index, 0]
        positive += weights[bin_index, 1]
        loss = _compute_leaf_loss(variant, negative, positive)
        loss += _compute_leaf_loss(variant, total_negative - negative, total_positive - positive)
        if loss < min_loss:
            min_loss, split_index, left_negative, left_positive = loss, index, negative, positive
    left = _compute_leaf_output(variant, left_negative, left_positive, smoothing)
    right = _compute_leaf_output(
        variant, total_negative - left_negative, total_positive - left_positive, smoothing
    )
    for index, bin_index in enumerate(order):
        outputs[bin_index] = left if index <= split_index else right


@jit_kernel
def fit_boosted_stumps(
    variant: int, bins: np.ndarray, is_category: np.ndarray, positive: np.ndarray, rounds: int
) -> np.ndarray:
    """Return the table of margins. `bins` has shape (features, rows); `positive` is 1 or 0 per row.

    An empty bin has a margin of 0.
    """
    n_features, n_rows = bins.shape
    sign = 2.0 * positive - 1.0
    smoothing = 0.5 / n_rows
    weight = np.full(n_rows, 1.0 / n_rows)
    table = np.zeros((n_features, BIN_COUNT))
    stumps = np.zeros((n_features, BIN_COUNT))
    weights = np.zeros((n_features, BIN_COUNT, 2))
    row_major_bins = np.ascontiguousarray(bins.T)
    occupied_bins = [
        np.flatnonzero(np.bincount(bins[j])[: BIN_COUNT if is_category[j] else MISSING_BIN])
        for j in range(n_features)
    ]
    for _ in range(rounds):
        weights[:] = 0
        # Row-major order: within a column, runs of equal bins would serialise the additions.
        for i in range(n_rows):
            label, row_weight = positive[i], weight[i]
            for j in range(n_features):
                weights[j, row_major_bins[i, j], label] += row_weight

        edge = 0.0
        for j in range(n_features):
            order, feature_weights = occupied_bins[j], weights[j]
            if is_category[j]:
                # The optimal partition of categories is a split of them sorted by positive fraction.
                positive_fraction = feature_weights[order, 1] / (
                    feature_weights[order, 0] + feature_weights[order, 1] + 1e-300
                )
                order = order[np.argsort(positive_fraction, kind="mergesort")]
            else:
                stumps[j, MISSING_BIN] = _compute_leaf_output(
                    variant, feature_weights[MISSING_BIN, 0], feature_weights[MISSING_BIN, 1], smoothing
                )
            find_best_stump(variant, feature_weights, order, smoothing, stumps[j])
            for bin_index in range(BIN_COUNT):
                edge += (
                    stumps[j, bin_index]
                    * (feature_weights[bin_index, 1] - feature_weights[bin_index, 0])
                    / n_features
                )

        step = np.arctanh(min(edge, 1 - smoothing)) if variant == DISCRETE else 1.0
        step /= n_features
        table += step * stumps
        for i in range(n_rows):
            total = 0.0
            for j in range(n_features):
                total += stumps[j, row_major_bins[i, j]]
            weight[i] *= np.exp(-sign[i] * step * total)
        weight /= weight.sum()
    return table
