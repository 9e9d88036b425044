"""A scanner for the keys of sample records, and the conversion of its tokens to columns."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from flowsift.layouts import zeek
from flowsift.readers.json_decoding import DECODE_ERRORS
from flowsift.readers.scanning import json_kernel
from flowsift.readers.scanning.csv_scanner import scan_table
from flowsift.readers.scanning.memory import PADDING_BYTES, pad_text
from flowsift.readers.scanning.tokens import (
    ASCII_STRING,
    BOOLEAN,
    CONTAINER,
    FAILED,
    FLOAT,
    INTEGER,
    LONG_NUMBER,
    NO_SLOT,
    NULL,
    build_string_array,
)
from flowsift.readers.slot_index import MAX_KEY_COUNT, KeyTree, SlotIndex
from flowsift.schema.parsing import RawColumn

_MAX_TEXT_BYTES = 2**30  # offsets have 32 bits
_MIN_BYTES_PER_SLOT = 2  # of an average record; bounds the output arrays at eight times the input
_MIN_ARROW_ROWS = 128  # shorter columns are processed faster as lists
_SYNTAX_DECODER = msgspec.json.Decoder(list[msgspec.Raw])


class ScannedColumns(NamedTuple):
    numbers: np.ndarray  # (numeric slots, records); undefined for the slots in `cells_by_slot`
    cells_by_slot: dict[int, RawColumn]  # the other slots that have a value, and numeric slots with strings


class RecordScanner:
    """Decodes records with the keys of a sample. An unknown key fails, since it may be a field's alias."""

    def __init__(self, slot_index: SlotIndex, key_tree: KeyTree) -> None:
        """Raises ValueError if `key_tree` has too many keys, or two aliases of one field."""
        self._slot_index = slot_index
        self.keys = frozenset(key_tree)
        self._key_text, self._key_table = _build_key_table(slot_index, key_tree)

    def scan_columns(self, data: bytes, lines: bool, max_records: int | None = None) -> ScannedColumns | None:
        """Return None if a record has an unknown key or is invalid, or if there are over `max_records`."""
        if len(data) > _MAX_TEXT_BYTES:
            return None
        slot_count, numeric_count = len(self._slot_index.fields), self._slot_index.numeric_count
        capacity = min(len(data) // (_MIN_BYTES_PER_SLOT * slot_count) + 1, max_records or len(data))
        text = pad_text(data)
        values, spans = np.empty((capacity, slot_count)), np.empty((capacity, slot_count, 2), np.int32)
        slot_types, unvalidated = np.zeros(slot_count, np.int64), np.empty(len(text), np.uint8)
        row_count, unvalidated_size = json_kernel.scan_records(
            text, not lines, self._key_text, self._key_table, values, spans, slot_types, unvalidated
        )
        if row_count == FAILED:
            return None
        tokens = _TokenTable(text, values[:row_count], spans[:row_count], unvalidated)
        columns = ScannedColumns(tokens.values[:, :numeric_count].T.copy(), {})
        try:
            if unvalidated_size:
                _SYNTAX_DECODER.decode(_build_json_array(unvalidated, unvalidated_size))
            for slot, token_types in enumerate(slot_types.tolist()):
                is_numeric = slot < numeric_count
                if token_types <= (INTEGER | FLOAT if is_numeric else NULL):
                    continue
                if token_types & CONTAINER or (is_numeric and token_types & BOOLEAN):
                    return None
                if is_numeric and token_types <= INTEGER | FLOAT | LONG_NUMBER:
                    columns.numbers[slot] = tokens.decode_cells(slot)
                else:
                    columns.cells_by_slot[slot] = tokens.build_column(slot, token_types)
        except DECODE_ERRORS:
            return None
        return columns


def compile_scanner() -> None:
    """Compile the kernels of both scanners, or load them from the cache."""
    RecordScanner(SlotIndex(zeek.LAYOUT), {"proto": None}).scan_columns(b'{"proto": "tcp"}', lines=True)
    scan_table(b"1,tcp\n", 1, ",", 2, {"port": 0, "proto": 1}, ["port"])


class _TokenTable(NamedTuple):
    text: np.ndarray
    values: np.ndarray
    spans: np.ndarray
    scratch: np.ndarray  # as long as `text`

    def build_column(self, slot: int, token_types: int) -> RawColumn:
        is_long = len(self.spans) >= _MIN_ARROW_ROWS
        if is_long and token_types == ASCII_STRING:
            return build_string_array(self.text, self.spans, slot, self.scratch)
        if is_long and token_types == BOOLEAN:
            return pa.array(["False", "True"]).take(
                pa.array(self.values[:, slot], pa.int8(), from_pandas=True)
            )
        if is_long and token_types <= INTEGER | FLOAT:
            array = pa.array(self.values[:, slot].copy(), from_pandas=True)
            return array if token_types & FLOAT else array.cast(pa.int64())
        cells = self.decode_cells(slot)
        return (
            [str(cell) if type(cell) is bool else cell for cell in cells] if token_types & BOOLEAN else cells
        )

    def decode_cells(self, slot: int) -> list[Any]:
        content = np.empty(len(self.text) + len(b"null,") * len(self.spans), np.uint8)
        size = json_kernel.gather_tokens(self.text, self.spans, slot, content)
        return msgspec.json.decode(_build_json_array(content, size))


def _build_json_array(content: np.ndarray, size: int) -> bytes:
    """The first `size` bytes of `content` are values that are each followed by a comma."""
    return b"".join((b"[", content[: size - 1].data, b"]"))


def _build_key_table(slot_index: SlotIndex, key_tree: KeyTree) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated JSON forms of the keys, and their rows of KEY_DTYPE."""
    key_text, used_slots = bytearray(), set()
    rows = [[0, 0, NO_SLOT, -1, 0, 0]]
    pending = [(0, "", key_tree)]
    while pending:
        parent, prefix, members = pending.pop()
        first_member = len(rows)
        for key, nested_members in members.items():
            if len(rows) > MAX_KEY_COUNT:
                raise ValueError(f"the records have over {MAX_KEY_COUNT} keys")
            slot = slot_index.find_slot(prefix + key)
            if slot is None:
                if nested_members is not None:
                    pending.append((len(rows), f"{prefix}{key}.", nested_members))
            elif slot in used_slots:
                raise ValueError(f"{prefix}{key} is a second alias of {slot_index.fields[slot].name}")
            used_slots.add(slot)
            encoded_key = msgspec.json.encode(key)
            rows.append([len(key_text), len(encoded_key), NO_SLOT if slot is None else slot, parent, 0, 0])
            key_text += encoded_key
        rows[parent][-2:] = first_member, len(rows)
    key_text += bytes(PADDING_BYTES)
    return np.frombuffer(key_text, np.uint8), np.array(list(map(tuple, rows)), json_kernel.KEY_DTYPE)
