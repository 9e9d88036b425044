"""Kernels that sum the leaf values of an execution plan.

Both add boosted leaves in tree order, and a forest's sums are exact, so their results are bit-identical.
Indices are cast to unsigned to remove Numba's negative-index check.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uintp

from flowsift.engine.kernels.block_buffers import BlockBuffers
from flowsift.engine.kernels.compilation import disable_allocation
from flowsift.engine.kernels.edge_masks import compute_edge_masks
from flowsift.engine.kernels.execution_plan import MAX_GROUP_TREES, VOTE_BITS, ScalarPlan, SimdPlan
from flowsift.engine.kernels.prefetch import prefetch_element
from flowsift.engine.kernels.scalar_traversal import INTERLEAVED_PATHS, advance_links, fill_test_values
from flowsift.engine.kernels.simd_traversal import (
    MASK_BYTES,
    MASK_WORDS,
    SELECTION_SLOT,
    SIMD_LANES,
    add_exit_values,
    traverse_tree_simd,
)
from flowsift.runtime.jit import inline_kernel, jit_kernel


@jit_kernel
def add_tree_scores_by_row(X: np.ndarray, plan: ScalarPlan, scores: np.ndarray) -> None:
    """Score a small batch row by row, by scalar traversal."""
    groups, roots, nodes, terms = plan
    links = np.empty(len(roots) + INTERLEAVED_PATHS, np.int32)
    test_values = np.empty((1, 2 * X.shape[1]), np.float32)
    for row in range(len(X)):
        for tree in range(len(links)):
            links[tree] = roots[tree] if tree < len(roots) else -1
        fill_test_values(X, row, row + 1, test_values)
        advance_links(nodes, len(terms), test_values, None, links, len(roots))
        for index in range(len(groups)):
            group = groups[index]
            if group.boosted:
                total = np.float32(scores[group.output, row])
                for tree in range(group.first_tree, group.stop_tree):
                    total += terms[uintp(~links[uintp(tree)])].value
                scores[group.output, row] = total
                continue
            for tree in range(group.first_tree, group.stop_tree):
                term = uintp(~links[uintp(tree)])
                while True:
                    scores[group.output + terms[term].output, row] += terms[term].value
                    if not terms[term].has_next:
                        break
                    term += uintp(1)


@disable_allocation
@jit_kernel
def add_tree_scores_by_block(
    X: np.ndarray, plan: ScalarPlan, simd: SimdPlan, buffers: BlockBuffers, scores: np.ndarray
) -> None:
    """Score a large batch in blocks: SIMD traversal of each tree's top, then scalar traversal of the rest."""
    for start in range(0, len(X), SIMD_LANES):
        stop = min(start + SIMD_LANES, len(X))
        compute_edge_masks(X[start:stop], simd, buffers)
        fill_test_values(X, start, stop, buffers.test_values)
        for index in range(len(plan.groups)):
            group = plan.groups[index]
            link_count = _traverse_group_simd(group, plan, simd, buffers, stop - start)
            _traverse_to_leaves(plan, buffers, link_count)
            first_exits = simd.first_exit[group.first_tree : group.stop_tree]
            if group.boosted:
                totals, output_scores = buffers.totals[: stop - start], scores[group.output, start:]
                for row in range(len(totals)):
                    totals[row] = output_scores[row]
                add_exit_values(first_exits, simd.exit_values, buffers.exits, totals)
                for leaf in range(link_count):
                    totals[buffers.leaf_rows[leaf]] += plan.terms[uintp(~buffers.leaf_links[leaf])].value
                for row in range(len(totals)):
                    output_scores[row] = totals[row]
                continue
            votes = buffers.votes[: stop - start]
            for row in range(len(votes)):
                votes[row] = 0
            add_exit_values(first_exits, simd.exit_votes, buffers.exits, votes)
            for output in range(group.vote_outputs):
                output_scores, shift = scores[group.output + output, start:], uintp(VOTE_BITS * output)
                for row in range(len(votes)):
                    output_scores[row] += np.int32(votes[row] >> shift & uintp(MAX_GROUP_TREES))
            _add_leaf_terms(plan.terms, buffers, link_count, scores[group.output :], start)


@inline_kernel
def _traverse_group_simd(
    group: Any, plan: ScalarPlan, simd: SimdPlan, buffers: BlockBuffers, row_count: int
) -> int:
    """Fill `buffers.exits`. List the scalar exits in `buffers.links` and `rows`, and return their count."""
    link_count = 0
    for tree in range(group.first_tree, group.stop_tree):
        first_exit, stop_exit = simd.first_exit[tree], simd.first_exit[tree + 1]
        if not group.boosted:
            for exit_index in range(first_exit, stop_exit, 8):
                prefetch_element(simd.exit_votes, exit_index)
                prefetch_element(simd.exit_links, exit_index)
        steps = simd.steps[first_exit - tree : stop_exit - tree - 1]
        scalar_slots = simd.scalar_slots[simd.first_scalar_slot[tree] : simd.first_scalar_slot[tree + 1]]
        exits = buffers.exits[(tree - group.first_tree) * SIMD_LANES :]
        traverse_tree_simd(steps, buffers.mask_indices, buffers.masks, scalar_slots, buffers.slots, exits)
        for word in range(MASK_WORDS):
            bits = buffers.slots[SELECTION_SLOT * MASK_WORDS + word]
            while bits:
                bit: Any = np.int64(trailing_zeros(bits))
                bits &= bits - uintp(1)
                row = (bit & 7) * MASK_BYTES + word * 8 + (bit >> 3)
                link = simd.exit_links[uintp(first_exit + exits[uintp(row)])]
                prefetch_element(plan.nodes, len(plan.terms) + link)
                buffers.links[uintp(link_count)], buffers.rows[uintp(link_count)] = link, row
                link_count += row < row_count
    return link_count


@inline_kernel
def _traverse_to_leaves(plan: ScalarPlan, buffers: BlockBuffers, link_count: int) -> None:
    """Move `buffers.links` and `rows` to `leaf_links` and `leaf_rows`, in any order, as they reach leaves.

    Deep nodes are seldom cached, so each pass advances all links by one level and prefetches their nodes.
    """
    links, rows, leaf_count = buffers.links, buffers.rows, 0
    while link_count:
        for padding in range(INTERLEAVED_PATHS):
            links[uintp(link_count + padding)], rows[uintp(link_count + padding)] = -1, 0
        advance_links(plan.nodes, len(plan.terms), buffers.test_values, rows, links, link_count)
        active_count, link_count = link_count, 0
        for index in range(active_count):
            link, row = links[index], rows[index]
            prefetch_element(plan.nodes, len(plan.terms) + link)
            links[uintp(link_count)] = buffers.leaf_links[uintp(leaf_count)] = link
            rows[uintp(link_count)] = buffers.leaf_rows[uintp(leaf_count)] = row
            link_count += link >= 0
            leaf_count += link < 0


@inline_kernel
def _add_leaf_terms(
    terms: np.ndarray, buffers: BlockBuffers, leaf_count: int, scores: np.ndarray, start: int
) -> None:
    """Add one term of each of `buffers.leaf_links` per pass, without branches."""
    links, rows = buffers.leaf_links, buffers.leaf_rows
    while leaf_count:
        active_count, leaf_count = leaf_count, 0
        for index in range(active_count):
            link, row = links[index], rows[index]
            term = terms[uintp(~link)]
            scores[term.output, uintp(start + row)] += term.value
            links[uintp(leaf_count)], rows[uintp(leaf_count)] = link - 1, row
            leaf_count += term.has_next
