"""Greedy facility location: select the rows that best represent a weighted set of rows.

A row's gain is the weighted similarity that it adds over the labelled rows. The selection is therefore the
centre of a large unlabelled cluster, not an outlier.
"""

import heapq
from collections.abc import Iterator

import numpy as np

BANDWIDTH_FACTOR = 2.0  # times the median squared distance to the nearest labelled row
INITIAL_BANDWIDTH_QUANTILE = 0.15  # of pairwise squared distances; used when no row is labelled
CHUNK_CELLS = 1 << 21


def draw_priority_sample(
    weights: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of a priority sample, and weights that estimate the total without bias."""
    rows = np.flatnonzero(weights > 0)
    if len(rows) <= size:
        return rows, weights[rows]
    priority = weights[rows] / (1 - rng.random(len(rows)))
    order = np.argpartition(-priority, size)
    drawn = rows[order[:size]]
    return drawn, np.maximum(weights[drawn], priority[order[size]])


def compute_squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Use one matrix product on augmented columns. Rounding can produce slightly negative results."""
    left = np.column_stack([a, np.einsum("ij,ij->i", a, a), np.ones(len(a), a.dtype)])
    return left @ np.column_stack([-2 * b, np.ones(len(b), b.dtype), np.einsum("ij,ij->i", b, b)]).T


def iterate_distance_chunks(points: np.ndarray, others: np.ndarray) -> Iterator[np.ndarray]:
    """Yield squared distances from successive chunks of `points` to all `others`."""
    step = CHUNK_CELLS // max(len(others), 500) + 1
    for start in range(0, len(points), step):
        yield compute_squared_distances(points[start : start + step], others)


def compute_nearest_distances(points: np.ndarray, labelled_points: np.ndarray) -> np.ndarray:
    """Return each point's squared distance to the nearest of `labelled_points`."""
    return np.concatenate(
        [chunk.min(axis=1, initial=np.inf) for chunk in iterate_distance_chunks(points, labelled_points)]
    ).clip(0)


class FacilityLocation:
    def __init__(self, points: np.ndarray, weights: np.ndarray, labelled_points: np.ndarray) -> None:
        distances, nearest_distances = (
            compute_squared_distances(points, points).clip(0),
            compute_nearest_distances(points, labelled_points),
        )
        # Similarity halves at this distance. A smaller bandwidth would miss large, sparse clusters.
        bandwidth = (
            BANDWIDTH_FACTOR * np.median(nearest_distances)
            if len(labelled_points)
            else np.quantile(distances[::10], INITIAL_BANDWIDTH_QUANTILE)
        )
        bandwidth = np.float32(max(bandwidth, 1e-6))
        self._similarity = bandwidth / (bandwidth + distances)
        self._coverage = bandwidth / (bandwidth + nearest_distances)
        self._weights = (weights / weights.max()).astype(np.float32)

    def iterate_by_gain(self) -> Iterator[int]:
        """Yield each point once, by descending gain. Call `select_point` for each accepted point."""
        # Lazy greedy: gains never increase, so a stale gain is an upper bound.
        heap = [(-gain, point) for point, gain in enumerate(self._compute_gain(self._similarity).tolist())]
        heapq.heapify(heap)
        while heap:
            _, point = heapq.heappop(heap)
            gain = float(self._compute_gain(self._similarity[point]))
            if heap and gain < -heap[0][0]:
                heapq.heappush(heap, (-gain, point))
            else:
                yield point

    def select_point(self, point: int) -> None:
        self._coverage = np.maximum(self._coverage, self._similarity[point])

    def _compute_gain(self, similarity: np.ndarray) -> np.ndarray:
        return np.maximum(similarity - self._coverage, 0) @ self._weights
