"""An ensemble's trees in the memory layout of the scoring kernels. A plan is never stored."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from flowsift.engine.kernels.compilation import disable_allocation
from flowsift.engine.kernels.scalar_traversal import NODE_DTYPE
from flowsift.engine.kernels.simd_traversal import MAX_STEPS, SIMD_LANES, STEP_DTYPE
from flowsift.engine.members import LEAF, TreeMember
from flowsift.runtime.jit import as_readonly_array, jit_kernel

# In a tree of over MAX_STEPS splits, a split with this fraction of the cover is faster as a SIMD step.
MIN_SIMD_COVER_FRACTION = 1 / 500
# A pure leaf of a forest is a vote. A row's votes from one group of trees are packed counters in a uint64.
VOTE_BITS = 4
MAX_VOTE_OUTPUTS = 64 // VOTE_BITS
MAX_GROUP_TREES = 2**VOTE_BITS - 1

# A leaf is a run of terms, one per non-zero value. Most leaves of a forest have one term.
TERM_DTYPE = np.dtype([("value", np.float32), ("output", np.uint16), ("has_next", np.uint16)], align=True)
# Consecutive trees with the same outputs.
GROUP_DTYPE = np.dtype(
    [
        ("first_tree", np.int64),
        ("stop_tree", np.int64),
        ("output", np.uint32),
        ("vote_outputs", np.uint32),
        ("boosted", np.bool_),  # its leaves are single numbers, added in float32 as XGBoost adds them
    ],
    align=True,
)


class ScalarPlan(NamedTuple):
    groups: np.ndarray
    roots: np.ndarray  # one link per tree
    nodes: np.ndarray
    terms: np.ndarray


class SimdPlan(NamedTuple):
    """The top of each tree. Each `first_*` array has a final entry for the end of the last range."""

    steps: np.ndarray  # tree i has one step fewer than exits, so they start at first_exit[i] - i
    first_exit: np.ndarray  # per tree
    exit_links: np.ndarray
    exit_values: np.ndarray  # the value of a boosted tree's leaf, or 0
    exit_votes: np.ndarray  # the vote of a forest's pure leaf, or 0
    # The other exits are left to scalar traversal. The XOR of these slots is the mask of their rows.
    scalar_slots: np.ndarray
    first_scalar_slot: np.ndarray  # per tree
    edges: np.ndarray  # the steps' thresholds, ascending for each feature and ending with infinity
    edge_missing_left: np.ndarray
    first_edge: np.ndarray  # per feature
    max_masks: int  # per block of rows


class ExecutionPlan(NamedTuple):
    scalar: ScalarPlan
    simd: SimdPlan


def build_execution_plan(members: Sequence[tuple[TreeMember, int]], n_features: int) -> ExecutionPlan:
    """`members` pairs each member with the index of its first output among the ensemble's scores."""
    leaves = [_encode_leaf_terms(_quantise_values(member)) for member, _ in members]
    terms = np.concatenate([member_terms for member_terms, _ in leaves])
    split_count = sum(len(member.feature) - len(member.root) for member, _ in members) // 2
    nodes = np.zeros(len(terms) + split_count, NODE_DTYPE)
    nodes["link"][: len(terms)] = np.arange(-len(terms), 0)[:, None]
    splits, first_split, term_count = nodes[len(terms) :], 0, 0
    groups, roots, parts = list[tuple[int, ...]](), list[int](), []
    for (member, first_output), (member_terms, first_term) in zip(members, leaves, strict=True):
        bounds, order = np.append(member.root, len(member.feature)), np.argsort(member.output, kind="stable")
        arrays = member.feature, member.threshold, member.missing_left, member.child, member.cover
        *structure, child, cover = map(as_readonly_array, arrays)
        links = np.empty(len(member.feature), np.int32)
        _pack_splits(*structure, child, cover, bounds, first_term + term_count, first_split, splits, links)
        term_count += len(member_terms)
        first_split += (len(links) - len(order)) // 2

        max_steps = min(len(links) // 2, MAX_STEPS * len(order))
        steps, exit_links = np.zeros(max_steps, STEP_DTYPE), np.zeros(max_steps + len(order), np.int32)
        first_exit = np.zeros(len(order) + 1, np.int64)
        _select_simd_steps(child, cover, bounds, order, links, steps, exit_links, first_exit)
        steps, exit_links = steps[: first_exit[-1] - len(order)], exit_links[: first_exit[-1]]
        values, votes, is_scalar = _classify_exits(member, exit_links, terms)
        has_scalar_exit = np.logical_or.reduceat(is_scalar, first_exit[:-1])
        groups += _group_trees(member, first_output + member.output[order], has_scalar_exit, len(roots))
        roots += links[member.root[order]].tolist()
        parts.append((steps, np.diff(first_exit), exit_links, values, votes, is_scalar))
    steps, exit_counts, *exits, is_scalar = map(np.concatenate, zip(*parts, strict=True))
    first_exit = np.append(0, np.cumsum(exit_counts))
    simd_fields: Any = (
        *exits,
        *_find_scalar_slots(is_scalar, first_exit),
        *_assign_edges(steps, splits, n_features),
    )
    return ExecutionPlan(
        ScalarPlan(np.array(groups, GROUP_DTYPE), np.array(roots, np.int32), nodes, terms),
        SimdPlan(steps, first_exit, *simd_fields),
    )


def _is_boosted(member: TreeMember) -> bool:
    return member.link == "softmax" and member.values.shape[1] == 1


def _quantise_values(member: TreeMember) -> np.ndarray:
    """Round a forest's values so that their float64 sums are exact, and so independent of the order.

    With up to 255 trees, only values below 5e-7 can change.
    """
    if member.link != "mean":
        return member.values
    scale = np.float32(2 ** (52 - len(member.root).bit_length()))
    return np.round(member.values * scale) / scale


def _encode_leaf_terms(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_stored = values != 0
    is_stored[:, 0] |= ~is_stored.any(axis=1)
    row, output = np.nonzero(is_stored)
    terms = np.zeros(len(row), TERM_DTYPE)
    terms["value"], terms["output"] = values[is_stored], output
    terms["has_next"][:-1] = row[1:] == row[:-1]
    return terms, np.searchsorted(row, np.arange(len(values)))


@disable_allocation
@jit_kernel
def _pack_splits(
    feature: np.ndarray,
    threshold: np.ndarray,
    missing_left: np.ndarray,
    child: np.ndarray,
    cover: np.ndarray,
    bounds: np.ndarray,
    first_term: np.ndarray,
    first_split: int,
    splits: np.ndarray,
    links: np.ndarray,
) -> None:
    """Fill `links` with each node's link, and `splits` in preorder, higher cover first, for locality."""
    for tree in range(len(bounds) - 1):
        root, stop = bounds[tree], bounds[tree + 1]
        # Until a node is assigned its index, `links` holds the number of splits in its subtree.
        for node in range(stop - 1, root - 1, -1):
            left = child[node]
            links[node] = 0 if feature[node] == LEAF else 1 + links[left] + links[left + 1]
        links[root], first_split = first_split, first_split + links[root]
        if feature[root] == LEAF:
            links[root] = ~first_term[child[root]]
        for node in range(root, stop):
            if feature[node] != LEAF:
                split = splits[links[node]]
                split.threshold = threshold[node]
                split.test = 2 * feature[node] + (not missing_left[node])
                split_index = links[node] + 1
                for position in range(2):
                    side = position ^ (cover[child[node] + 1] > cover[child[node]])
                    child_node = child[node] + side
                    subtree_size = links[child_node]
                    links[child_node] = split.link[side] = (
                        split_index if subtree_size else ~first_term[child[child_node]]
                    )
                    split_index += subtree_size


@jit_kernel
def _select_simd_steps(
    child: np.ndarray,
    cover: np.ndarray,
    bounds: np.ndarray,
    order: np.ndarray,
    links: np.ndarray,
    steps: np.ndarray,
    exit_links: np.ndarray,
    first_exit: np.ndarray,
) -> None:
    """Make steps of each tree's highest-cover splits. `edge` temporarily holds the split index."""
    # Exits are a linked list from left to right. A left child replaces its parent, and entry `end` ends it.
    end = MAX_STEPS + 1
    nodes, successors = np.empty(end, np.int32), np.empty(end, np.int32)
    positions = np.empty(end + 1, np.int32)
    for index in range(len(order)):
        root, stop = bounds[order[index]], bounds[order[index] + 1]
        min_cover = 0 if (stop - root) // 2 <= MAX_STEPS else cover[root] * MIN_SIMD_COVER_FRACTION
        first_step = first_exit[index] - index
        nodes[0], successors[0], count = root, end, 1
        while count < end:
            entry, max_cover = -1, -1.0
            for candidate in range(count):
                if links[nodes[candidate]] >= 0 and cover[nodes[candidate]] > max_cover:
                    entry, max_cover = candidate, cover[nodes[candidate]]
            if max_cover < min_cover:
                break
            step, node = steps[first_step + count - 1], nodes[entry]
            step.edge, step.first, step.middle, step.stop = links[node], entry, count, successors[entry]
            nodes[entry], nodes[count] = child[node], child[node] + 1
            successors[count], successors[entry] = successors[entry], count
            count += 1
        entry, positions[end] = 0, count
        for position in range(count):
            positions[entry], exit_links[first_exit[index] + position] = position, links[nodes[entry]]
            entry = successors[entry]
        for step_index in range(first_step, first_step + count - 1):
            step = steps[step_index]
            step.first, step.middle = positions[step.first], positions[step.middle]
            step.stop = positions[step.stop]
        first_exit[index + 1] = first_exit[index] + count


def _classify_exits(member: TreeMember, exit_links: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each exit's value, its vote, and whether it has neither and needs scalar traversal."""
    term = terms[np.maximum(~exit_links, 0)]
    is_single_term = (exit_links < 0) & (term["has_next"] == 0)
    has_value = is_single_term & _is_boosted(member)
    has_vote = (
        is_single_term & (member.link == "mean") & (term["value"] == 1) & (term["output"] < MAX_VOTE_OUTPUTS)
    )
    votes = has_vote.astype(np.uint64) << VOTE_BITS * term["output"].astype(np.uint64)
    return term["value"] * has_value, votes, ~(has_value | has_vote)


def _group_trees(
    member: TreeMember, outputs: np.ndarray, has_scalar_exit: np.ndarray, first_tree: int
) -> Sequence[tuple[int, ...]]:
    """Return GROUP_DTYPE records for one member, whose trees are numbered from `first_tree`."""
    is_forest = member.link == "mean"
    vote_outputs = min(member.values.shape[1], MAX_VOTE_OUTPUTS) * is_forest
    # Scalar exits are added after their group's other exits, and only a forest's sums allow any order.
    ends_group = (np.diff(outputs, append=-1) != 0) | (has_scalar_exit & (not is_forest))
    groups, start = [], 0
    for stop, is_end in enumerate(ends_group.tolist(), 1):
        if is_end or stop - start == MAX_GROUP_TREES:
            groups.append(
                (first_tree + start, first_tree + stop, outputs[start], vote_outputs, _is_boosted(member))
            )
            start = stop
    return groups


def _find_scalar_slots(is_scalar: np.ndarray, first_exit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slots at which a run of scalar exits starts or ends, and each tree's first index in them."""
    is_boundary = np.diff(is_scalar, prepend=False)
    is_boundary[first_exit[:-1]] = is_scalar[first_exit[:-1]]
    exits = np.flatnonzero(is_boundary)
    first_slot = np.searchsorted(exits, first_exit)
    return (exits - np.repeat(first_exit[:-1], np.diff(first_slot))).astype(np.uint8), first_slot


def _assign_edges(steps: np.ndarray, splits: np.ndarray, n_features: int) -> tuple[Any, ...]:
    """Assign each step an edge, and return the fields of `SimdPlan` from `edges` on."""
    simd_splits = splits[steps["edge"]]
    feature, missing_right = np.divmod(simd_splits["test"].astype(np.int64), 2)
    thresholds, rank = np.unique(np.append(simd_splits["threshold"], np.float32(np.inf)), return_inverse=True)
    final_keys = np.unique(feature) << 32 | rank[-1] << 1
    keys, edge = np.unique(
        np.append(feature << 32 | rank[:-1] << 1 | missing_right, final_keys), return_inverse=True
    )
    steps["edge"] = edge[: len(steps)]
    first_edge = np.searchsorted(keys >> 32, np.arange(n_features + 1))
    # A feature has a mask per distinct rank and an empty mask, and perhaps copies without missing rows.
    max_masks = 2 * (np.minimum(np.diff(first_edge), SIMD_LANES) + 2).sum()
    return thresholds[(keys & 0xFFFFFFFF) >> 1], keys & 1 == 0, first_edge, int(max_masks)
