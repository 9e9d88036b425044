"""Conversion of records (JSON objects, dictionaries) to flow batches."""

import math
import struct
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Any

import numpy as np

from flowsift.readers.json_decoding import DecodeFailure, decode_json, is_json_array
from flowsift.readers.limits import check_record_count
from flowsift.readers.slot_index import KeyTree, SlotIndex
from flowsift.readers.unwrapping import Unwrapper
from flowsift.schema.absent_fields import reject_absent_keys
from flowsift.schema.batch import FlowBatch
from flowsift.schema.column_index import is_metadata_key
from flowsift.schema.layout import Layout
from flowsift.schema.parsing import RawColumn, cell_to_string
from flowsift.schema.validation import build_batch
lazy from flowsift.readers.scanning.json_scanner import RecordScanner, ScannedColumns

SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})
SCANNER_MIN_RECORDS = 16


class RecordReader:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._slot_index = SlotIndex(layout)
        self.unwrapper = Unwrapper(layout)
        self.is_scanning = False  # whether the latest `read_json` needed only the scanner
        self._key_tree: KeyTree = {}
        self._scanner: tuple[KeyTree, RecordScanner | None] = (self._key_tree, None)

    def read(self, records: Sequence[Any]) -> FlowBatch:
        errors, rows = {}, []
        for index, record in enumerate(records):
            row = self._slot_index.empty_row.copy()
            if isinstance(record, Mapping):
                error = self._fill_row(row, record, "", 1)
            else:
                error = record.reason if isinstance(record, DecodeFailure) else "a flow must be an object"
            if error:
                errors[index] = error
            rows.append(row)
        return self._build_batch(dict(enumerate(zip(*rows, strict=True))), len(rows), errors)

    def read_json(
        self, data: bytes, lines: bool = False, max_records: int | None = None, first_line: int | None = None
    ) -> FlowBatch:
        """Read a JSON array or JSON Lines; with `lines`, only the latter.

        With `first_line`, records from envelopes get their line numbers.
        """
        lines = lines or not is_json_array(data)
        flows = self.scan_json(data, lines, max_records)
        self.is_scanning = flows is not None
        if flows:
            return reject_absent_keys(flows)
        records = decode_json(data, lines)
        check_record_count(len(records), max_records)
        flow_records, source_indices = self.unwrapper.unwrap_records(records, max_records)
        if source_indices is None:
            self.learn_keys(records)
        flows = self.read(flow_records)
        if source_indices and first_line is not None:
            flows.lines = get_line_numbers(data, first_line, len(records), source_indices)
        return reject_absent_keys(flows)

    def scan_json(self, data: bytes, lines: bool, max_records: int | None = None) -> FlowBatch | None:
        """Read valid records that have only the keys given to `learn_keys`; otherwise return None."""
        scanner = self._get_scanner()
        if not (scanner and (columns := scanner.scan_columns(data, lines, max_records))):
            return None
        flows = self._build_scanned_batch(columns)
        # A rejected record may be an envelope, if flows have had the same key.
        return flows if not flows.errors or scanner.keys.isdisjoint(self.unwrapper.outer_keys) else None

    def learn_keys(self, records: Sequence[Any]) -> None:
        """Add the keys of `records` to those that `scan_json` accepts."""
        if len(records) >= SCANNER_MIN_RECORDS:
            key_tree = self._slot_index.collect_keys([self._key_tree, *records])
            if key_tree != self._key_tree:
                self._key_tree = key_tree

    def _get_scanner(self) -> RecordScanner | None:
        """Built on demand, so that a process that reads one input does not load Numba."""
        scanner_tree, scanner = self._scanner
        if (key_tree := self._key_tree) is not scanner_tree:
            try:
                scanner = RecordScanner(self._slot_index, key_tree)
            except ValueError:  # the next sample replaces the keys
                self._key_tree = key_tree = {}
            self._scanner = key_tree, scanner
        return scanner

    def _build_scanned_batch(self, scanned: ScannedColumns) -> FlowBatch:
        columns: dict[str, RawColumn] = {}
        errors: dict[int, str] = {}
        for slot, cells in scanned.cells_by_slot.items():
            field = self._slot_index.fields[slot]
            if slot < self._slot_index.numeric_count:
                scanned.numbers[slot] = field.parse_numbers(cells, errors)
            else:
                columns[field.name] = cells
        return build_batch(self.layout, scanned.numbers, columns, errors)

    def _fill_row(self, row: list[Any], record: Mapping[Any, Any], prefix: str, depth: int) -> str | None:
        """Store the values of `record` in their slots of `row`. Return an error message, or None."""
        error = None
        slot_index = self._slot_index
        cached_slots, empty_row = slot_index.cached_slots, slot_index.empty_row
        for key, value in record.items():
            if prefix:
                key = f"{prefix}{key}"
            value_type = type(value)
            if value_type is dict and slot_index.has_nested_fields(f"{key}.", depth):
                error = self._fill_row(row, value, f"{key}.", depth + 1) or error
                if cached_slots.get(key) is None:
                    continue
            slot = cached_slots[key] if key in cached_slots else slot_index.find_slot(str(key))
            if slot is None or value is None:
                continue
            if value_type not in SCALAR_TYPES or value_type is bool:
                is_container = isinstance(value, list | dict | tuple | set)
                if is_container or (value_type is bool and slot < slot_index.numeric_count):
                    if slot < len(self.layout.fields):
                        error = slot_index.fields[slot].describe_invalid_cell(value)
                    continue
                # Such as bytes, NumPy scalars, decimals and dates.
                value = value.total_seconds() if isinstance(value, timedelta) else cell_to_string(value)
            if row[slot] is not empty_row[slot] and row[slot] != value:
                if is_metadata_key(key):
                    continue
                replaces_metadata = any(
                    is_metadata_key(other_key) and slot_index.find_slot(other_key) == slot
                    for other_key in record
                )
                if slot < len(self.layout.fields) and not replaces_metadata:
                    error = f"{slot_index.fields[slot].name} is given twice, with different values"
            row[slot] = value
        return error

    def _build_batch(
        self, cells_by_slot: dict[int, Sequence[Any]], row_count: int, errors: dict[int, str]
    ) -> FlowBatch:
        fields, numeric_count = self._slot_index.fields, self._slot_index.numeric_count
        pack = struct.Struct(f"{row_count}d").pack

        def pack_column(slot: int) -> bytes:
            cells = cells_by_slot.pop(slot, ()) or (math.nan,) * row_count
            try:
                return pack(*cells)
            except struct.error, OverflowError:  # strings, nulls or oversized integers
                return fields[slot].parse_numbers(cells, errors).tobytes()

        numbers = np.frombuffer(b"".join(map(pack_column, range(numeric_count))))
        # In records, an absent column is indistinguishable from one that has only nulls.
        columns = {
            fields[slot].name: cells
            for slot, cells in cells_by_slot.items()
            if any(cell is not None for cell in cells)
        }
        return build_batch(self.layout, numbers.reshape(numeric_count, row_count), columns, errors)


def get_line_numbers(
    data: bytes, first_line: int, record_count: int, source_indices: Sequence[int] | np.ndarray
) -> np.ndarray | None:
    """Return the line of each of `source_indices`, or None unless `data` has one record on each line."""
    line_numbers = [number for number, line in enumerate(data.split(b"\n"), first_line) if line.strip()]
    return np.array(line_numbers)[source_indices] if len(line_numbers) == record_count else None


@lru_cache(maxsize=16)
def get_record_reader(layout: Layout) -> RecordReader:
    return RecordReader(layout)
