"""Branchless binary search."""

import numpy as np
from numpy import uintp

from flowsift.engine.kernels.codegen import select_branchless
from flowsift.runtime.jit import inline_kernel


@inline_kernel
def count_edges_below(edges: np.ndarray, x: np.ndarray, counts: np.ndarray) -> None:
    """Count the ascending `edges` below each value of `x`. NaN exceeds all."""
    last = uintp(len(x) - 1)
    # Four searches at a time hide the latency of the loads.
    for i in range(0, len(x), 4):
        j, k, m = min(uintp(i + 1), last), min(uintp(i + 2), last), min(uintp(i + 3), last)
        x0, x1, x2, x3 = x[uintp(i)], x[j], x[k], x[m]
        count0 = count1 = count2 = count3 = uintp(0)
        candidate_count = uintp(len(edges) + 1)
        while candidate_count > 1:
            half = candidate_count >> uintp(1)
            candidate_count -= half
            count0, count1 = _narrow_search(edges, x0, count0, half), _narrow_search(edges, x1, count1, half)
            count2, count3 = _narrow_search(edges, x2, count2, half), _narrow_search(edges, x3, count3, half)
        counts[uintp(i)], counts[j], counts[k], counts[m] = count0, count1, count2, count3


@inline_kernel
def _narrow_search(edges: np.ndarray, x: float, count: int, half: int) -> int:
    return select_branchless(x <= edges[count + half - uintp(1)], count, count + half)
