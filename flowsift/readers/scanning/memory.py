"""Intrinsics that access text through cursors, which are memory addresses. They check no bounds."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from flowsift.runtime.jit import inline_kernel

PADDING_BYTES = 32  # also the size of a vector
_VECTOR_TYPE = ir.VectorType(ir.IntType(8), PADDING_BYTES)
_WORD_TYPE = ir.IntType(64)
_define_intrinsic: Any = intrinsic


def pad_text(data: bytes) -> np.ndarray:
    """Append zeros, which match no token and may be loaded, so that no loop needs a bounds check."""
    return np.frombuffer(b"".join((data, bytes(PADDING_BYTES))), np.uint8)


def _generate_load(builder: Any, cursor: Any, value_type: Any) -> Any:
    return builder.load(builder.inttoptr(cursor, value_type.as_pointer()), align=1)


@_define_intrinsic
def load_word(_typing: Any, cursor: Any) -> Any:
    """Load eight unaligned bytes, on a little-endian processor."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _generate_load(builder, arguments[0], _WORD_TYPE)

    return types.int64(types.int64), generate_code


@inline_kernel
def load_byte(cursor: int) -> int:
    return load_word(cursor) & 0xFF


@_define_intrinsic
def copy_vector(_typing: Any, source: Any, target: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.inttoptr(arguments[1], _VECTOR_TYPE.as_pointer())
        builder.store(_generate_load(builder, arguments[0], _VECTOR_TYPE), address, align=1)

    return types.void(types.int64, types.int64), generate_code


def _define_comparison(operator: str) -> Any:
    """Define `compare(cursor, byte)`, whose bit i is `cursor[i] OPERATOR byte` for signed bytes."""

    @_define_intrinsic
    def compare(_typing: Any, cursor: Any, byte: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first_lane = builder.insert_element(_VECTOR_TYPE(None), arguments[1], ir.IntType(32)(0))
            lane_indices = ir.VectorType(ir.IntType(32), PADDING_BYTES)(None)
            broadcast = builder.shuffle_vector(first_lane, first_lane, lane_indices)
            bits = builder.icmp_signed(
                operator, _generate_load(builder, arguments[0], _VECTOR_TYPE), broadcast
            )
            return builder.zext(builder.bitcast(bits, ir.IntType(PADDING_BYTES)), _WORD_TYPE)

        return types.int64(types.int64, types.uint8), generate_code

    return compare


find_equal_bytes = _define_comparison("==")
find_lesser_bytes = _define_comparison("<")  # includes every non-ASCII byte


@_define_intrinsic
def count_trailing_zeros(_typing: Any, mask: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate_code
