"""Pack what pairing reads of a record into one fixed-width row, which is cheap to sort, spill and scan."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.connections.hashing import combine_hashes, hash_strings
from flowsift.runtime.jit import jit_kernel
from flowsift.schema.protocols import PROTOCOLS_WITH_PORTS
from flowsift.schema.records import ACK, MAX_DURATION_SECONDS, RECORD_SCHEMA, SYN, RecordType, conform_batch

SECOND = 1_000_000
MISSING = -1
STATES = ("unknown", "no_reply", "rejected", "established")  # in increasing order of precedence
UNKNOWN, NO_REPLY, REJECTED, ESTABLISHED = range(4)

# A start in the 1970s is an exporter's uptime. One far past its reception is as unusable.
MIN_CLOCK_TIME = 10 * 365 * 86_400 * SECOND
MAX_CLOCK_LEAD = 86_400 * SECOND
RECEIVE_TIME_RESOLUTION_SECONDS = 30
ECHO_REQUEST_TYPES = (8, 128)

PACKED_RECORD = np.dtype(
    [
        ("key", "i8"),  # hash of the 5-tuple, equal for both directions
        ("content", "i8"),  # hash of what the record states, equal for duplicates
        ("point", "i8"),  # hash of sensor and observation_point
        ("input", "i8"),  # hash of input_name
        ("start", "i8"),  # microseconds
        ("end", "i8"),
        ("src_packets", "i8"),
        ("dst_packets", "i8"),
        ("src_bytes", "i8"),
        ("dst_bytes", "i8"),
        ("src_port", "i4"),
        ("dst_port", "i4"),
        ("sampling_rate", "i4"),
        ("time_resolution", "i4"),  # seconds
        ("tcp_flags", "i2"),
        ("side", "i1"),  # which of the key's two endpoints is the record's src: 0 or 1
        ("state", "i1"),  # index into STATES
        ("is_first", "i1"),
        ("locality", "i1"),  # src_local and dst_local, only to order records that are otherwise equal
        ("is_denied", "?"),
        ("is_tcp", "?"),
        ("is_request", "?"),  # src is known to be the initiator
        ("is_bidirectional", "?"),
        ("has_start", "?"),
        ("has_duration", "?"),
    ],
    align=True,
)
# Copied to a flow from one of its records.
COPIED_FIELDS = (
    "src_ip",
    "dst_ip",
    "protocol",
    "service",
    "domain",
    "sensor",
    "flow_id",
    "src_local",
    "dst_local",
)
ENCODED_SCHEMA = pa.schema(
    [("packed", pa.binary(PACKED_RECORD.itemsize)), *(RECORD_SCHEMA.field(name) for name in COPIED_FIELDS)]
)


def encode_records(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Convert a batch of records to ENCODED_SCHEMA."""
    batch = conform_batch(batch, RECORD_SCHEMA)
    packed = np.zeros(len(batch), PACKED_RECORD)
    for name in ("src_packets", "dst_packets", "src_bytes", "dst_bytes", "sampling_rate"):
        packed[name] = _fill_nulls(batch[name], MISSING)
    has_ports = _match_values(batch["protocol"], PROTOCOLS_WITH_PORTS) | _match_nulls(batch["protocol"])
    for name in ("src_port", "dst_port"):
        packed[name] = np.where(has_ports, _fill_nulls(batch[name], MISSING), MISSING)
    packed["is_tcp"] = is_tcp = _match_values(batch["protocol"], ("tcp",))
    packed["tcp_flags"] = np.where(is_tcp, _fill_nulls(batch["tcp_flags"].cast(pa.int16()), MISSING), MISSING)
    packed["is_first"] = _fill_nulls(batch["is_first"].cast(pa.int8()), MISSING)
    src_local, dst_local = (
        _fill_nulls(batch[name].cast(pa.int8()), 2) for name in ("src_local", "dst_local")
    )
    packed["locality"] = 3 * src_local + dst_local
    packed["is_denied"] = _fill_nulls(batch["is_denied"], False)
    packed["is_bidirectional"] = _fill_nulls(batch["record_type"], 0) != RecordType.UNIDIRECTIONAL
    packed["is_request"] = ~has_ports & _match_values(batch["icmp_type"], ECHO_REQUEST_TYPES)
    packed["state"] = _fill_nulls(pc.index_in(batch["state"], pa.array(STATES)), UNKNOWN)
    packed["input"] = hash_strings(batch["input_name"])
    _pack_times(batch, packed)
    hashed_fields = (
        "src_ip",
        "dst_ip",
        "protocol",
        "sensor",
        "observation_point",
        "service",
        "domain",
        "flow_id",
    )
    _derive_keys(packed, tuple(hash_strings(batch[name]) for name in hashed_fields))
    column = pa.Array.from_buffers(
        ENCODED_SCHEMA[0].type, len(packed), [None, pa.py_buffer(packed.view("u1"))]
    )
    return pa.RecordBatch.from_arrays([column, *batch.select(COPIED_FIELDS).columns], schema=ENCODED_SCHEMA)


def get_packed_records(encoded: pa.RecordBatch) -> np.ndarray:
    """Return the `packed` column as an array of PACKED_RECORD, without a copy."""
    column = encoded["packed"]
    return np.frombuffer(
        column.buffers()[1], PACKED_RECORD, len(column), column.offset * PACKED_RECORD.itemsize
    )


def _pack_times(batch: pa.RecordBatch, packed: np.ndarray) -> None:
    start = _fill_nulls(batch["start_time"].cast(pa.int64()), 0)
    received = _fill_nulls(batch["receive_time"].cast(pa.int64()), 0)
    seconds = _fill_nulls(batch["duration"], np.nan)
    packed["has_duration"] = has_duration = np.logical_and(seconds >= 0, seconds < MAX_DURATION_SECONDS)
    duration = np.rint(np.where(has_duration, seconds, 0) * SECOND).astype(np.int64)
    is_unusable = (received > MIN_CLOCK_TIME) & (
        (start < MIN_CLOCK_TIME) | (start > received + MAX_CLOCK_LEAD)
    )
    packed["start"] = start = np.where(is_unusable, received - duration, start)
    packed["end"] = start + duration
    packed["has_start"] = is_unusable | ~_match_nulls(batch["start_time"])
    packed["time_resolution"] = np.maximum(
        _fill_nulls(batch["time_resolution"], 0), is_unusable * RECEIVE_TIME_RESOLUTION_SECONDS
    )


def _fill_nulls(column: pa.Array, default: Any) -> Any:
    """Return a NumPy array, or the scalar `default` if every value is null."""
    if column.null_count == len(column):
        return default
    return (column.fill_null(default) if column.null_count else column).to_numpy(zero_copy_only=False)


def _match_values(column: pa.Array, values: tuple[Any, ...]) -> np.ndarray:
    if column.null_count == len(column):
        return np.zeros(len(column), bool)
    return pc.is_in(column, pa.array(values, column.type)).to_numpy(zero_copy_only=False)


def _match_nulls(column: pa.Array) -> np.ndarray:
    return column.is_null().to_numpy(zero_copy_only=False)


@jit_kernel
def _derive_keys(packed: np.ndarray, hashes: tuple[np.ndarray, ...]) -> None:
    src_ip, dst_ip, protocol, sensor, observation_point, service, domain, flow_id = hashes
    for row in range(len(packed)):
        record = packed[row]
        src = combine_hashes(src_ip[row], record.src_port)
        dst = combine_hashes(dst_ip[row], record.dst_port)
        record.side = src > dst
        record.key = combine_hashes(combine_hashes(min(src, dst), max(src, dst)), protocol[row])
        record.point = combine_hashes(sensor[row], observation_point[row])
        record.is_request |= record.is_bidirectional or record.tcp_flags & (SYN | ACK) == SYN
        marks = record.side | record.state << 1 | record.is_denied << 3 | (record.is_first + 1) << 4
        marks |= record.is_bidirectional << 6 | record.has_duration << 7 | record.has_start << 8
        marks |= record.locality << 9 | (record.tcp_flags + 1) << 13 | record.sampling_rate << 22
        content = record.point
        for value in (
            record.end,
            record.src_packets,
            record.dst_packets,
            record.src_bytes,
            record.dst_bytes,
            np.int64(marks),
            np.int64(record.time_resolution),
            service[row] + 3 * domain[row] + 5 * flow_id[row],
        ):
            content = combine_hashes(content, value)
        # The sign bit sorts a request before a reply with the same start.
        record.content = content | (-1 << 63) if record.is_request else content & ~(-1 << 63)
