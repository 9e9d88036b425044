"""The JSON file formats: JSON Lines, and documents (an array, or indented objects)."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flowsift.errors import FlowsiftError, LimitExceededError
from flowsift.readers.arrow import read_table
from flowsift.readers.blocks import SAMPLE_ROW_COUNT, FileFormat, TextBlock, TextFormat, get_sample_slice
from flowsift.readers.envelopes import SYSLOG_PREFIX
from flowsift.readers.json_decoding import NESTING_LIMIT_FAILURE, decode_json
from flowsift.readers.limits import BATCH_RECORD_STARTS, exceeds_nesting_depth
from flowsift.readers.records import get_record_reader
from flowsift.readers.text_stream import MAX_RECORD_CHARACTERS, align_blocks_to_lines, count_lines
from flowsift.readers.tuple_tables import read_tuple_table
from flowsift.readers.unwrapping import sample_record_columns, transpose_records
from flowsift.schema.batch import FlowBatch
from flowsift.schema.layout import Layout

OBJECT_LINE = re.compile(r"^\{.*\}[ \t]*\n", re.MULTILINE)
BULK_ACTION_LINE = re.compile(r'\{\s*"(index|create)"\s*:\s*\{')
DOCUMENT_START = re.compile(r"\{|\[\s*[{\]]")
RECORD_SEPARATORS = re.compile(r"[\s,\[\]]*")


@dataclass(frozen=True)
class JsonBlock(TextBlock):
    """Complete JSON Lines."""

    first_line: int = 0
    line_count: int = 0
    is_sparse = True

    def list_columns(self) -> list[str]:
        return list(self.sample_columns())

    def sample_columns(self) -> dict[str, list[Any]]:
        if tuples := read_tuple_table(self.text):
            rows = np.arange(len(tuples.table))[get_sample_slice(len(tuples.table))]
            return tuples.table.take(rows).to_pydict()
        return sample_record_columns(self._sample_records())

    def sample_outer_columns(self) -> dict[str, list[Any]]:
        return transpose_records(self._sample_records())

    def list_model_columns(self, layout: Layout) -> list[str]:
        return list(sample_record_columns(self._sample_records(), layout))

    def _sample_records(self) -> list[Any]:
        lines = self.text.split("\n")
        sample = lines[get_sample_slice(len(lines))]
        if BULK_ACTION_LINE.match(self.text):  # an even step would select only the actions
            sample = lines[:SAMPLE_ROW_COUNT]
        return decode_json("\n".join(sample).encode(), lines=True)

    def read(self, layout: Layout) -> FlowBatch:
        if tuples := read_tuple_table(self.text, layout, self.first_line or None):
            with suppress(FlowsiftError):  # the general reader reports a missing column by row
                return replace(read_table(tuples.table, layout), lines=tuples.lines)
        return get_record_reader(layout).read_json(
            self.text.encode(), True, first_line=self.first_line or None
        )

    def get_sensor_text(self) -> str:
        return self.text

    def count_gil_bound_characters(self, layout: Layout) -> int:
        return 0 if get_record_reader(layout).is_scanning else len(self.text)


def _split_json_lines(chunks: Iterable[str]) -> Iterator[JsonBlock]:
    first_line = 1
    for text in align_blocks_to_lines(chunks, may_quote_newlines=False):
        yield JsonBlock(text, first_line, line_count := count_lines(text))
        first_line += line_count


def _convert_to_json_lines(chunks: Iterable[str]) -> Iterator[str]:
    """Convert a JSON document of any size incrementally."""
    decode = json.JSONDecoder().raw_decode
    text, record_count = "", 0
    for chunk in chunks:
        text += chunk
        lines, offset = [], 0
        while separators := RECORD_SEPARATORS.match(text, offset):
            try:
                _, offset = decode(text, separators.end())
            except ValueError, RecursionError:
                text = text[separators.end() :]
                break
            lines.append(text[separators.end() : offset].replace("\n", " "))
        record_count += len(lines)
        if lines:
            yield "\n".join(lines)
        if exceeds_nesting_depth(text.encode()):
            raise LimitExceededError(f"record {record_count + 1}: {NESTING_LIMIT_FAILURE.reason}")
        if text.count("{") + text.count("[") > BATCH_RECORD_STARTS:
            raise LimitExceededError(
                f"record {record_count + 1} is invalid, "
                f"or has over {BATCH_RECORD_STARTS:,} objects and arrays"
            )
        if len(text) > MAX_RECORD_CHARACTERS:
            break
    if text:
        raise FlowsiftError(f"the JSON is truncated or invalid from record {record_count + 1} on")


JSON_LINES_FORMAT: TextFormat = FileFormat(
    lambda prefix: (
        not prefix.startswith("[") and bool(SYSLOG_PREFIX.match(prefix) or OBJECT_LINE.search(prefix))
    ),
    _split_json_lines,
)
JSON_DOCUMENT_FORMAT: TextFormat = FileFormat(
    lambda prefix: bool(DOCUMENT_START.match(prefix)),
    lambda chunks: map(JsonBlock, _convert_to_json_lines(chunks)),
)
