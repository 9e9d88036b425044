"""Reduce the compile time and the call overhead of kernels."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from flowsift.runtime.jit import as_readonly_array

# An example of the kernels' `X`. A writable matrix may be passed in its place.
MATRIX_EXAMPLE = as_readonly_array(np.empty((0, 0), np.float32))


def disable_allocation(kernel: Any) -> Any:
    """Decorate a kernel that creates no arrays. It and its helpers then omit reference counting."""
    kernel.targetoptions["_nrt"] = False
    return kernel


def specialise_kernel(kernel: Any, *examples: Any) -> Callable[..., None]:
    """Compile or load `kernel` for the types of `examples`, and return it without Numba's type dispatch.

    Dispatch takes as long as scoring a row. Without it, nothing checks the arguments: arrays must be aligned,
    in C order and of the examples' dtypes.
    """
    return kernel.compile(tuple(map(numba.typeof, examples)))
