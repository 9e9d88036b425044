"""Scratch memory for scoring one block of rows at a time. Each kernel call has its own."""

from typing import NamedTuple

import numpy as np

from flowsift.engine.kernels.execution_plan import MAX_GROUP_TREES, SimdPlan
from flowsift.engine.kernels.scalar_traversal import INTERLEAVED_PATHS
from flowsift.engine.kernels.simd_traversal import MASK_BYTES, MASK_WORDS, SELECTION_SLOT, SIMD_LANES


class BlockBuffers(NamedTuple):
    # The non-zero values of one feature
    column: np.ndarray
    column_rows: np.ndarray
    ranks: np.ndarray
    # SIMD traversal
    mask_indices: np.ndarray
    masks: np.ndarray
    slots: np.ndarray
    exits: np.ndarray  # a byte for each tree of a group and each row
    totals: np.ndarray
    votes: np.ndarray
    # Scalar traversal
    test_values: np.ndarray
    links: np.ndarray
    rows: np.ndarray
    leaf_links: np.ndarray
    leaf_rows: np.ndarray

    @classmethod
    def allocate(cls, plan: SimdPlan) -> BlockBuffers:
        max_links = MAX_GROUP_TREES * SIMD_LANES + INTERLEAVED_PATHS
        return cls(
            column=np.empty(SIMD_LANES + 1, np.float32),
            column_rows=np.empty(SIMD_LANES, np.uint32),
            ranks=np.empty(SIMD_LANES + 1, np.uint32),
            mask_indices=np.empty(len(plan.edges) + 1, np.uint32),
            masks=_allocate_masks(plan.max_masks),
            slots=_allocate_masks(SELECTION_SLOT + 1),
            exits=_allocate_masks(8 * MAX_GROUP_TREES).view(np.uint8),
            totals=np.zeros(SIMD_LANES, np.float32),
            votes=np.empty(SIMD_LANES, np.uint64),
            test_values=np.empty((SIMD_LANES, 2 * (len(plan.first_edge) - 1)), np.float32),
            links=np.empty(max_links, np.int32),
            rows=np.empty(max_links, np.uint32),
            leaf_links=np.empty(max_links, np.int32),
            leaf_rows=np.empty(max_links, np.uint32),
        )


def _allocate_masks(count: int) -> np.ndarray:
    """Align the masks, so that none spans two cache lines."""
    words = np.empty((count + 1) * MASK_WORDS, np.uint64)
    return words[-words.ctypes.data % MASK_BYTES // 8 :]
