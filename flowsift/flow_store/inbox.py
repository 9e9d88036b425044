"""Batches of requests that service replicas have accepted, and the detector has yet to store.

A batch is a sequence of Arrow IPC streams. Each has one request's records, unmapped rows, DNS answers or
server names.
"""

import hashlib
import logging
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from flowsift.connections.name_records import NameTables
from flowsift.flow_store.storage import Storage
from flowsift.flow_store.unmapped_rows import map_rows
from flowsift.schema.records import RecordType

logger = logging.getLogger(__name__)

INBOX_DIRECTORY = "inbox"
REJECTED_DIRECTORY = "rejected"
SUFFIX = ".arrows"
RESERVED_BYTES = 256 * 2**20  # the detector must write before it can delete a batch
UNMAPPED_KIND = "zeek_rows"
CLASS_COLUMN = "predicted_class"
MAX_GROUP_REQUESTS = 10_000  # bounds memory when requests are small


@dataclass
class InboxContent:
    records: list[pa.RecordBatch] = field(default_factory=list)
    names: list[NameTables] = field(default_factory=list)
    dns_scopes: set[str] = field(default_factory=set)
    row_count: int = 0
    request_count: int = 0
    # By sensor and schema. `consume_batches` moves them to `records`.
    unmapped: dict[tuple[str, pa.Schema], list[pa.RecordBatch]] = field(
        default_factory=lambda: defaultdict(list)
    )


def encode_records(records: pa.RecordBatch, names_sensor: str | None = None) -> bytes:
    """`records` has columns of RECORD_SCHEMA, or `predicted_class`. They get the names of `names_sensor`."""
    names = [name for name in records.schema.names if records[name].null_count < len(records)]
    metadata = {} if names_sensor is None else {"sensor": names_sensor}
    return _encode_stream(records.select(names), metadata) if names else b""


def encode_unmapped_rows(rows: pa.RecordBatch, sensor: str) -> bytes:
    """`rows` is a result of `select_unmapped_rows`, with or without `predicted_class`."""
    return _encode_stream(rows, {"kind": UNMAPPED_KIND, "sensor": sensor})


def fill_sensor(records: pa.RecordBatch, sensor: str) -> pa.RecordBatch:
    if not sensor:
        return records
    if "sensor" not in records.schema.names:
        return records.append_column("sensor", pa.repeat(sensor, len(records)))
    index = records.schema.get_field_index("sensor")
    return records.set_column(index, "sensor", records["sensor"].fill_null(sensor))


def encode_names(tables: Sequence[NameTables], sensor: str) -> bytes:
    return b"".join(
        _encode_stream(table, {"kind": kind, "sensor": sensor})
        for each in tables
        for kind, table in each._asdict().items()
        if table is not None
    )


def write_requests(storage: Storage, encoded_requests: Sequence[bytes]) -> str:
    """Return the batch's name once it is durable."""
    storage.check_free_space(RESERVED_BYTES)
    content = b"".join(encoded_requests)
    digest = _compute_digest(content)
    # Every write lists its directory, so a backlog is spread over several.
    name = f"{INBOX_DIRECTORY}/{digest[:2]}/{digest}{SUFFIX}"
    storage.write_file(name, content)
    return name


def list_batches(storage: Storage) -> dict[str, int]:
    """Return the size in bytes of each waiting batch, by name."""
    return {name: size for name, size in storage.list_files(INBOX_DIRECTORY).items() if name.endswith(SUFFIX)}


def consume_batches(storage: Storage, max_rows: int) -> Iterator[InboxContent]:
    """Yield the waiting batches in groups, and delete a group when the caller, having stored it, continues.

    A batch that a crash leaves behind is read again, and adds nothing.
    """
    names = list(list_batches(storage))
    while names:
        content, consumed_names = InboxContent(), []
        while names and content.row_count < max_rows and content.request_count < MAX_GROUP_REQUESTS:
            consumed_names.append(names.pop())
            _read_batch(storage, consumed_names[-1], content)
        while content.unmapped:
            (sensor, _), requests = content.unmapped.popitem()
            content.records.append(_map_requests(requests, sensor))
        yield content
        for name in consumed_names:
            storage.delete_file(name)


def _encode_stream(rows: pa.RecordBatch | pa.Table, metadata: dict[str, str]) -> bytes:
    """Even LZ4 would cost a tenth of a request's time, to save a third of its size."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema.with_metadata(metadata)) as writer:
        writer.write(rows)
    return sink.getvalue().to_pybytes()


def _read_batch(storage: Storage, name: str, content: InboxContent) -> None:
    """Add a batch to `content`. A damaged batch adds nothing, and is copied to REJECTED_DIRECTORY."""
    with storage.open_file(name) as file:
        data = file.read()
    file_name = name.rpartition("/")[2]
    if file_name != _compute_digest(data) + SUFFIX:
        storage.write_file(f"{REJECTED_DIRECTORY}/{file_name}", data)
        logger.warning("batch %s does not match its checksum; moved to %s/", name, REJECTED_DIRECTORY)
        return
    source = pa.BufferReader(data)
    while source.tell() < len(data):
        table = pa.ipc.open_stream(source).read_all()
        metadata = {key.decode(): value.decode() for key, value in (table.schema.metadata or {}).items()}
        table = table.replace_schema_metadata(None)
        scope = _get_scope(metadata["sensor"]) if "sensor" in metadata else None
        content.request_count += 1
        content.row_count += len(table)
        if (kind := metadata.get("kind")) == UNMAPPED_KIND:
            content.unmapped[metadata["sensor"], table.schema] += table.to_batches()
        elif kind:
            content.names.append(NameTables(**{kind: table}))
            if scope and kind == "dns_answers":
                content.dns_scopes.add(scope)
        else:
            content.records += [
                _label_records(records, scope, [len(records)]) for records in table.to_batches()
            ]


def _get_scope(sensor: str) -> str:
    return f"ingest:{sensor}"


def _map_requests(requests: list[pa.RecordBatch], sensor: str) -> pa.RecordBatch:
    rows = pa.concat_batches(requests)
    records = fill_sensor(map_rows(rows), sensor)
    if CLASS_COLUMN in rows.schema.names:
        records = records.append_column(CLASS_COLUMN, rows[CLASS_COLUMN])
    return _label_records(records, _get_scope(sensor), list(map(len, requests)))


def _label_records(records: pa.RecordBatch, scope: str | None, request_lengths: list[int]) -> pa.RecordBatch:
    columns = dict(zip(records.schema.names, records.columns, strict=True))
    # Assembly counts identical records once if their inputs differ, so each request is its own input.
    input_names = pa.array([secrets.token_hex(8) for _ in request_lengths], pa.string())
    columns["input_name"] = input_names.take(np.arange(len(input_names)).repeat(request_lengths))
    if scope:
        # Before pairing, dst_ip may be the client, so such records get a scope that has no DNS log.
        types = columns["record_type"].unique().to_pylist() if "record_type" in columns else []
        columns["name_scope"] = pa.repeat("" if RecordType.UNIDIRECTIONAL in types else scope, len(records))
    return pa.record_batch(columns)


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:40]
