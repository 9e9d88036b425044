"""The kernels of the JSON scanner. They reject any input that they cannot prove to be valid JSON."""

import numpy as np

from flowsift.readers.scanning.memory import (
    PADDING_BYTES,
    count_trailing_zeros,
    find_equal_bytes,
    find_lesser_bytes,
    load_byte,
    load_word,
)
from flowsift.readers.scanning.tokens import (
    ASCII_STRING,
    BOOLEAN,
    CONTAINER,
    FAILED,
    NO_SLOT,
    NULL,
    OTHER_STRING,
    ZERO,
    scan_number,
)
from flowsift.runtime.jit import inline_kernel, jit_kernel

# One row for each known key. Row 0 is the record, and the members of an object are consecutive rows.
KEY_DTYPE = np.dtype(
    [(name, np.int64) for name in ("offset", "length", "slot", "parent", "first_member", "member_end")]
)

_MAX_CONTAINER_DEPTH = 64
_WHITESPACE_BITS = sum(1 << byte for byte in b" \t\r\n")
_QUOTE, _BACKSLASH, _COMMA, _COLON = b'"\\,:'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_NULL_WORD, _TRUE_WORD, _FALSE_WORD = (
    int.from_bytes(word, "little") for word in (b"null", b"true", b"false")
)


@inline_kernel
def _skip_whitespace(cursor: int) -> int:
    byte = load_byte(cursor)
    while byte <= 32 and _WHITESPACE_BITS >> byte & 1:
        cursor += 1
        byte = load_byte(cursor)
    return cursor


@inline_kernel
def _starts_with(cursor: int, prefix: int, length: int) -> bool:
    while length > 8:
        if load_word(cursor) != load_word(prefix):
            return False
        cursor, prefix, length = cursor + 8, prefix + 8, length - 8
    return (load_word(cursor) ^ load_word(prefix)) << (64 - 8 * length) == 0


@inline_kernel
def _scan_string(cursor: int) -> tuple[int, int]:
    """Return the end and the type. The escapes and the encoding of an OTHER_STRING are not validated."""
    token_type = ASCII_STRING
    cursor += 1
    while True:
        special_bytes = find_equal_bytes(cursor, _QUOTE) | find_equal_bytes(cursor, _BACKSLASH)
        special_bytes |= find_lesser_bytes(cursor, 32)
        cursor += count_trailing_zeros(special_bytes | 1 << PADDING_BYTES)
        if special_bytes:
            byte = load_byte(cursor)
            if byte == _QUOTE or byte < 32:
                return cursor + 1 if byte == _QUOTE else FAILED, token_type
            # An escape must not skip the first zero of the padding.
            token_type, cursor = (
                OTHER_STRING,
                cursor + 1 + (byte == _BACKSLASH and load_byte(cursor + 1) != 0),
            )


@inline_kernel
def _skip_container(cursor: int) -> int:
    """Return the end of an array or an object, whose content is not validated."""
    depth = 0
    while cursor != FAILED and load_byte(cursor) and depth <= _MAX_CONTAINER_DEPTH:
        byte = load_byte(cursor)
        cursor = _scan_string(cursor)[0] if byte == _QUOTE else cursor + 1
        depth += (byte | 0x20 == _OPEN_OBJECT) - (byte | 0x20 == _CLOSE_OBJECT)
        if not depth:
            return cursor
    return FAILED


@inline_kernel
def _scan_value(cursor: int) -> tuple[int, int, float]:
    word = load_word(cursor)
    if word & 0xFF == _QUOTE:
        end, token_type = _scan_string(cursor)
        return end, token_type, np.nan
    if word & 0xFF <= ZERO + 9:
        return scan_number(cursor)
    if word & 0xFFFFFFFF == _NULL_WORD:
        return cursor + 4, NULL, np.nan
    if word & 0xFFFFFFFF == _TRUE_WORD:
        return cursor + 4, BOOLEAN, 1.0
    if word & 0xFFFFFFFFFF == _FALSE_WORD:
        return cursor + 5, BOOLEAN, 0.0
    return _skip_container(cursor) if word & 0xFF | 0x20 == _OPEN_OBJECT else FAILED, CONTAINER, np.nan


@jit_kernel
def scan_records(
    text: np.ndarray,
    is_array: bool,
    key_text: np.ndarray,
    keys: np.ndarray,
    numbers: np.ndarray,
    spans: np.ndarray,
    slot_types: np.ndarray,
    unvalidated: np.ndarray,
) -> tuple[int, int]:
    """Return the number of records, or FAILED, and the number of bytes written to `unvalidated`.

    For each (record, slot), `numbers` gets the value and `spans` the token's offsets, or zeros for a null.
    `slot_types` gets the union of each slot's token types. `unvalidated` gets the values without a slot that
    the caller must validate, each followed by a comma.
    """
    base, key_base = np.int64(text.ctypes.data), np.int64(key_text.ctypes.data)
    # A writer keeps its key order, so the key that last followed a key is tried first.
    successors, first_members = np.zeros(len(keys), np.int64), np.zeros(len(keys), np.int64)
    last_rows = np.full(len(keys), -1)
    row = unvalidated_size = 0
    cursor = _skip_whitespace(base)
    if is_array:
        if load_byte(cursor) != _OPEN_ARRAY:
            return FAILED, 0
        cursor = _skip_whitespace(cursor + 1)
    while True:
        if load_byte(cursor) != _OPEN_OBJECT or row == len(numbers):
            return FAILED, 0
        for slot in range(len(slot_types)):
            numbers[row, slot], spans[row, slot, 0], spans[row, slot, 1] = np.nan, 0, 0
        parent = previous = 0  # `previous` is 0 before an object's first member
        cursor += 1
        while parent >= 0:
            cursor = _skip_whitespace(cursor)
            if load_byte(cursor) == _CLOSE_OBJECT:
                cursor, previous, parent = cursor + 1, parent, keys[parent].parent
                continue
            if previous:
                if load_byte(cursor) != _COMMA:
                    return FAILED, 0
                cursor = _skip_whitespace(cursor + 1)
            key = successors[previous] if previous else first_members[parent]
            if not key or not _starts_with(cursor, key_base + keys[key].offset, keys[key].length):
                key, member_end = keys[parent].first_member, keys[parent].member_end
                while key < member_end and not _starts_with(
                    cursor, key_base + keys[key].offset, keys[key].length
                ):
                    key += 1
                if key == member_end:
                    return FAILED, 0
                if previous:
                    successors[previous] = key
                else:
                    first_members[parent] = key
            cursor = _skip_whitespace(cursor + keys[key].length)
            if load_byte(cursor) != _COLON or last_rows[key] == row:
                return FAILED, 0
            last_rows[key], previous, start = row, key, _skip_whitespace(cursor + 1)
            if keys[key].member_end and load_byte(start) == _OPEN_OBJECT:
                cursor, previous, parent = start + 1, 0, key
                continue
            cursor, token_type, value = _scan_value(start)
            if cursor == FAILED:
                return FAILED, 0
            slot = keys[key].slot
            if slot != NO_SLOT:
                if token_type:
                    slot_types[slot] |= token_type
                    numbers[row, slot], spans[row, slot, 0], spans[row, slot, 1] = (
                        value,
                        start - base,
                        cursor - base,
                    )
            elif token_type & (OTHER_STRING | CONTAINER):
                for address in range(start, cursor):
                    unvalidated[unvalidated_size + address - start] = load_byte(address)
                unvalidated_size += cursor - start + 1
                unvalidated[unvalidated_size - 1] = _COMMA
        row, cursor = row + 1, _skip_whitespace(cursor)
        if is_array and load_byte(cursor) == _COMMA:
            cursor = _skip_whitespace(cursor + 1)
        elif is_array or load_byte(cursor) != _OPEN_OBJECT:
            break
    if is_array:
        cursor = _skip_whitespace(cursor + 1) if load_byte(cursor) == _CLOSE_ARRAY else FAILED
    return row if cursor == base + len(text) - PADDING_BYTES else FAILED, unvalidated_size


@jit_kernel
def gather_tokens(text: np.ndarray, spans: np.ndarray, slot: int, content: np.ndarray) -> int:
    """Copy the tokens of `slot` to `content`, each followed by a comma. Return the number of bytes."""
    size = 0
    for row in range(len(spans)):
        start, end = spans[row, slot, 0], spans[row, slot, 1]
        for index in range(start, end):
            content[np.uint64(size)] = text[np.uint64(index)]
            size += 1
        for index in range(0 if end else 4):
            content[size] = _NULL_WORD >> 8 * index
            size += 1
        content[size] = _COMMA
        size += 1
    return size
