"""A scanner for delimited text without quotes, which is faster than Arrow's reader."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
from numpy import uintp

from flowsift.readers.scanning.memory import (
    PADDING_BYTES,
    count_trailing_zeros,
    find_equal_bytes,
    load_byte,
    pad_text,
)
from flowsift.readers.scanning.tokens import (
    FAILED,
    LONG_NUMBER,
    MINUS,
    NO_SLOT,
    build_string_array,
    scan_number,
)
from flowsift.runtime.jit import jit_kernel

_NEWLINE = ord("\n")


def scan_table(
    data: bytes,
    line_count: int,
    delimiter: str,
    column_count: int,
    column_indices: Mapping[str, int],
    numeric_names: Collection[str],
) -> pa.Table | None:
    """Return None unless each line has `column_count` cells, and each number is short or missing."""
    names = sorted(column_indices, key=lambda name: name not in numeric_names)
    numeric_count = sum(name in numeric_names for name in names)
    slots = np.full(column_count, NO_SLOT)
    slots[[column_indices[name] for name in names]] = range(len(names))
    text, numbers = pad_text(data), np.empty((numeric_count, line_count))
    spans = np.empty((line_count, len(names) - numeric_count, 2), np.int32)
    if _scan_lines(text, ord(delimiter), slots, numbers, spans) != line_count:
        return None
    scratch = np.empty(len(text), np.uint8)
    strings = [build_string_array(text, spans, slot, scratch) for slot in range(spans.shape[1])]
    return pa.table([*map(pa.array, numbers), *strings], names)


@jit_kernel
def _scan_lines(
    text: np.ndarray, delimiter: int, slots: np.ndarray, numbers: np.ndarray, spans: np.ndarray
) -> int:
    """Return the number of lines, or FAILED. `slots` has each column's index in `numbers`, then `spans`.

    A span includes the separator on either side, as a JSON string's includes its quotes.
    """
    base, numeric_count, last_column = np.int64(text.ctypes.data), len(numbers), len(slots) - 1
    row = column = start = 0
    for offset in range(0, len(text) - PADDING_BYTES, PADDING_BYTES):
        newlines = find_equal_bytes(base + offset, _NEWLINE)
        separators = find_equal_bytes(base + offset, delimiter) | newlines
        while separators:
            bit = count_trailing_zeros(separators)
            separators &= separators - 1
            end, is_last = offset + bit, newlines >> bit & 1
            if is_last != (column == last_column) or row == len(spans):
                return FAILED
            slot = slots[uintp(column)]
            if slot >= numeric_count:
                spans[uintp(row), uintp(slot - numeric_count), 0] = start - 1
                spans[uintp(row), uintp(slot - numeric_count), 1] = end + 1
            elif slot != NO_SLOT:
                value = np.nan
                if end - start != (load_byte(base + start) == MINUS):  # neither empty nor `-`
                    cursor, token_type, value = scan_number(base + start)
                    if cursor != base + end or token_type == LONG_NUMBER:
                        return FAILED
                numbers[uintp(slot), uintp(row)] = value
            start, column, row = end + 1, (column + 1) * (1 - is_last), row + is_last
    return row
