"""Write verdicts with their flows' identifiers as JSON Lines, CSV or Parquet."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from flowsift.schema.connection_view import get_identifiers
from flowsift.schema.parsing import get_string_bytes
from flowsift.scoring.serialization import to_verdict_table
from flowsift.scoring.verdicts import VerdictBatch
lazy from flowsift.runtime.csv_writer import encode_csv

POSITION_COLUMNS = ("file", "row")


def build_verdict_table(verdicts: VerdictBatch) -> pa.Table:
    table = to_verdict_table(verdicts)
    for name, column in get_identifiers(verdicts.flows).items():
        table = table.append_column(
            f"flow_{name}" if name in (*POSITION_COLUMNS, *table.column_names) else name, column
        )
    return table


def write_json_lines(tables: Iterable[pa.Table], stream: BinaryIO) -> None:
    """Null cells are omitted. The last column must have none."""
    for table in tables:
        pieces: list[Any] = ["{"]
        for index, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True), 1):
            if column.null_count < len(table):
                cells, quote = _format_json_cells(column.combine_chunks())
                end = "}\n" if index == table.num_columns else ","
                member = [f"{msgspec.json.encode(name).decode()}:{quote}", cells, quote + end]
                pieces += [pc.binary_join_element_wise(*member, "")] if column.null_count else member
        stream.write(get_string_bytes(pc.binary_join_element_wise(*pieces, "", null_handling="replace")).data)
        stream.flush()


def _format_json_cells(column: pa.Array) -> tuple[pa.Array, str]:
    """Return the JSON of each cell, and any quote that it still needs on both sides."""
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        return column.cast(pa.string()), ""
    if pa.types.is_string(column.type):
        octets = get_string_bytes(column)
        if not ((octets < ord(" ")) | (octets == ord('"')) | (octets == ord("\\"))).any():
            return column, '"'
    encoded = column.dictionary_encode()
    lines = msgspec.json.Encoder().encode_lines(encoded.dictionary.to_pylist())
    return pc.split_pattern(pa.array([lines], pa.string()), "\n").flatten().take(encoded.indices), ""


def write_csv(tables: Iterable[pa.Table], stream: BinaryIO) -> None:
    for index, table in enumerate(tables):
        stream.write(encode_csv(table, header=index == 0))
        stream.flush()


def write_parquet(tables: Iterable[pa.Table], stream: BinaryIO) -> None:
    tables = iter(tables)
    first_table = next(tables)
    # Identifiers seldom repeat, so dictionary encoding would double the time without reducing the size.
    options = {
        "use_dictionary": ["label", "model", "error", "skipped", "file"],
        "write_statistics": ["score", "row"],
        "write_batch_size": 1 << 16,
    }
    with pq.ParquetWriter(stream, first_table.schema, **options) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table)


WRITERS = frozendict(jsonl=write_json_lines, csv=write_csv, parquet=write_parquet)
