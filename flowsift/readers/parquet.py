"""The Parquet file format."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
lazy from pyarrow.parquet import ParquetFile

from flowsift.errors import FlowsiftError
from flowsift.readers.arrow import flatten_table, read_table
from flowsift.readers.blocks import BinaryFormat, FileFormat, InputBlock, get_sample_slice
from flowsift.readers.table_records import list_table_columns
from flowsift.schema.batch import FlowBatch
from flowsift.schema.layout import Layout

BLOCK_ROW_COUNT = 15_000  # not a power of two, at which the columns would map to the same cache lines


@dataclass(frozen=True)
class TableBlock(InputBlock):
    table: pa.Table

    def list_columns(self) -> Sequence[str]:
        return list_table_columns(self.table.column_names, self._sample_rows)

    def list_model_columns(self, layout: Layout) -> Sequence[str]:
        return list_table_columns(self.table.column_names, self._sample_rows, layout)

    def _sample_rows(self) -> list[Any]:
        return self.table[get_sample_slice(len(self.table))].to_pylist()

    def sample_columns(self) -> dict[str, list[Any]]:
        return self.table[get_sample_slice(len(self.table))].to_pydict()

    def read(self, layout: Layout) -> FlowBatch:
        return read_table(self.table, layout)


def split_parquet_blocks(file: Any) -> Iterator[TableBlock]:
    try:
        # The metadata is in the footer, so a pipe must be buffered completely.
        source = file if file.seekable() else io.BytesIO(file.read())
        parquet_file = ParquetFile(source, buffer_size=1 << 16, pre_buffer=False)
        for batch in parquet_file.iter_batches(BLOCK_ROW_COUNT, use_threads=False):
            yield TableBlock(flatten_table(pa.Table.from_batches([batch])))
    except (pa.ArrowException, OSError) as error:
        raise FlowsiftError(f"the Parquet file is truncated or corrupt ({error}); copy it again") from error


PARQUET_FORMAT: BinaryFormat = FileFormat(lambda prefix: prefix.startswith(b"PAR1"), split_parquet_blocks)
