"""For each edge of a `SimdPlan`, the mask of a block's rows that go right.

Edges with no row's value between them share a mask, so the masks usually fit the L2 cache.
"""

import numpy as np
from numpy import uintp

from flowsift.engine.kernels.binary_search import count_edges_below
from flowsift.engine.kernels.block_buffers import BlockBuffers
from flowsift.engine.kernels.execution_plan import SimdPlan
from flowsift.engine.kernels.simd_traversal import MASK_BYTES, MASK_WORDS
from flowsift.runtime.jit import inline_kernel


@inline_kernel
def compute_edge_masks(X: np.ndarray, plan: SimdPlan, buffers: BlockBuffers) -> None:
    """Fill `buffers.masks` and `buffers.mask_indices` for up to SIMD_LANES rows."""
    x, rows, ranks, masks, first_mask = buffers.column, buffers.column_rows, buffers.ranks, buffers.masks, 0
    for feature in range(len(plan.first_edge) - 1):
        start, stop = plan.first_edge[feature], plan.first_edge[feature + 1]
        if start == stop:
            continue
        # About half of the values in flow records are 0, so 0 is searched once, after the other values.
        count = uintp(0)
        for row in range(len(X)):
            value = X[row, feature]
            x[count], rows[count] = value, row
            count += uintp(value != 0)
        x[count] = 0
        count_edges_below(plan.edges[start:stop], x[: count + uintp(1)], ranks)

        # Number the ranks that occur. An edge's mask is that of the first such rank above it.
        indices, edge_count = buffers.mask_indices[start:], stop - start
        for rank in range(edge_count + 1):
            indices[rank] = 0
        for index in range(count + uintp(1)):
            indices[ranks[index]] = 1
        has_missing, last_mask = indices[edge_count], first_mask
        for rank in range(edge_count + 1):
            last_mask += indices[rank]
            indices[rank] = last_mask

        # Set each row's bit in the mask of its rank, then accumulate from the highest rank down.
        for word in range(first_mask * MASK_WORDS, (last_mask + 1) * MASK_WORDS):
            masks[uintp(word)] = 0
        for index in range(count):
            row = rows[index]
            word, bit = row % MASK_BYTES // 8, uintp(1) << uintp(row % 8 * 8 + row // MASK_BYTES)
            masks[uintp((indices[ranks[index]] - 1) * MASK_WORDS + word)] |= bit
        for word in range(MASK_WORDS):
            total = uintp(0)
            for index in range(last_mask - first_mask):
                address = uintp((last_mask - 1 - index) * MASK_WORDS + word)
                masks[address] = total = total | masks[address]
            # The rows whose value is 0 are all the others.
            for mask in range(first_mask, indices[ranks[count]]):
                masks[uintp(mask * MASK_WORDS + word)] |= ~total

        mask_count = last_mask + 1 - first_mask
        if has_missing:
            # NaN alone has the highest rank. Copy the masks without its rows.
            for word in range(first_mask * MASK_WORDS, (last_mask + 1) * MASK_WORDS):
                missing = masks[(last_mask - 1) * MASK_WORDS + word % MASK_WORDS]
                masks[word + mask_count * MASK_WORDS] = masks[word] & ~missing
            for rank in range(edge_count):
                indices[rank] += mask_count * plan.edge_missing_left[start + rank]
        first_mask += mask_count << has_missing
