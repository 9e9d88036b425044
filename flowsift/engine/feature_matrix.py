"""Validation of the kernels' input."""

import numpy as np
from numpy.typing import ArrayLike

from flowsift.errors import FlowsiftError


def to_feature_matrix(X: ArrayLike, n_features: int) -> np.ndarray:
    """Return `X` as an aligned float32 matrix in C order, copying it only if necessary."""
    matrix = np.asarray(X, np.float32, order="C")
    if matrix.ndim != 2 or matrix.shape[1] != n_features:
        raise FlowsiftError(f"X has shape {matrix.shape}; expected a matrix of {n_features} columns.")
    return matrix if matrix.flags.aligned else matrix.copy()
