"""Write a large Zeek conn.log from real captures. It measures speed, never accuracy.

Flows are drawn at random. Each gets its own time and uid, and its sizes and duration are scaled by
independent random factors, so that feature rows seldom repeat.
"""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from flowsift.layouts.registry import LAYOUTS
from loadtests.large_file_generator import generate_jittered_tables

CAPTURES = (
    "zeek/iot23_capture-34-1.conn.log.labeled.gz",
    "zeek/ctu-normal-40.conn.log.labeled.gz",
    "zeek/ctu-botnet-230-1_head.conn.log.labeled.gz",
    "captures/ctu-ubuntu.conn.log.labeled.gz",
)
COLUMNS = LAYOUTS["zeek"].headerless[0]
CHUNK_ROWS = 250_000
FLOWS_PER_SECOND = 500
UID_ALPHABET = np.frombuffer(b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", np.uint8)
UID_LENGTH = 18


def write_zeek_log(data: Path, row_count: int, is_json: bool, path: Path) -> None:
    with path.open("wb") as file:
        if not is_json:
            file.write("\t".join(["#separator \\x09\n#path", "conn\n#fields", *COLUMNS]).encode() + b"\n")
        for table in _generate_tables(data, row_count):
            if is_json:
                file.write(_encode_json_lines(table))
            else:
                options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
                pyarrow.csv.write_csv(_format_cells(table), file, options)


def _generate_tables(data: Path, row_count: int) -> Iterator[pa.Table]:
    rng = np.random.default_rng(0)
    flows = pa.concat_tables(generate_jittered_tables([data / name for name in CAPTURES], row_count))
    order = rng.permutation(row_count)
    for start in range(0, row_count, CHUNK_ROWS):
        table = flows.take(order[start : start + CHUNK_ROWS]).combine_chunks()
        size = len(table)
        columns = {name: table[name] for name in table.column_names}
        for name in COLUMNS:
            if name.endswith(("_p", "bytes", "pkts")):
                columns[name] = columns[name].cast(pa.int64())
        columns |= {
            "ts": (1.7e9 + (start + np.arange(size) + rng.random(size)) / FLOWS_PER_SECOND).round(6),
            "uid": pa.array(rng.choice(UID_ALPHABET, (size, UID_LENGTH)).view(f"S{UID_LENGTH}").ravel()).cast(
                pa.string()
            ),
            "local_orig": pa.repeat(True, size),
            "local_resp": pa.repeat(False, size),
            "tunnel_parents": pa.nulls(size, pa.string()),
        }
        yield pa.table(columns).select(COLUMNS)


def _format_cells(table: pa.Table) -> pa.Table:
    def format_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_boolean(column.type):
            return pc.if_else(column, "T", "F")
        if pa.types.is_floating(column.type):
            column = column.cast(pa.decimal128(20, 6))
        return column.cast(pa.string()).fill_null("-")

    return pa.table(list(map(format_column, table.columns)), table.column_names)


def _encode_json_lines(table: pa.Table) -> bytes:
    """Zeek omits the keys of unset values."""
    names = {f"c{index}": name for index, name in enumerate(table.column_names)}
    fields = [(name, object, None) for name in names]
    line_type = msgspec.defstruct("Line", fields, rename=names, omit_defaults=True, gc=False)
    return msgspec.json.Encoder().encode_lines(map(line_type, *table.to_pydict().values(), strict=True))
