"""Read in-memory input of any source for a canonical model. The layout is detected for each input."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pyarrow as pa

from flowsift.connections.conversion import convert_batch, find_unpaired_rows, select_source_fields
from flowsift.errors import UnsupportedInputError
from flowsift.layouts import canonical
from flowsift.layouts.registry import LAYOUTS, detect_layout
from flowsift.readers.arrow import flatten_table
from flowsift.readers.blocks import SAMPLE_ROW_COUNT
from flowsift.readers.csv_parser import split_csv_blocks
from flowsift.readers.json_decoding import decode_json, is_json_array
from flowsift.readers.limits import check_record_count
from flowsift.readers.table_records import list_table_columns
from flowsift.readers.text_stream import decode_text
from flowsift.readers.unwrapping import sample_record_columns
from flowsift.schema.batch import FlowBatch
from flowsift.schema.layout import Layout
from flowsift.schema.layout_selection import select_record_fields
from flowsift.scoring.batch_reader import BatchReader

MAX_CACHED_NAME_CHARACTERS = 8192  # bounds the memory of the cache, whose keys come from clients
FIRST_RECORD_BYTES = 8192


class _PartialSourceReader(BatchReader):
    """Its layout omits the required fields that the sample lacked, which other records may have."""


class CanonicalReader(BatchReader):
    """Each row of a result is the connection of that input record. Pairing stays within one input."""

    def select_table_reader(self, columns: tuple[str, ...]) -> BatchReader:
        return self._select_reader(columns, is_table=True)

    def select_record_reader(self, records: Sequence[Any]) -> BatchReader:
        return self._select_reader(tuple(sample_record_columns(records)), is_table=False)

    def needs_pairing(self, flows: FlowBatch) -> bool:
        return len(find_unpaired_rows(flows)) > 0

    def convert_source(self, flows: FlowBatch) -> FlowBatch:
        return convert_batch(flows, self.layout)

    def read_records(
        self, records: Sequence[Any], single_source: bool = True, max_records: int | None = None
    ) -> FlowBatch:
        reader = self.select_record_reader(records)
        return self.convert_source(reader.read_records(records, max_records=max_records))

    def read_json(self, data: bytes, max_records: int | None = None) -> FlowBatch:
        """The first record selects the layout, which permits scanning. If that fails, all records do."""
        with suppress(ValueError, RecursionError, UnsupportedInputError):
            prefix = data[:FIRST_RECORD_BYTES].decode(errors="replace").lstrip("[ \t\r\n")
            reader = self.select_record_reader([json.JSONDecoder().raw_decode(prefix)[0]])
            if not isinstance(reader, _PartialSourceReader):
                flows = reader.read_json(data, max_records)
                # EVE's `netflow` events are used only if the input has no `flow` event.
                is_ambiguous = flows.skipped and flows.layout.default_features != "native"
                if len(flows.errors) < len(flows.valid_rows) and not is_ambiguous:
                    return self.convert_source(flows)
        records = decode_json(data, lines=not is_json_array(data))
        check_record_count(len(records), max_records)
        return self.read_records(records, max_records=max_records)

    def read_table(self, table: pa.Table) -> FlowBatch:
        table = flatten_table(table)
        columns = tuple(list_table_columns(table.column_names, table.slice(0, SAMPLE_ROW_COUNT).to_pylist))
        return self.convert_source(self._select_reader(columns, is_table=True).read_table(table))

    def read_csv(self, data: bytes) -> FlowBatch:
        sections = split_csv_blocks([decode_text(data).removesuffix("\n") + "\n"])
        headers = list(dict.fromkeys(tuple(section.list_columns()) for section in sections))
        columns = next(filter(detect_layout, headers), headers[0]) if len(headers) > 1 else headers[0]
        return self.convert_source(self._select_reader(columns, is_table=True).read_csv(data))

    def _select_reader(self, columns: tuple[str, ...], is_table: bool) -> BatchReader:
        if sum(map(len, columns)) < MAX_CACHED_NAME_CHARACTERS:
            return _create_source_reader(columns, is_table)
        return _create_source_reader.__wrapped__(columns, is_table)


def detect_source_layout(columns: tuple[str, ...]) -> Layout | None:
    # A batch of a mixed log may hold no flow, and then has only the event column.
    event_layouts = (layout for layout in LAYOUTS.values() if layout.event and layout.event[0] in columns)
    return detect_layout(columns) or next(event_layouts, None)


@lru_cache(maxsize=128)
def _create_source_reader(columns: tuple[str, ...], is_table: bool) -> BatchReader:
    layout = detect_source_layout(columns) or canonical.LAYOUT
    record_layout = select_record_fields(layout)
    absent_names = record_layout.list_missing_fields(record_layout.column_index.find_declared_names(columns))
    if len(absent_names) == len(record_layout.list_missing_fields(())):
        absent_names = []  # the reader reports that these are not flows
    return _create_shared_reader(layout, tuple(absent_names), is_table)


@lru_cache(maxsize=128)
def _create_shared_reader(layout: Layout, absent_names: tuple[str, ...], is_table: bool) -> BatchReader:
    """One reader for all sets of optional keys, so that their requests share micro-batches and a scanner."""
    reader_type = _PartialSourceReader if absent_names else BatchReader
    return reader_type(select_source_fields(layout, absent_names, is_table))
