"""Scoring and contribution kernels for an `AdditiveMember`."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import uintp

from flowsift.engine.kernels.binary_search import count_edges_below
from flowsift.engine.members import AdditiveMember
from flowsift.runtime.jit import inline_kernel, jit_kernel

SLOPE_DTYPE = np.dtype(
    [("feature", np.uint32), ("log", np.bool_)]
    + [(name, np.float64) for name in ("fill", "low", "high", "centre")],
    align=True,
)


class AdditiveTerms(NamedTuple):
    slopes: np.ndarray
    weights: np.ndarray
    table_feature: np.ndarray
    bounds: np.ndarray
    edges: np.ndarray
    steps: np.ndarray

    @classmethod
    def from_member(cls, member: AdditiveMember) -> AdditiveTerms:
        slopes = np.zeros(len(member.slope_feature), SLOPE_DTYPE)
        slopes["feature"] = member.slope_feature
        for name in ("log", "fill", "low", "high", "centre"):
            slopes[name] = getattr(member, name)
        tables = member.table_feature, member.get_table_bounds(), member.edges, member.steps.T
        return cls(slopes, *(np.array(array, order="C") for array in (member.weights.T, *tables)))


@jit_kernel
def add_terms(X: np.ndarray, terms: AdditiveTerms, scores: np.ndarray) -> None:
    """Add every term to `scores`, which has shape (outputs, rows)."""
    z, x, step_indices = np.empty(len(X)), np.empty(len(X), np.float32), np.empty(len(X), np.uint32)
    for index in range(len(terms.slopes)):
        _transform_feature(X, terms.slopes[index], z)
        for output in range(len(scores)):
            weight = terms.weights[output, index]
            for row in range(len(X)):
                scores[output, row] += weight * z[row]
    for index in range(len(terms.table_feature)):
        _find_steps(X, terms, index, x, step_indices)
        for output in range(len(scores)):
            for row in range(len(X)):
                scores[output, row] += terms.steps[output, step_indices[row]]


@jit_kernel
def add_term_contributions(
    X: np.ndarray, terms: AdditiveTerms, output_weights: np.ndarray, contributions: np.ndarray
) -> None:
    """Add each term, times `output_weights` (outputs, rows), to its feature's column of `contributions`."""
    z, x, step_indices = np.empty(len(X)), np.empty(len(X), np.float32), np.empty(len(X), np.uint32)
    for index in range(len(terms.slopes)):
        feature = terms.slopes[index].feature
        _transform_feature(X, terms.slopes[index], z)
        for output in range(len(output_weights)):
            for row in range(len(X)):
                contributions[row, feature] += (
                    output_weights[output, row] * terms.weights[output, index] * z[row]
                )
    for index in range(len(terms.table_feature)):
        feature = uintp(terms.table_feature[index])
        _find_steps(X, terms, index, x, step_indices)
        for output in range(len(output_weights)):
            for row in range(len(X)):
                contributions[row, feature] += (
                    output_weights[output, row] * terms.steps[output, step_indices[row]]
                )


@inline_kernel
def _transform_feature(X: np.ndarray, slope: Any, z: np.ndarray) -> None:
    for row in range(len(X)):
        x = np.float64(X[row, slope.feature])
        x = min(max(slope.fill if math.isnan(x) else x, slope.low), slope.high)
        z[row] = (math.copysign(math.log1p(abs(x)), x) if slope.log else x) - slope.centre


@inline_kernel
def _find_steps(
    X: np.ndarray, terms: AdditiveTerms, table: int, x: np.ndarray, step_indices: np.ndarray
) -> None:
    """Write each row's index into `terms.steps` to `step_indices`."""
    start, stop = terms.bounds[table], terms.bounds[table + 1]
    for row in range(len(X)):
        x[row] = X[row, uintp(terms.table_feature[table])]
    count_edges_below(terms.edges[start : stop - 1], x, step_indices)
    for row in range(len(X)):
        step_indices[row] += start
