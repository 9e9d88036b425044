"""A software prefetch intrinsic for memory-bound kernels."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def prefetch_element(_typing: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]`. The address is not dereferenced, so any index is safe."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        int32 = cgutils.int32_t
        function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        read_access, high_locality, data_cache = int32(0), int32(3), int32(1)
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        builder.call(prefetch, [address, read_access, high_locality, data_cache])

    return types.void(array, types.intp), generate_code
