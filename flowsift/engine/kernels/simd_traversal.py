"""SIMD traversal of the top of one tree, with one bit per row.

The nodes at which the traversal ends are the tree's exits, numbered from left to right. Slot i holds the mask
of the rows whose exit is i or later. A split whose subtree has the exits `first` to `stop - 1`, and whose
right child starts at `middle`, is therefore one step:

    slots[middle] = slots[stop] | (slots[first] & mask of the rows that the split's test sends right)

Bit b of a mask's byte j belongs to row b * MASK_BYTES + j, the order that a bitwise transposition needs.
"""

from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from flowsift.engine.kernels.codegen import VectorArray, broadcast_scalar, define_array_code, load_element

SIMD_LANES = 256
MASK_BYTES, MASK_WORDS = SIMD_LANES // 8, SIMD_LANES // 64
MAX_STEPS = 254  # so that `stop` fits one byte
SELECTION_SLOT = MAX_STEPS + 8  # follows the zero slots that pad the exits to a multiple of 8
STEP_DTYPE = np.dtype(
    [("edge", np.uint32), ("first", np.uint8), ("middle", np.uint8), ("stop", np.uint8)], align=True
)

_WORD = ir.IntType(64)
_MASK = ir.VectorType(_WORD, MASK_WORDS)


@intrinsic
def traverse_tree_simd(
    _typing: Any, steps: Any, mask_indices: Any, masks: Any, selected_slots: Any, slots: Any, exits: Any
) -> Any:
    """Run `steps`, whose tests are `masks[mask_indices[edge]]`, and write each row's exit to `exits`.

    `slots[SELECTION_SLOT]` receives the XOR of the `selected_slots`.
    """

    @define_array_code
    def generate_code(
        builder: Any, steps: Any, mask_indices: Any, masks: Any, selected_slots: Any, slots: Any, exits: Any
    ) -> None:
        masks, slots, exits = (VectorArray(builder, array, _MASK) for array in (masks, slots, exits))
        slots[0] = _MASK([-1] * MASK_WORDS)
        for offset in range(1, 8):
            slots[builder.add(steps.nitems, _WORD(offset))] = _MASK(None)
        with cgutils.for_range(builder, steps.nitems) as loop:
            step = builder.load(
                builder.gep(builder.bitcast(steps.data, _WORD.as_pointer()), [loop.index]), align=4
            )
            edge, first, middle, stop = (
                _extract_field(builder, step, name) for name in ("edge", "first", "middle", "stop")
            )
            goes_right = masks[builder.zext(load_element(builder, mask_indices, edge), _WORD)]
            slots[middle] = builder.or_(slots[stop], builder.and_(slots[first], goes_right))
        for index, row_bytes in enumerate(
            _transpose_bits(builder, _encode_exits(builder, slots, steps.nitems))
        ):
            exits[index] = row_bytes
        selection = cgutils.alloca_once_value(builder, _MASK(None))
        with cgutils.for_range(builder, selected_slots.nitems) as loop:
            slot = builder.zext(load_element(builder, selected_slots, loop.index), _WORD)
            builder.store(builder.xor(builder.load(selection), slots[slot]), selection)
        slots[SELECTION_SLOT] = builder.load(selection)

    return types.void(steps, mask_indices, masks, selected_slots, slots, exits), generate_code


def _encode_exits(builder: Any, slots: VectorArray, last_exit: Any) -> list[Any]:
    """Return the 8 bit planes of the rows' exits. Plane b is the XOR of the slots at multiples of 2 ** b."""
    totals = [
        cgutils.alloca_once_value(builder, _MASK([-1] * MASK_WORDS)) for _ in range(8)
    ]  # cancels slot 0

    def accumulate_plane(bit: int, masks: list[Any]) -> None:
        builder.store(reduce(builder.xor, masks, builder.load(totals[bit])), totals[bit])

    stop = builder.add(last_exit, _WORD(1))
    with cgutils.for_range_slice(builder, _WORD(0), stop, _WORD(8)) as (start, _):
        masks = [slots[builder.add(start, _WORD(offset))] for offset in range(8)]
        for bit in range(4):
            accumulate_plane(bit, masks[:: 1 << bit])
    with cgutils.for_range_slice(builder, _WORD(0), stop, _WORD(16)) as (start, _):
        for bit in range(4, 8):
            is_multiple = builder.icmp_unsigned("==", builder.and_(start, _WORD((1 << bit) - 1)), _WORD(0))
            selection = broadcast_scalar(builder, builder.sext(is_multiple, _WORD), MASK_WORDS)
            accumulate_plane(bit, [builder.and_(slots[start], selection)])
    return [builder.load(total) for total in totals]


def _transpose_bits(builder: Any, planes: list[Any]) -> list[Any]:
    """Swap bit b of each byte of `planes[p]` with bit p of the same byte of `planes[b]`."""
    for distance, byte_mask in ((4, 0x0F), (2, 0x33), (1, 0x55)):
        shift, mask = _MASK([distance] * MASK_WORDS), _MASK([byte_mask * 0x0101010101010101] * MASK_WORDS)
        for low in (index for index in range(8) if not index & distance):
            high = low + distance
            difference = builder.and_(builder.xor(builder.lshr(planes[low], shift), planes[high]), mask)
            planes[high] = builder.xor(planes[high], difference)
            planes[low] = builder.xor(planes[low], builder.shl(difference, shift))
    return planes


def _extract_field(builder: Any, step: Any, name: str) -> Any:
    """Extract a field from a whole little-endian step. The loop is bound by its number of loads."""
    dtype, offset = STEP_DTYPE.fields[name][:2]  # type: ignore[index]
    return builder.and_(builder.lshr(step, _WORD(8 * offset)), _WORD(256**dtype.itemsize - 1))


@intrinsic
def add_exit_values(_typing: Any, first_exits: Any, exit_values: Any, exits: Any, totals: Any) -> Any:
    """For each tree in order, add `exit_values[first_exits[tree] + exits[tree, row]]` to `totals[row]`.

    The totals of 8 rows stay in registers across the trees, and one load reads their exits.
    """

    @define_array_code
    def generate_code(builder: Any, first_exits: Any, exit_values: Any, exits: Any, totals: Any) -> None:
        add_values = builder.fadd if totals.data.type.pointee == ir.FloatType() else builder.add
        exit_words = builder.bitcast(exits.data, _WORD.as_pointer())
        with cgutils.for_range_slice(builder, _WORD(0), totals.nitems, _WORD(8)) as (row, word_index):
            addresses = [builder.gep(totals.data, [builder.add(row, _WORD(lane))]) for lane in range(8)]
            sums = [cgutils.alloca_once_value(builder, builder.load(address)) for address in addresses]
            with cgutils.for_range(builder, first_exits.nitems) as tree:
                values = builder.gep(exit_values.data, [load_element(builder, first_exits, tree.index)])
                offset = builder.add(builder.mul(tree.index, _WORD(SIMD_LANES // 8)), word_index)
                word = builder.load(builder.gep(exit_words, [offset]))
                for lane, total in enumerate(sums):
                    exit_index = builder.and_(builder.lshr(word, _WORD(8 * lane)), _WORD(255))
                    value = builder.load(builder.gep(values, [exit_index]))
                    builder.store(add_values(builder.load(total), value), total)
            for total, address in zip(sums, addresses, strict=True):
                builder.store(builder.load(total), address)

    return types.void(first_exits, exit_values, exits, totals), generate_code
