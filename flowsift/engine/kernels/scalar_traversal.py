"""Scalar traversal of several paths at once."""

import math
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from flowsift.engine.kernels.codegen import build_branchless_select, define_array_code, load_element
from flowsift.runtime.jit import inline_kernel

# Paths that advance together, in registers and without branches, so that their cache misses overlap.
INTERLEAVED_PATHS = 8
# A link is an index into the splits, or else ~index into the terms. `test` is 2 * feature + missing_right.
# The nodes array starts with one node per term, in reverse order, that links to itself; the splits follow.
NODE_DTYPE = np.dtype([("threshold", np.float32), ("test", np.uint32), ("link", np.int32, 2)], align=True)

_INDEX = cgutils.intp_t
_NODE = ir.LiteralStructType([ir.FloatType(), *[cgutils.int32_t] * 3])


@inline_kernel
def fill_test_values(X: np.ndarray, start: int, stop: int, values: np.ndarray) -> None:
    """Write each row's value for each `test`. NaN goes right, so -inf replaces it where it must go left."""
    for row in range(stop - start):
        for feature in range(X.shape[1]):
            x = X[np.uintp(start + row), feature]
            values[row, 2 * feature] = -np.inf if math.isnan(x) else x
            values[row, 2 * feature + 1] = x


@intrinsic
def advance_links(
    _typing: Any, nodes: Any, term_count: Any, values: Any, rows: Any, links: Any, link_count: Any
) -> Any:
    """Advance each of the first `link_count` links by one level, for its row `values[rows[i]]`.

    If `rows` is None, advance them all the way to their leaves, for `values[0]`.
    `links` and `rows` must hold valid entries up to the next multiple of INTERLEAVED_PATHS.
    """
    has_rows = rows != types.none

    @define_array_code
    def generate_code(
        builder: Any, nodes: Any, term_count: Any, values: Any, rows: Any, links: Any, link_count: Any
    ) -> None:
        splits = builder.gep(builder.bitcast(nodes.data, _NODE.as_pointer()), [term_count])

        def get_row_values(path: Any) -> Any:
            row = builder.zext(load_element(builder, rows, path), _INDEX) if has_rows else _INDEX(0)
            return builder.gep(values.data, [builder.mul(row, builder.extract_value(values.shape, 1))])

        def advance_link(state: Any, row_values: Any) -> Any:
            link = builder.load(state)
            threshold, test, *children = (
                builder.load(builder.gep(splits, [link, cgutils.int32_t(field)])) for field in range(4)
            )
            x = builder.load(builder.gep(row_values, [builder.zext(test, _INDEX)]))
            goes_left = builder.fcmp_ordered("<=", x, threshold)
            link = build_branchless_select(
                builder, goes_left, *(builder.sext(child, _INDEX) for child in children)
            )
            builder.store(link, state)
            return link

        with cgutils.for_range_slice(builder, _INDEX(0), link_count, _INDEX(INTERLEAVED_PATHS)) as (start, _):
            paths = [builder.add(start, _INDEX(offset)) for offset in range(INTERLEAVED_PATHS)]
            row_values = list(map(get_row_values, paths))
            states = [
                cgutils.alloca_once_value(builder, builder.sext(load_element(builder, links, path), _INDEX))
                for path in paths
            ]
            with cgutils.for_range(builder, _INDEX(1) if has_rows else nodes.nitems) as loop:
                common_bits = reduce(builder.and_, map(advance_link, states, row_values, strict=True))
                if not has_rows:
                    with builder.if_then(builder.icmp_signed("<", common_bits, _INDEX(0))):
                        loop.do_break()
            for path, state in zip(paths, states, strict=True):
                builder.store(
                    builder.trunc(builder.load(state), cgutils.int32_t), builder.gep(links.data, [path])
                )

    return types.void(nodes, types.intp, values, rows, links, types.intp), generate_code
