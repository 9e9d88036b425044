"""Parsing of one block of delimited text into a flow batch."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.csv

from flowsift.errors import FlowsiftError, UnsupportedInputError
from flowsift.readers.arrow import check_table_matches_layout, match_columns, read_table
from flowsift.readers.blocks import SAMPLE_ROW_COUNT, TextBlock, get_sample_slice
from flowsift.readers.csv_dialect import (
    CsvDialect,
)
from flowsift.readers.csv_records import TOTALS_ROW, scan_records
from flowsift.readers.json_decoding import DecodeFailure
from flowsift.readers.records import get_record_reader
from flowsift.readers.table_records import list_table_columns, needs_record_reader, read_table_rows
from flowsift.schema.batch import FlowBatch
from flowsift.schema.events import skip_other_events
from flowsift.schema.layout import Layout
from flowsift.schema.parsing import MISSING_VALUES, parse_number, parse_text
lazy from flowsift.readers.scanning.csv_scanner import scan_table

# Importing Numba takes as long as Arrow needs for tens of blocks, so a small job does not use the scanner.
BLOCKS_BEFORE_SCANNER = 8
MIN_SCANNER_CHARACTERS = 1 << 20

_large_block_counter = count()


@dataclass(frozen=True)
class CsvBlock(TextBlock):
    """Complete lines of one dialect."""

    dialect: CsvDialect
    zeek_path: str = ""  # the #path above these lines
    flow_columns: tuple[str, ...] = ()  # of a later section, if the file starts with another Zeek log

    def list_columns(self) -> Sequence[str]:
        return self.flow_columns or list_table_columns(self.dialect.names, self._sample_rows)

    def list_model_columns(self, layout: Layout) -> Sequence[str]:
        return list_table_columns(self.dialect.names, self._sample_rows, layout)

    def _sample_rows(self) -> list[Any]:
        return [
            self._parse_row(record, error)
            for _, record, error in islice(self.scan_records(), SAMPLE_ROW_COUNT)
        ]

    def _parse_row(self, record: str, error: str | None) -> Any:
        """Return the cells that have a value by column name, with numbers in JSON's notation."""
        if error:
            return DecodeFailure(error)
        cells = zip(self.dialect.names, self.dialect.split(record), strict=False)
        return {name: self._normalize_number(cell) for name, cell in cells if cell not in MISSING_VALUES}

    def _normalize_number(self, cell: str) -> str:
        if self.dialect.decimal and "," in cell and cell[0].isdigit():
            with suppress(ValueError):
                return parse_text(parse_number(cell, self.dialect.decimal))
        return cell

    def sample_columns(self) -> dict[str, list[str]]:
        records = (record for _, record, _ in self.scan_records())
        rows = [row for row in map(self.dialect.split, records) if len(row) == len(self.dialect.names)]
        rows = rows[get_sample_slice(len(rows))]
        return {name: [row[index] for row in rows] for index, name in enumerate(self.dialect.names)}

    def read(self, layout: Layout) -> FlowBatch:
        if self.is_other_log(layout):
            return self._read_skipped(layout)
        if needs_record_reader(layout, self.dialect.names):
            records = list(self.scan_records())
            rows = [self._parse_row(record, error) for _, record, error in records]
            return read_table_rows(layout, rows, [line for line, _, _ in records])
        column_indices = match_columns(layout, self.dialect.names)
        flows = self._read_valid_lines(layout, column_indices) or self._read_line_by_line(
            layout, column_indices
        )
        if self.zeek_path in layout.rules.snapshot_events + layout.rules.aggregate_events:
            skip_other_events(flows, self.zeek_path)
        return flows

    def continue_with(self, text: str) -> Self | None:
        has_header = "#" in text and ("#fields" in text or "#path" in text)
        has_open_quote = '"' in text and text.count('"') % 2
        return None if has_header or has_open_quote else super().continue_with(text)

    def get_decimal_separator(self) -> str:
        return self.dialect.decimal

    def get_sensor_text(self) -> str | None:
        return self.text if self.dialect.delimiter == "\t" else None

    def is_other_log(self, layout: Layout) -> bool:
        """Whether this is a section of a Zeek log, such as dns, that `layout` does not describe."""
        if self.zeek_path not in ("", "conn"):
            try:
                check_table_matches_layout(layout, self.dialect.names)
            except UnsupportedInputError:
                return True
        return False

    def _read_skipped(self, layout: Layout) -> FlowBatch:
        lines = [line for line, _, _ in self.scan_records()]
        flows = get_record_reader(layout).read([None] * len(lines))
        flows.lines = np.array(lines)
        self.mark_rows_skipped(flows, range(len(lines)))
        return flows

    def mark_rows_skipped(self, flows: FlowBatch, rows: range) -> None:
        flows.skipped.update(dict.fromkeys(rows, f"#path is {self.zeek_path[:40]}, not conn"))
        for row in rows:
            flows.errors.pop(row, None)

    def _read_valid_lines(self, layout: Layout, column_indices: dict[str, int]) -> FlowBatch | None:
        """The fast path. Return None unless every line is a record with parsable numbers."""
        text, line_count = self.text, self.line_count
        if text.startswith("#close\t", last_line_start := text.rfind("\n", 0, -1) + 1):
            text, line_count = text[:last_line_start], line_count - 1
        if "\ufeff" in text:  # a concatenated file's byte order mark, which the line-by-line scan removes
            return None
        if not layout.numeric_fields or TOTALS_ROW.match(text, text.rfind("\n", 0, -1) + 1):
            return None
        try:
            table = self._scan_table(text, line_count, layout, column_indices) or self._parse_table(
                text, layout, column_indices, typed=True
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != line_count:
            return None
        flows = read_table(table, layout, self.dialect.decimal)
        flows.lines = np.arange(len(table)) + self.first_line
        return flows if not flows.errors or self._are_plain_records(flows.errors) else None

    def _are_plain_records(self, rows: Collection[int]) -> bool:
        """Whether the line-by-line scan keeps the lines at `rows` unchanged: no comments, for example."""
        lines = [line if row in rows else "" for row, line in enumerate(self.text.split("\n"))]
        expected = [(self.first_line + row, lines[row], None) for row in sorted(rows)]
        return list(scan_records("\n".join(lines), self.dialect, self.first_line)) == expected

    def _scan_table(
        self, text: str, line_count: int, layout: Layout, column_indices: dict[str, int]
    ) -> pa.Table | None:
        dialect = self.dialect
        if len(text) < MIN_SCANNER_CHARACTERS or next(_large_block_counter) < BLOCKS_BEFORE_SCANNER:
            return None
        if dialect.decimal == "," or (dialect.quote and dialect.quote in text):
            return None
        return scan_table(
            self._encode_text(text),
            line_count,
            dialect.delimiter,
            len(dialect.names),
            column_indices,
            layout.numeric_names,
        )

    def _encode_text(self, text: str) -> bytes:
        return (text.replace(self.dialect.gap, self.dialect.delimiter) if self.dialect.gap else text).encode()

    def _read_line_by_line(self, layout: Layout, column_indices: dict[str, int]) -> FlowBatch:
        lines, records, errors = [], [], {}
        empty_record = self.dialect.delimiter * (len(self.dialect.names) - 1)
        for row, (line, record, error) in enumerate(self.scan_records()):
            lines.append(line)
            records.append(empty_record if error else record)
            if error:
                errors[row] = error
        text = "\n".join([*records, ""])
        try:
            table = self._parse_table(text, layout, column_indices, typed=True)
        except pa.ArrowInvalid:
            table = self._parse_table(text, layout, column_indices, typed=False)
        flows = read_table(table, layout, self.dialect.decimal, errors)
        flows.lines = np.array(lines)
        return flows

    def _parse_table(
        self, text: str, layout: Layout, column_indices: dict[str, int], typed: bool
    ) -> pa.Table:
        dialect = self.dialect
        if not text:
            return pa.table({name: pa.nulls(0) for name in column_indices})
        data = self._encode_text(text)
        numeric_names = layout.numeric_names if typed else ()
        column_types = {
            str(index): pa.float64() if name in numeric_names else pa.string()
            for name, index in column_indices.items()
        }
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(len(dialect.names)))),
                    use_threads=False,
                    block_size=len(data),
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect.delimiter, quote_char=dialect.quote or False, newlines_in_values=True
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=column_types,
                    include_columns=list(column_types),
                    null_values=list(MISSING_VALUES),
                    decimal_point=dialect.decimal or ".",
                ),
            )
        except pa.ArrowInvalid as error:
            if typed:
                raise
            raise FlowsiftError(
                f"the lines from {self.first_line} on are not a table: {str(error)[:200]}"
            ) from error
        return table.rename_columns(list(column_indices))

    def scan_records(self) -> Iterator[tuple[int, str, str | None]]:
        return scan_records(self.text, self.dialect, self.first_line)
