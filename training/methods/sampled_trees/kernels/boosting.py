"""Kernels that grow one Newton boosting tree. `bins` is uint8, with shape (rows, features)."""

import numpy as np

from flowsift.engine.members import LEAF
from flowsift.runtime.jit import inline_kernel, jit_kernel
from training.preprocessing.binning import BIN_COUNT, MISSING_BIN

L2_PENALTY = 1.0
MIN_GAIN = 1e-6
BLOCK_ROWS = 256  # their bins stay in the L1 cache for all levels of a tree
# Knuth's 64-bit linear congruential generator, several times faster per row than `np.random`.
LCG_MULTIPLIER = np.uint64(6364136223846793005)


@inline_kernel
def _sample_rows(
    gradients: np.ndarray, hessians: np.ndarray, rate: float, max_probability: float
) -> tuple[np.ndarray, np.ndarray]:
    """Sample rows with probability `rate` * (|gradient| + hessian), at most `max_probability`.

    Return their indices, and their (gradient, hessian) divided by that probability, for unbiased sums.
    """
    rows, pairs = np.empty(len(gradients), np.uint32), np.empty((len(gradients), 2), np.float32)
    size, state = 0, np.uint64(np.random.random() * 2.0**53)
    for row in range(len(gradients)):
        probability = min(max_probability, rate * (abs(gradients[row]) + hessians[row]))
        state = state * LCG_MULTIPLIER + np.uint64(1)
        if np.int64(state >> np.uint64(32)) < probability * 2.0**32:
            rows[size] = row
            pairs[size, 0], pairs[size, 1] = gradients[row] / probability, hessians[row] / probability
            size += 1
    return rows[:size], pairs[:size]


@inline_kernel
def _search_bins(
    histogram: np.ndarray, gradient: float, hessian: float, min_hessian: float, missing_left: bool
) -> tuple[float, int]:
    """Return the score and bin of the best split of a node whose sums are `gradient` and `hessian`."""
    left_gradient = np.float64(histogram[MISSING_BIN, 0]) if missing_left else 0.0
    left_hessian = np.float64(histogram[MISSING_BIN, 1]) if missing_left else 0.0
    best_score, best_bin = 0.0, 0
    for bin_index in range(MISSING_BIN):
        if histogram[bin_index, 1] == 0:
            continue
        left_gradient += histogram[bin_index, 0]
        left_hessian += histogram[bin_index, 1]
        right_hessian = hessian - left_hessian
        if right_hessian < min_hessian:
            break
        if left_hessian >= min_hessian:
            score = left_gradient**2 / (left_hessian + L2_PENALTY)
            score += (gradient - left_gradient) ** 2 / (right_hessian + L2_PENALTY)
            if score > best_score:
                best_score, best_bin = score, bin_index
    return best_score, best_bin


@jit_kernel
def grow_tree(
    bins: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
    sampling: tuple[float, float],
    max_depth: int,
    max_features: int,
    min_hessian: float,
    seed: int,
) -> np.ndarray:
    """Return each node's (feature, bin, left child, missing goes left). The right child follows the left.

    `sampling` holds the `rate` and `max_probability` of `_sample_rows`.
    """
    np.random.seed(seed)  # Numba keeps one generator for each thread
    rows, pairs = _sample_rows(gradients, hessians, sampling[0], sampling[1])
    nodes = np.zeros((2 << max_depth, 4), np.int32)
    features, histograms = (
        np.arange(bins.shape[1]).astype(np.uint32),
        np.zeros(2 * max_features * BIN_COUNT, np.float32),
    )
    histogram_views = histograms.reshape((max_features, BIN_COUNT, 2))
    node_count, stack = 1, [(0, 0, 0, len(rows))]
    while stack:
        node, depth, start, stop = stack.pop()
        nodes[node, 0] = nodes[node, 2] = LEAF
        if depth == max_depth:
            continue
        for index in range(max_features):
            drawn = index + int(np.random.random() * (len(features) - index))
            features[drawn], features[index] = features[index], features[drawn]
        positions, gradient, hessian = range(np.uint64(start), np.uint64(stop)), 0.0, 0.0
        histograms[:] = 0
        for i in positions:
            row, row_gradient, row_hessian = rows[i], pairs[i, 0], pairs[i, 1]
            gradient, hessian = gradient + row_gradient, hessian + row_hessian
            for index in range(max_features):
                offset = np.uint64(2 * (index * BIN_COUNT + bins[row, features[index]]))
                histograms[offset] += row_gradient
                histograms[offset + np.uint64(1)] += row_hessian
        best_score = gradient**2 / (hessian + L2_PENALTY) + MIN_GAIN
        for index in range(max_features if hessian >= 2 * min_hessian else 0):
            for missing_left in range(2 if histogram_views[index, MISSING_BIN, 1] > 0 else 1):
                score, split_bin = _search_bins(
                    histogram_views[index], gradient, hessian, min_hessian, missing_left == 1
                )
                if score > best_score:
                    best_score = score
                    nodes[node, 0], nodes[node, 1], nodes[node, 3] = features[index], split_bin, missing_left
        if nodes[node, 0] == LEAF:
            continue
        feature, middle = np.uint64(nodes[node, 0]), np.uint64(start)
        for i in positions:
            row_bin = bins[rows[i], feature]
            rows[i], rows[middle] = rows[middle], rows[i]
            pairs[i, 0], pairs[middle, 0] = pairs[middle, 0], pairs[i, 0]
            pairs[i, 1], pairs[middle, 1] = pairs[middle, 1], pairs[i, 1]
            middle += np.uint64(
                (row_bin <= nodes[node, 1]) | ((row_bin == MISSING_BIN) & (nodes[node, 3] == 1))
            )
        nodes[node, 2], right_start = node_count, len(rows[:middle])
        stack.append((node_count + 1, depth + 1, right_start, stop))
        stack.append((node_count, depth + 1, start, right_start))
        node_count += 2
    return nodes[:node_count]


@jit_kernel
def apply_newton_step(
    nodes: np.ndarray,
    bins: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
    max_depth: int,
    learning_rate: float,
    margins: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute leaf values from all rows, add them to `margins`, and return each node's value and hessian."""
    # A table of the next node by (node, bin), in which a leaf is its own successor, avoids branches.
    successors, features = np.empty((len(nodes), BIN_COUNT), np.uint8), np.zeros(len(nodes), np.uint32)
    for node in range(len(nodes)):
        feature, split_bin, child = nodes[node, 0], nodes[node, 1], nodes[node, 2]
        for bin_index in range(BIN_COUNT):
            successors[node, bin_index] = node if feature == LEAF else child + (bin_index > split_bin)
        if feature != LEAF:
            features[node], successors[node, MISSING_BIN] = feature, child + 1 - nodes[node, 3]
    leaves = np.zeros(len(margins), np.uint8)
    for start in range(0, len(leaves), BLOCK_ROWS):
        for _ in range(max_depth):
            for row in range(np.uint64(start), np.uint64(min(start + BLOCK_ROWS, len(leaves)))):
                leaves[row] = successors[leaves[row], bins[row, features[leaves[row]]]]
    values, covers = np.zeros(len(nodes)), np.zeros(len(nodes))
    for row in range(len(leaves)):
        values[leaves[row]] += gradients[row]
        covers[leaves[row]] += hessians[row]
    for node in range(len(nodes) - 1, -1, -1):
        if nodes[node, 0] != LEAF:
            covers[node] = covers[nodes[node, 2]] + covers[nodes[node, 2] + 1]
        values[node] *= -learning_rate / (covers[node] + L2_PENALTY)
    for row in range(len(leaves)):
        margins[row] += values[leaves[row]]
    return values, covers
