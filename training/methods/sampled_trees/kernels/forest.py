"""Kernels that grow one classification tree to purity. `codes` is uint16, with shape (features, rows).

A node's rows are sorted by class, so a stratified sample is one strided slice per class. In a sample,
class k spans `bounds[k]` to `bounds[k + 1]`, and each of its rows represents `weights[k]` rows of the node.
A split's purity is the sum over both children of the squared class weights divided by the child's weight;
maximising it minimises Gini impurity.
"""

import numpy as np

from flowsift.engine.members import LEAF
from flowsift.runtime.jit import inline_kernel, jit_kernel

MAX_BUCKETS = 64  # between the node's extreme codes, so the resolution increases with depth
SCALE_BITS = 16


@inline_kernel
def _sample_node(
    rows: np.ndarray,
    counts: np.ndarray,
    limit: int,
    sample: np.ndarray,
    bounds: np.ndarray,
    weights: np.ndarray,
) -> int:
    """Sample at most `limit` rows of each class in `counts`, and return the number of classes present."""
    class_count, start, size = 0, 0, 0
    for count in counts:
        if count == 0:
            continue
        taken = min(count, limit)
        stride = count / taken
        offset = np.random.random() * (stride - 1) if count > limit else 0.0
        for i in range(taken):
            sample[size + i] = rows[start + int(offset + i * stride)]
        start, size = start + count, size + taken
        weights[class_count], bounds[class_count + 1] = stride, size
        class_count += 1
    return class_count


@inline_kernel
def _score_threshold(
    values: np.ndarray, bounds: np.ndarray, weights: np.ndarray, class_count: int, threshold: int
) -> float:
    left = right = left_squares = right_squares = 0.0
    for k in range(class_count):
        left_count = 0
        for i in range(np.uint64(bounds[k]), np.uint64(bounds[k + 1])):
            left_count += values[i] <= threshold
        class_left = weights[k] * left_count
        class_right = weights[k] * (bounds[k + 1] - bounds[k] - left_count)
        left, left_squares = left + class_left, left_squares + class_left**2
        right, right_squares = right + class_right, right_squares + class_right**2
    return left_squares / left + right_squares / right


@inline_kernel
def _search_threshold(
    values: np.ndarray,
    bounds: np.ndarray,
    weights: np.ndarray,
    class_count: int,
    low: int,
    high: int,
    histogram: np.ndarray,
) -> tuple[float, int]:
    """Return the purity and code of the best bucket boundary. `histogram` is zero before and after."""
    bucket_count = min(MAX_BUCKETS, 2 * bounds[class_count])
    scale = (bucket_count << SCALE_BITS) // (high - low + 1)
    # Rows of `histogram`: the weight of each bucket, and the squared class weights left and right of it.
    for k in range(class_count):
        for i in range(np.uint64(bounds[k]), np.uint64(bounds[k + 1])):
            histogram[3, np.uint64((values[i] - low) * scale >> SCALE_BITS)] += 1
        class_left, class_total = 0.0, weights[k] * (bounds[k + 1] - bounds[k])
        for bucket in range(bucket_count):
            weight = weights[k] * histogram[3, bucket]
            class_left += weight
            histogram[0, bucket] += weight
            histogram[1, bucket] += class_left**2
            histogram[2, bucket] += (class_total - class_left) ** 2
            histogram[3, bucket] = 0
    total = 0.0
    for bucket in range(bucket_count):
        total += histogram[0, bucket]
    left, previous, best_purity, boundary = histogram[0, 0], 0, -1.0, 1
    for bucket in range(1, bucket_count):
        if histogram[0, bucket] > 0:
            purity = histogram[1, previous] / left + histogram[2, previous] / (total - left)
            if purity > best_purity:
                best_purity, boundary = purity, (previous + 1 + bucket) // 2
            left, previous = left + histogram[0, bucket], bucket
    for bucket in range(bucket_count):
        histogram[0, bucket] = histogram[1, bucket] = histogram[2, bucket] = 0
    return best_purity, low + ((boundary << SCALE_BITS) - 1) // scale


@inline_kernel
def _partition_rows(
    rows: np.ndarray,
    column: np.ndarray,
    threshold: int,
    counts: np.ndarray,
    left_counts: np.ndarray,
    buffer: np.ndarray,
) -> int:
    """Stably move the left child's rows to the front, write its class counts, and return its size."""
    left_size = right_size = start = np.uint64(0)
    for k in range(len(counts)):
        previous_size, stop = left_size, start + np.uint64(counts[k])
        for i in range(start, stop):
            row = rows[i]
            goes_left = np.uint64(column[row] <= threshold)
            rows[left_size] = buffer[right_size] = row
            left_size, right_size = left_size + goes_left, right_size + np.uint64(1) - goes_left
        left_counts[k], start = left_size - previous_size, stop
    for i in range(right_size):
        rows[left_size + i] = buffer[i]
    return len(rows[:left_size])


@jit_kernel
def grow_tree(
    codes: np.ndarray,
    rows: np.ndarray,
    class_counts: np.ndarray,
    max_features: int,
    is_random: bool,
    sample_size: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's (feature, code, left child) and class counts. The right child follows the left.

    `rows` is sorted by class, and is reordered. A search reads at most `sample_size` rows per class.
    `is_random` draws one threshold per feature, as extra trees do.
    """
    np.random.seed(seed)  # Numba keeps one generator for each thread
    feature_count, n_classes = len(codes), len(class_counts)
    nodes, counts = np.empty((2 * len(rows), 3), np.int32), np.empty((2 * len(rows), n_classes), np.int32)
    sample, values = np.empty(len(rows), np.uint32), np.empty(len(rows), np.int32)
    bounds, weights = np.zeros(n_classes + 1, np.int64), np.zeros(n_classes)
    features, histogram = np.arange(feature_count), np.zeros((4, MAX_BUCKETS))
    for k in range(n_classes):
        counts[0, k] = class_counts[k]
    node_count, stack = 1, [(0, 0, len(rows), sample_size)]
    while stack:
        node, start, stop, limit = stack.pop()
        nodes[node, 0], nodes[node, 1], nodes[node, 2] = LEAF, 0, LEAF
        class_count = _sample_node(rows[start:stop], counts[node], limit, sample, bounds, weights)
        if class_count < 2:
            continue
        best_purity, best_feature, best_threshold = -1.0, LEAF, 0
        for index in range(feature_count):
            # As in scikit-learn, constant features count towards `max_features` once there is a split.
            if index >= max_features and best_feature != LEAF:
                break
            drawn = index + int(np.random.random() * (feature_count - index))
            feature = features[drawn]
            features[drawn], features[index] = features[index], feature
            low, high = 1 << SCALE_BITS, 0
            for i in range(bounds[class_count]):
                values[i] = codes[np.uint64(feature), sample[i]]
                low, high = min(low, values[i]), max(high, values[i])
            if low == high:
                continue
            if is_random:
                threshold = low + int(np.random.random() * (high - low))
                purity = _score_threshold(values, bounds, weights, class_count, threshold)
            else:
                purity, threshold = _search_threshold(
                    values, bounds, weights, class_count, low, high, histogram
                )
            if purity > best_purity:
                best_purity, best_feature, best_threshold = purity, feature, threshold
        if best_feature == LEAF:
            if bounds[class_count] < stop - start:  # rows outside the sample may differ
                stack.append((node, start, stop, stop - start))
            continue
        middle = start + _partition_rows(
            rows[start:stop], codes[best_feature], best_threshold, counts[node], counts[node_count], sample
        )
        for k in range(n_classes):
            counts[node_count + 1, k] = counts[node, k] - counts[node_count, k]
        nodes[node, 0], nodes[node, 1], nodes[node, 2] = best_feature, best_threshold, node_count
        stack.append((node_count + 1, middle, stop, sample_size))
        stack.append((node_count, start, middle, sample_size))
        node_count += 2
    return nodes[:node_count], counts[:node_count]
