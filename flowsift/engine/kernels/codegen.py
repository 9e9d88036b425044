"""Helpers that generate LLVM code. Its portable vectors compile to AVX-512, AVX2 or NEON."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


def define_array_code(generate_code: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt `generate_code(builder, *arguments)` to Numba. Arrays arrive with `data` and `nitems`."""

    def unpack_arguments(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, value) if hasattr(kind, "ndim") else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        return generate_code(builder, *values)

    return unpack_arguments


def load_element(builder: Any, array: Any, index: Any) -> Any:
    return builder.load(builder.gep(array.data, [index]))


class VectorArray:
    """The data of a contiguous array, indexed as vectors of `vector_type`."""

    def __init__(self, builder: Any, array: Any, vector_type: ir.VectorType) -> None:
        self._builder, self._data = builder, builder.bitcast(array.data, vector_type.as_pointer())

    def __getitem__(self, index: Any) -> Any:
        return self._builder.load(self._get_address(index), align=1)

    def __setitem__(self, index: Any, vector: Any) -> None:
        self._builder.store(vector, self._get_address(index), align=1)

    def _get_address(self, index: Any) -> Any:
        return self._builder.gep(self._data, [cgutils.intp_t(index) if isinstance(index, int) else index])


def broadcast_scalar(builder: Any, scalar: Any, lane_count: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lane_count)(None), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, lane_count)(None))


def build_branchless_select(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    selected = builder.select(condition, if_true, if_false)
    selected.set_metadata("unpredictable", builder.module.add_metadata([]))
    return selected


@intrinsic
def select_branchless(_typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A conditional expression that LLVM does not convert to an unpredictable branch."""
    return if_true(condition, if_true, if_true), define_array_code(build_branchless_select)
