"""The numbers and strings of both scanners."""

import numpy as np
import pyarrow as pa

from flowsift.readers.scanning.memory import PADDING_BYTES, copy_vector, load_byte
from flowsift.runtime.jit import inline_kernel, jit_kernel

FAILED = -1
NO_SLOT = -1

# Token types, as bit flags. A LONG_NUMBER cannot be converted exactly with one multiplication or division.
NULL, INTEGER, FLOAT, LONG_NUMBER, ASCII_STRING, OTHER_STRING, BOOLEAN, CONTAINER = 0, 1, 2, 4, 8, 16, 32, 64

_MAX_NUMBER_BYTES = 40
_MAX_EXACT_INTEGER = 2**53
_POWERS_OF_TEN = np.array([float(10**power) for power in range(19)])
MINUS, _PLUS, _POINT, ZERO, _LOWER_E = b"-+.0e"


@inline_kernel
def _scan_digits(cursor: int, value: int) -> tuple[int, int]:
    digit = load_byte(cursor) ^ ZERO
    while digit <= 9:
        cursor, value = cursor + 1, value * 10 + digit
        digit = load_byte(cursor) ^ ZERO
    return cursor, value


@inline_kernel
def scan_number(cursor: int) -> tuple[int, int, float]:
    """Return the end, the type and, except for a LONG_NUMBER, the correctly rounded value."""
    is_negative = load_byte(cursor) == MINUS
    start = cursor + is_negative
    cursor, mantissa = _scan_digits(start, 0)
    if cursor == start or (cursor > start + 1 and load_byte(start) == ZERO):
        return FAILED, INTEGER, 0.0
    token_type, fraction_digits = INTEGER, 0
    if load_byte(cursor) == _POINT:
        end, mantissa = _scan_digits(cursor + 1, mantissa)
        token_type, fraction_digits, cursor = FLOAT, end - cursor - 1, end
        if not fraction_digits:
            return FAILED, FLOAT, 0.0
    if load_byte(cursor) | 0x20 == _LOWER_E:
        sign = load_byte(cursor + 1)
        exponent_start = cursor + 1 + (sign in (MINUS, _PLUS))
        token_type, cursor = LONG_NUMBER, _scan_digits(exponent_start, 0)[0]
        if cursor == exponent_start:
            return FAILED, FLOAT, 0.0
    if token_type == LONG_NUMBER or cursor - start > 18 or mantissa > _MAX_EXACT_INTEGER:
        return cursor if cursor - start <= _MAX_NUMBER_BYTES else FAILED, LONG_NUMBER, 0.0
    if token_type == INTEGER:
        return cursor, INTEGER, float(-mantissa if is_negative else mantissa)
    value = mantissa / _POWERS_OF_TEN[fraction_digits]
    return cursor, FLOAT, -value if is_negative else value


def build_string_array(text: np.ndarray, spans: np.ndarray, slot: int, scratch: np.ndarray) -> pa.Array:
    """Return the tokens of `slot` without their first and last byte. A span that ends at 0 is null.

    `spans` has shape (rows, slots, 2), and `scratch` is as long as the padded `text`.
    """
    offsets = np.empty(len(spans) + 1, np.int32)
    null_count = _gather_strings(text, spans, slot, offsets, scratch)
    validity = pa.py_buffer(np.packbits(spans[:, slot, 1] > 0, bitorder="little")) if null_count else None
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(scratch[: offsets[-1]].tobytes())]
    return pa.Array.from_buffers(pa.string(), len(spans), buffers, null_count)


@jit_kernel
def _gather_strings(
    text: np.ndarray, spans: np.ndarray, slot: int, offsets: np.ndarray, content: np.ndarray
) -> int:
    source, target = np.int64(text.ctypes.data), np.int64(content.ctypes.data)
    size = null_count = offsets[0] = 0
    for row in range(len(spans)):
        start, end = spans[row, np.uintp(slot), 0] + 1, spans[row, np.uintp(slot), 1] - 1
        copy_vector(source + start, target + size)
        for offset in range(PADDING_BYTES, end - start, PADDING_BYTES):
            copy_vector(source + start + offset, target + size + offset)
        size, null_count = size + max(end - start, 0), null_count + (end < 0)
        offsets[row + 1] = size
    return null_count
