"""Deterministic event ids, which let a SIEM deduplicate retried requests."""

import hashlib
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.features.extraction import extract_features
from flowsift.models.tag import ModelTag
from flowsift.schema.batch import FlowBatch
from flowsift.schema.connection_view import build_connection_table

DAY_MILLISECONDS = 86_400_000


def compute_event_id(model: str, *parts: object, content: bytes) -> str:
    """The model's version is excluded, so that a promotion between two retries does not change the id."""
    return _compute_digest(ModelTag.parse(model).name, *parts, content=content)


def compute_alert_ids(
    model: str, labels: list[str], scopes: list[tuple[object, ...]], contents: list[bytes]
) -> list[str]:
    """Return `compute_event_id(model, label, scope, content=content)` for each alert."""
    name, encode_parts = ModelTag.parse(model).name, cache(_encode_parts)
    return [
        _hash_bytes(encode_parts(name, label, scope) + content)
        for label, scope, content in zip(labels, scopes, contents, strict=True)
    ]


def compute_shifted_id(event_id: str, row_offset: int) -> str:
    """Distinguish the events of equal batches at different offsets of one file."""
    return _compute_digest(row_offset, content=event_id.encode())


def compute_flow_keys(flows: FlowBatch, rows: np.ndarray, connections: pa.Table) -> pa.ChunkedArray:
    """Return a string per flow that is independent of the time and order of submission."""
    connection_fields = {name for names in flows.layout.roles.values() for name in names}
    other_identifiers = [
        field.name for field in flows.layout.identifiers if field.name not in connection_fields
    ]
    columns = [
        pa.array(extract_features(flows).take(rows).compute_row_hashes()),
        connections["time"].cast(pa.int64()),
        *connections.drop_columns("time").columns,
        *(flows.get_text_column(name).to_arrow().take(rows) for name in other_identifiers),
    ]
    texts = [column.cast(pa.string()) for column in columns]
    return pc.binary_join_element_wise(*texts, "\t", null_handling="replace")


def read_time_texts(flows: FlowBatch) -> list[pa.Array]:
    """Return the unparsed time columns, with "" for an absent value."""
    return [
        flows.get_text_column(name).to_arrow().fill_null("") for name in flows.layout.roles.get("time", ())
    ]


def compute_batch_digest(flows: FlowBatch, request_body: bytes) -> str:
    """Hash a whole batch. A retry repeats the digest; a batch that differs in any record does not."""
    if request_body:  # also covers the fields that the layout does not read
        return _compute_digest(content=request_body)
    columns = [compute_flow_keys(flows, np.arange(len(flows)), build_connection_table(flows)).to_pylist()]
    columns += [column.to_pylist() for column in read_time_texts(flows)]
    content = "\n".join(sorted(map("\t".join, zip(*columns, strict=True))))
    return _compute_digest(flows.path, flows.first_row, content=content.encode())


def _compute_digest(*parts: object, content: bytes) -> str:
    return _hash_bytes(_encode_parts(*parts) + content)


def _encode_parts(*parts: object) -> bytes:
    return repr(parts).encode()


def _hash_bytes(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()
