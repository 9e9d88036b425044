"""A plain traversal of a `TreeMember`, which needs none of the engine's precomputed tables."""

import numpy as np

from flowsift.engine.members import LEAF
from flowsift.runtime.jit import jit_kernel


@jit_kernel
def add_leaf_values(
    X: np.ndarray,
    root: np.ndarray,
    output: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    missing_left: np.ndarray,
    child: np.ndarray,
    values: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add every tree's leaf values to `scores`, which has shape (rows, outputs)."""
    for tree in range(len(root)):
        for row in range(len(X)):
            node = np.uint32(root[tree])
            while feature[node] != LEAF:
                value = X[row, np.uint32(feature[node])]
                goes_right = not missing_left[node] if np.isnan(value) else value > threshold[node]
                node = np.uint32(child[node] + goes_right)
            for k in range(values.shape[1]):
                scores[row, output[tree] + k] += values[child[node], k]
