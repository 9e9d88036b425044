"""Near-duplicates: rows with equal categories whose numeric values all agree within 2%."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from training.preprocessing.scaling import CHUNK_ROWS

TOLERANCE = np.log(1.02)
DROPPED_BITS = 17  # of a float32's 23-bit fraction; the remaining bits resolve differences of 1.6%


def merge_near_duplicates(
    X: np.ndarray, categorical: Sequence[int], counts: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Group rows by grid cell; return one randomly selected row index and the flow count per cell."""
    shifts = np.full(X.shape[1], DROPPED_BITS, np.uint32)
    shifts[list(categorical)] = 0
    hash_multipliers = np.random.default_rng(0).integers(2**64, size=X.shape[1], dtype=np.uint64)
    chunks = np.array_split(X.view(np.uint32), len(X) // CHUNK_ROWS + 1)
    cells = np.concatenate([(chunk >> shifts).astype(np.uint64) @ hash_multipliers for chunk in chunks])
    # Taking the first would show only the earliest file's flows wherever classes overlap.
    order = np.argsort(rng.exponential(size=len(X)) / counts)
    _, first, cell = np.unique(cells[order], return_index=True, return_inverse=True)
    return order[first], np.bincount(cell, counts[order])


class NearDuplicateIndex:
    """Finds near-duplicates of the `labelled` rows and of rows added later."""

    def __init__(self, labelled: np.ndarray, categorical: Sequence[int]) -> None:
        self._categorical = list(categorical)
        self._trees: list[KDTree] = []
        self.add(labelled)

    def add(self, X: np.ndarray) -> None:
        if len(X):
            self._trees.append(KDTree(self.to_coordinates(X), balanced_tree=False))

    def contains_rows(self, X: np.ndarray) -> np.ndarray:
        coordinates, is_duplicate = self.to_coordinates(X), np.zeros(len(X), bool)
        for tree in self._trees:
            is_duplicate |= np.isfinite(tree.query(coordinates, p=np.inf, distance_upper_bound=TOLERANCE)[0])
        return is_duplicate

    def to_coordinates(self, X: np.ndarray) -> np.ndarray:
        """Map `X` to coordinates in which near-duplicates differ by less than TOLERANCE on every axis."""
        # The offset keeps the signs apart, and both from zero; only NaN lands on 1.
        log_magnitudes = np.log(np.abs(X), out=np.zeros_like(X), where=X != 0) + 200
        coordinates = np.where(np.isnan(X), 1, np.sign(X) * log_magnitudes)
        coordinates[:, self._categorical] = X[:, self._categorical]
        return coordinates


def is_near_duplicate(coordinates: np.ndarray, point: np.ndarray) -> bool:
    return bool((np.abs(coordinates - point).max(axis=1) < TOLERANCE).any())
