"""Kernels that grow one tree with semi-supervised splits. With an empty pool the tree is supervised.

`bins` has shape (features, rows). `positions` has shape (features, bins) and holds each bin's coordinate, or
NaN for a categorical or missing bin, which has no neighbours. Rows at or below a split's bin go left, so
missing values go right.
"""

import numpy as np

from flowsift.engine.members import LEAF
from flowsift.runtime.jit import jit_kernel
from training.preprocessing.binning import BIN_COUNT

# Maximum number of alternating updates of the posteriors and the split.
MAX_REFINEMENTS = 3
# Distance, in bandwidths, at which the Gaussian kernel is truncated.
KERNEL_CUTOFF = 5.0
# In the units of `positions`.
MIN_BANDWIDTH = 1e-3


@jit_kernel
def estimate_posteriors(
    labelled_counts: np.ndarray, positions: np.ndarray, pool_counts: np.ndarray, out: np.ndarray
) -> None:
    """Write to `out` the kernel density class posteriors of each bin whose `pool_counts` is not 0.

    `labelled_counts` and `out` have shape (bins, classes). A bin beyond KERNEL_CUTOFF of every labelled row
    gets the prior.
    """
    n_classes = labelled_counts.shape[1]
    prior = np.zeros(n_classes)
    sources = np.empty(BIN_COUNT, np.intp)
    n_sources, n, position_sum, squared_position_sum = 0, 0.0, 0.0, 0.0
    for bin_index in range(BIN_COUNT):
        count = 0.0
        for k in range(n_classes):
            count += labelled_counts[bin_index, k]
            prior[k] += labelled_counts[bin_index, k]
        if count > 0 and not np.isnan(positions[bin_index]):
            sources[n_sources] = bin_index
            n_sources += 1
            n += count
            position_sum += count * positions[bin_index]
            squared_position_sum += count * positions[bin_index] ** 2
    n = max(n, 1.0)
    std = np.sqrt(max(squared_position_sum / n - (position_sum / n) ** 2, 0.0))
    bandwidth = max(1.06 * std * n**-0.2, MIN_BANDWIDTH)
    prior *= np.exp(-0.5 * KERNEL_CUTOFF**2) / prior.sum()

    for bin_index in range(BIN_COUNT):
        if pool_counts[bin_index] == 0:
            continue
        is_discrete = np.isnan(positions[bin_index])
        for k in range(n_classes):
            out[bin_index, k] = prior[k] + (labelled_counts[bin_index, k] if is_discrete else 0.0)
        for source in sources[: 0 if is_discrete else n_sources]:
            distance = (positions[bin_index] - positions[source]) / bandwidth
            if abs(distance) < KERNEL_CUTOFF:
                kernel = np.exp(-0.5 * distance**2)
                for k in range(n_classes):
                    out[bin_index, k] += kernel * labelled_counts[source, k]
        total = 0.0
        for k in range(n_classes):
            total += out[bin_index, k]
        for k in range(n_classes):
            out[bin_index, k] /= total


@jit_kernel
def find_best_threshold(
    histogram: np.ndarray, occupied: np.ndarray, low: int, high: int
) -> tuple[float, int]:
    """Return the Gini impurity decrease and the bin of the best split of a (bins, classes) `histogram`.

    The bin is in [`low`, `high`), at the midpoint of any run of empty bins.
    """
    n_classes = histogram.shape[1]
    left, total = np.zeros(n_classes), np.zeros(n_classes)
    for bin_index in occupied:
        for k in range(n_classes):
            total[k] += histogram[bin_index, k]
    n, n_left = total.sum(), 0.0
    best_purity, split_bin = -1.0, low
    for index in range(len(occupied) - 1):
        bin_index = occupied[index]
        left_squares = right_squares = 0.0
        for k in range(n_classes):
            left[k] += histogram[bin_index, k]
            n_left += histogram[bin_index, k]
            left_squares += left[k] ** 2
            right_squares += (total[k] - left[k]) ** 2
        if low <= bin_index < high:
            purity = left_squares / n_left + right_squares / (n - n_left)
            if purity > best_purity:
                best_purity, split_bin = purity, (bin_index + occupied[index + 1] - 1) // 2
    for k in range(n_classes):
        best_purity -= total[k] ** 2 / n
    return best_purity / n, split_bin


@jit_kernel
def find_best_split(
    bins: np.ndarray,
    positions: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
    pool: np.ndarray,
    features: np.ndarray,
    max_features: int,
) -> tuple[int, int]:
    """Return the best (feature, bin) among the first `max_features` of `features` that vary in `rows`.

    Each feature is first scored with its own posteriors. The best feature's posteriors then label the pool
    for all features, until the best feature is stable. Both children get at least one labelled row.
    """
    n_classes = labels.max() + 1
    candidates = np.empty((max_features, 3), np.intp)
    labelled_counts = np.zeros((max_features, BIN_COUNT, n_classes))
    posteriors = np.empty((max_features, BIN_COUNT, n_classes))
    pool_counts = np.zeros((max_features, BIN_COUNT))
    occupied: list[np.ndarray] = []
    for feature in features:
        slot, column = len(occupied), bins[feature]
        low, high = BIN_COUNT, -1
        for row in rows:
            low, high = min(low, column[row]), max(high, column[row])
        if low == high:
            continue
        candidates[slot] = feature, low, high
        is_occupied = np.zeros(BIN_COUNT, np.bool_)
        for i, row in enumerate(rows):
            labelled_counts[slot, column[row], labels[i]] += 1
            is_occupied[column[row]] = True
        for row in pool:
            pool_counts[slot, column[row]] += 1
            is_occupied[column[row]] = True
        if len(pool):
            estimate_posteriors(
                labelled_counts[slot], positions[feature], pool_counts[slot], posteriors[slot]
            )
        occupied.append(np.flatnonzero(is_occupied))
        if len(occupied) == max_features:
            break
    if not occupied:
        return LEAF, 0

    histogram = np.empty((BIN_COUNT, n_classes))
    reference_slot, split_bin = -1, 0
    for _ in range(1 + MAX_REFINEMENTS if len(pool) else 1):
        best_gain, best_slot = -np.inf, 0
        for slot in range(len(occupied)):
            feature, low, high = candidates[slot]
            uses_own_posteriors = reference_slot in (-1, slot)
            for bin_index in occupied[slot]:
                for k in range(n_classes):
                    histogram[bin_index, k] = labelled_counts[slot, bin_index, k]
                    if uses_own_posteriors and pool_counts[slot, bin_index] > 0:
                        histogram[bin_index, k] += (
                            pool_counts[slot, bin_index] * posteriors[slot, bin_index, k]
                        )
            if not uses_own_posteriors:
                column, reference_column = bins[feature], bins[candidates[reference_slot, 0]]
                for row in pool:
                    for k in range(n_classes):
                        histogram[column[row], k] += posteriors[reference_slot, reference_column[row], k]
            gain, slot_bin = find_best_threshold(histogram, occupied[slot], low, high)
            if gain > best_gain:
                best_gain, best_slot, split_bin = gain, slot, slot_bin
        if best_slot == reference_slot:
            break
        reference_slot = best_slot
    return candidates[reference_slot, 0], split_bin


@jit_kernel
def _partition_rows(rows: np.ndarray, column: np.ndarray, split_bin: int) -> int:
    """Move the rows of the left child to the front of `rows`, and return their count."""
    n_left = 0
    for i, row in enumerate(rows):
        if column[row] <= split_bin:
            rows[i], rows[n_left] = rows[n_left], row
            n_left += 1
    return n_left


@jit_kernel
def grow_tree(
    bins: np.ndarray,
    positions: np.ndarray,
    y: np.ndarray,
    rows: np.ndarray,
    pool: np.ndarray,
    max_features: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Split until each leaf's labelled rows have one class or identical bins.

    Return each node's (feature, bin, left child) and labelled class counts. The right child follows the left.
    """
    # Numba keeps one generator for each thread.
    np.random.seed(seed)
    rows, pool = rows.copy(), pool.copy()
    n_classes = y.max() + 1
    nodes = np.full((2 * len(rows), 3), LEAF, np.int32)
    counts = np.zeros((2 * len(rows), n_classes), np.float32)
    features, local_class_indices = np.arange(len(bins)), np.zeros(n_classes, np.intp)
    n_nodes = 1
    stack = [(0, rows[:], pool[:])]
    while stack:
        node, node_rows, node_pool = stack.pop()
        for row in node_rows:
            counts[node, y[row]] += 1
        # Renumber the classes present in the node, because the split search is linear in their count.
        local_class_indices[:] = np.cumsum(counts[node] > 0) - 1
        if local_class_indices[-1] == 0:
            continue
        np.random.shuffle(features)
        feature, split_bin = find_best_split(
            bins, positions, node_rows, local_class_indices[y[node_rows]], node_pool, features, max_features
        )
        if feature == LEAF:
            continue
        nodes[node, 0], nodes[node, 1], nodes[node, 2] = feature, split_bin, n_nodes
        middle, pool_middle = (
            _partition_rows(node_rows, bins[feature], split_bin),
            _partition_rows(node_pool, bins[feature], split_bin),
        )
        stack.append((n_nodes + 1, node_rows[middle:], node_pool[pool_middle:]))
        stack.append((n_nodes, node_rows[:middle], node_pool[:pool_middle]))
        n_nodes += 2
    return nodes[:n_nodes].copy(), counts[:n_nodes].copy()


@jit_kernel
def find_leaves(nodes: np.ndarray, bins: np.ndarray, rows: np.ndarray) -> np.ndarray:
    leaves = np.zeros(len(rows), np.intp)
    for i, row in enumerate(rows):
        node = 0
        while nodes[node, 0] != LEAF:
            node = nodes[node, 2] + (bins[nodes[node, 0], row] > nodes[node, 1])
        leaves[i] = node
    return leaves
