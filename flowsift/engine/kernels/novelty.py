"""The scoring kernel of the novelty member: an exact nearest-cluster search with pruning.

Clusters are evaluated in groups. Numbers add no negative cost, so a cluster's base and category costs are a
lower bound. Groups are visited in order of their lowest bound, until none can improve the result.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import uintp

from flowsift.engine.kernels.codegen import (
    VectorArray,
    broadcast_scalar,
    define_array_code,
    load_element,
    select_branchless,
)
from flowsift.runtime.jit import inline_kernel, jit_kernel

GROUP_CLUSTERS = 16
NUMBER_DTYPE = np.dtype(
    [("unit", np.float64), ("feature", np.uint32), ("low", np.float32), ("high", np.float32)], align=True
)
_COSTS = ir.VectorType(ir.FloatType(), GROUP_CLUSTERS)


class ClusterPlan(NamedTuple):
    numbers: np.ndarray
    category_feature: np.ndarray
    gaussians: np.ndarray  # (groups, numbers, 2, GROUP_CLUSTERS): centre and weight
    caps: np.ndarray
    # (1 + categories * codes, groups, GROUP_CLUSTERS): the base, then each category's code costs
    fixed_costs: np.ndarray
    cost_knots: np.ndarray
    score_knots: np.ndarray


def build_cluster_plan(novelty: Any) -> ClusterPlan:
    """Group the clusters by their most likely codes, so that a row's codes exclude whole groups."""
    likely_codes = sorted(novelty.code_cost.argmin(axis=1), key=lambda codes: -len(set(codes)))
    order = np.lexsort([novelty.base, *likely_codes])
    # Repeating a cluster fills the last group without changing the minimum.
    groups = np.pad(order, (0, -len(order) % GROUP_CLUSTERS), "edge").reshape(-1, GROUP_CLUSTERS)
    numbers = np.zeros(len(novelty.unit), NUMBER_DTYPE)
    numbers["feature"] = novelty.number_feature
    for name in ("unit", "low", "high"):
        numbers[name] = getattr(novelty, name)
    gaussians = np.stack([novelty.centre, novelty.weight], axis=1)
    fixed_costs = np.vstack([novelty.base, *novelty.code_cost])
    arrays = (
        numbers,
        novelty.category_feature,
        gaussians[:, :, groups].transpose(2, 0, 1, 3),
        novelty.cap,
        fixed_costs[:, groups],
        novelty.cost_knots,
        novelty.score_knots,
    )
    return ClusterPlan(*(np.array(array, order="C") for array in arrays))


@jit_kernel
def find_nearest_clusters(
    X: np.ndarray, plan: ClusterPlan, scores: np.ndarray, costs: np.ndarray, terms: np.ndarray
) -> None:
    """Raise each of `scores` to its row's novelty score.

    Unless they are empty, fill `costs`, and `terms` with each feature's cost in the nearest cluster.
    Without `costs`, a row's search stops when its cost is too low to raise its score.
    """
    numbers, category_feature, gaussians, caps, fixed_costs, cost_knots, score_knots = plan
    last_code = (len(fixed_costs) - 1) // max(len(category_feature), 1) - 1
    z, bounds = np.empty(len(numbers), np.float32), np.empty(len(gaussians), np.float32)
    present, nonzero = np.empty(len(numbers), np.int64), np.empty(len(numbers), np.int64)
    offsets, totals = np.empty(1 + len(category_feature), np.int64), np.empty(GROUP_CLUSTERS, np.float32)
    offsets[0] = 0  # the vectors of `fixed_costs` for group 0: the base, then the row's codes
    for row in range(len(X)):
        present_count = _transform_numbers(X, row, numbers, z, present, nonzero)
        for j in range(len(category_feature)):
            x = X[row, uintp(category_feature[j])]
            code = int(x) if 0 <= x < last_code else last_code
            offsets[j + 1] = (1 + j * (last_code + 1) + code) * len(gaussians)
        for group in range(len(bounds)):
            bounds[group] = _compute_group_costs(
                group, gaussians, caps, z, present, 0, fixed_costs, offsets, totals
            )

        cost, sufficient_cost = np.inf, -np.inf
        if not len(costs):
            sufficient_cost = cost_knots[max(_count_knots_up_to(score_knots, scores[row]) - 1, 0)]
        while cost > sufficient_cost:
            group, bound = 0, bounds[0]
            for candidate in range(len(bounds)):
                group = select_branchless(bounds[candidate] < bound, candidate, group)
                bound = min(bound, bounds[candidate])
            if bound >= cost:
                break
            bounds[group] = np.inf
            group_cost = _compute_group_costs(
                group, gaussians, caps, z, present, present_count, fixed_costs, offsets, totals
            )
            if len(terms) and group_cost < cost:
                lane = 0
                while totals[lane] > group_cost:
                    lane += 1
                for index in range(present_count):
                    j = present[index]
                    deviation = z[j] - gaussians[group, j, 0, lane]
                    weight, cap = gaussians[group, j, 1, lane], caps[j]
                    terms[row, numbers[j].feature] = min(deviation * deviation * weight, cap)
                for j in range(len(category_feature)):
                    terms[row, category_feature[j]] = fixed_costs[
                        offsets[j + 1] // len(gaussians), group, lane
                    ]
            cost = min(cost, group_cost)
        if len(costs):
            costs[row] = cost
        scores[row] = max(scores[row], _interpolate_score(cost, cost_knots, score_knots))


@inline_kernel
def _transform_numbers(
    X: np.ndarray, row: int, numbers: np.ndarray, z: np.ndarray, present: np.ndarray, nonzero: np.ndarray
) -> int:
    """Fill `z`, and list the numbers that are not missing in `present`. Return their count."""
    present_count = nonzero_count = 0
    for j in range(len(numbers)):
        x = X[row, numbers[j].feature]
        z[j] = min(max(np.float32(0), numbers[j].low), numbers[j].high)
        present[uintp(present_count)] = nonzero[uintp(nonzero_count)] = j
        present_count += not math.isnan(x)
        nonzero_count += abs(x) > 0
    for index in range(nonzero_count):
        number = numbers[nonzero[index]]
        x = X[row, number.feature]
        logarithm = np.float32(math.copysign(math.log(1 + abs(x) / number.unit), x))
        z[nonzero[index]] = min(max(logarithm, number.low), number.high)
    return present_count


@inline_kernel
def _count_knots_up_to(knots: np.ndarray, value: float) -> int:
    count = 0
    for index in range(len(knots)):
        count += knots[index] <= value
    return count


@inline_kernel
def _interpolate_score(cost: float, cost_knots: np.ndarray, score_knots: np.ndarray) -> float:
    """Equal to `np.interp`, which is slow to call for one row and slow for Numba to compile."""
    right = _count_knots_up_to(cost_knots, cost)
    left = max(right - 1, 0)
    if right == 0 or right == len(cost_knots):
        return score_knots[left]
    slope = (score_knots[right] - score_knots[left]) / (cost_knots[right] - cost_knots[left])
    return slope * (cost - cost_knots[left]) + score_knots[left]


@intrinsic
def _compute_group_costs(
    _typing: Any,
    group: Any,
    gaussians: Any,
    caps: Any,
    z: Any,
    present: Any,
    count: Any,
    fixed_costs: Any,
    offsets: Any,
    totals: Any,
) -> Any:
    """Write a group's costs to `totals`, with only the first `count` present numbers. Return the lowest."""

    @define_array_code
    def generate_code(
        builder: Any,
        group: Any,
        gaussians: Any,
        caps: Any,
        z: Any,
        present: Any,
        count: Any,
        fixed_costs: Any,
        offsets: Any,
        totals: Any,
    ) -> Any:
        gaussians, fixed_costs = (
            VectorArray(builder, gaussians, _COSTS),
            VectorArray(builder, fixed_costs, _COSTS),
        )
        total = cgutils.alloca_once_value(builder, fixed_costs[group])
        with cgutils.for_range(builder, count) as loop:
            number = load_element(builder, present, loop.index)
            first = builder.mul(builder.add(builder.mul(group, z.nitems), number), group.type(2))
            centre, weight = gaussians[first], gaussians[builder.add(first, group.type(1))]
            cap = broadcast_scalar(builder, load_element(builder, caps, number), GROUP_CLUSTERS)
            deviation = builder.fsub(
                broadcast_scalar(builder, load_element(builder, z, number), GROUP_CLUSTERS), centre
            )
            term = _select_minimum(builder, builder.fmul(builder.fmul(weight, deviation), deviation), cap)
            builder.store(builder.fadd(builder.load(total), term), total)
        with cgutils.for_range(builder, offsets.nitems, start=group.type(1)) as loop:
            code_costs = fixed_costs[builder.add(load_element(builder, offsets, loop.index), group)]
            builder.store(builder.fadd(builder.load(total), code_costs), total)
        VectorArray(builder, totals, _COSTS)[0] = lowest = builder.load(total)
        while half := lowest.type.count // 2:
            indices = (
                ir.VectorType(cgutils.int32_t, half)(list(range(start, start + half))) for start in (0, half)
            )
            lowest = _select_minimum(
                builder, *(builder.shuffle_vector(lowest, lowest, lanes) for lanes in indices)
            )
        return builder.extract_element(lowest, cgutils.int32_t(0))

    return types.float32(
        types.intp, gaussians, caps, z, present, types.intp, fixed_costs, offsets, totals
    ), generate_code


def _select_minimum(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), first, second)
