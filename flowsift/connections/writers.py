"""Write canonical flows as JSON Lines, CSV or Parquet, and recognise such output."""

import io
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO, cast

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from flowsift.runtime.csv_writer import encode_csv
from flowsift.schema.canonical import FLOW_SCHEMA

ROW_GROUP_ROWS = 120_000
MAX_LINE_BYTES = 32 << 20
PARQUET_METADATA = frozendict({b"writer": b"flowsift convert"})
DICTIONARY_COLUMNS = "dst_port protocol src_packets dst_packets state service domain sensor".split()

_JsonFlow = msgspec.defstruct("Flow", FLOW_SCHEMA.names, forbid_unknown_fields=True, gc=False)


def write_json_lines(tables: Iterable[pa.Table], stream: BinaryIO) -> None:
    encoder = msgspec.json.Encoder()
    for table in map(_format_times, tables):
        columns = [column.to_pylist() for column in table.columns]
        stream.write(encoder.encode_lines(map(_JsonFlow, *columns, strict=True)))
        stream.flush()


def write_csv(tables: Iterable[pa.Table], stream: BinaryIO) -> None:
    stream.write(_encode_csv_header())
    for table in map(_format_times, tables):
        stream.write(encode_csv(table, header=False))
        stream.flush()


def write_parquet(tables: Iterable[pa.Table], stream: BinaryIO) -> None:
    schema = FLOW_SCHEMA.with_metadata(dict(PARQUET_METADATA))
    options = {"use_dictionary": DICTIONARY_COLUMNS, "write_statistics": ["start_time"]}
    with pq.ParquetWriter(stream, schema, **options) as writer:
        for table in _merge_tables(tables):
            writer.write_table(table)


FLOW_WRITERS = frozendict(jsonl=write_json_lines, csv=write_csv, parquet=write_parquet)


def is_convert_output(file: BinaryIO) -> bool:
    """Whether `file` has exactly the columns that `convert` writes, and so no added labels."""
    if file.read(4) == b"PAR1":
        try:
            schema = pq.read_schema(file)
        except pa.ArrowException, OSError:
            return False
        return schema == FLOW_SCHEMA and schema.metadata == PARQUET_METADATA
    file.seek(0)
    # fsspec's files take no size in `readline`.
    lines = iter(partial(io.BufferedReader(cast(Any, file)).readline, MAX_LINE_BYTES), b"")
    if (first_line := next(lines)) == _encode_csv_header():
        return True
    decode = msgspec.json.Decoder(_JsonFlow).decode
    try:
        return bool(decode(first_line)) and all(map(decode, lines))
    except ValueError, RecursionError:
        return False


def _encode_csv_header() -> bytes:
    return encode_csv(FLOW_SCHEMA.empty_table())


def _format_times(table: pa.Table) -> pa.Table:
    """Arrow's cast is much faster than `strftime`, but writes a space for the `T` and no zone."""
    texts = pc.binary_replace_slice(
        table["start_time"].cast(pa.timestamp("us")).cast(pa.string()), 10, 11, "T"
    )
    return table.set_column(0, "start_time", pc.binary_join_element_wise(texts, "Z", ""))


def _merge_tables(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Each table becomes a row group, whose metadata stays in memory until the file is closed."""
    pending: list[pa.Table] = []
    row_count = 0
    for table in tables:
        pending.append(table)
        row_count += len(table)
        if row_count >= ROW_GROUP_ROWS:
            yield pa.concat_tables(pending)
            pending, row_count = [], 0
    if pending:
        yield pa.concat_tables(pending)
