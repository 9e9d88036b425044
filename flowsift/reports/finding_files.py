"""Write findings as JSON Lines, CSV or Parquet, and recognise such a file when it is unedited."""

from collections.abc import Callable
from typing import BinaryIO

import msgspec
import pyarrow as pa
lazy import pyarrow.parquet as pq

from flowsift.detection.findings import FINDING_SCHEMA
from flowsift.runtime.csv_writer import encode_csv

MAX_LINE_BYTES = 2**20


def encode_json_lines(findings: pa.Table) -> bytes:
    return msgspec.json.Encoder().encode_lines(findings.to_pylist())


def encode_flat_csv(findings: pa.Table) -> bytes:
    """Nested fields get dotted names, and lists become JSON text."""
    table = findings.flatten().flatten()
    for index, field in enumerate(table.schema):
        if pa.types.is_list(field.type):
            texts = [
                msgspec.json.encode(value).decode() if value else None for value in table[index].to_pylist()
            ]
            table = table.set_column(index, field.name, pa.array(texts, pa.string()))
    return encode_csv(table)


def encode_parquet(findings: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(findings, sink)
    return sink.getvalue().to_pybytes()


FINDING_ENCODERS: frozendict[str, Callable[[pa.Table], bytes]] = frozendict(
    jsonl=encode_json_lines, csv=encode_flat_csv, parquet=encode_parquet
)


def is_findings_output(file: BinaryIO) -> bool:
    """Whether `file` has exactly the fields of findings or of their events. One with labels added has not."""
    if file.read(4) == b"PAR1":
        try:
            return pq.read_schema(file).names == FINDING_SCHEMA.names
        except pa.ArrowException, OSError:
            return False
    file.seek(0)
    head = file.read(MAX_LINE_BYTES)
    if head.startswith(encode_flat_csv(FINDING_SCHEMA.empty_table())):
        return True
    if not _is_finding_line(head.partition(b"\n")[0]):  # avoids reading a whole log
        return False
    return all(map(_is_finding_line, (head + file.read()).splitlines()))


def _is_finding_line(line: bytes) -> bool:
    try:
        record = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        return False
    is_event = b'"finding_type"' in bytes(record.get("flowsift") or record.get("unmapped") or b"")
    return is_event or list(record) == FINDING_SCHEMA.names
