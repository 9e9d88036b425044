"""Reduce each connection's records to its counts, initiator and state."""

from typing import Any

import numpy as np

from flowsift.connections.boundaries import SAMPLED_TIMEOUT
from flowsift.connections.encoding import ESTABLISHED, MISSING, NO_REPLY, REJECTED, SECOND, UNKNOWN
from flowsift.runtime.jit import inline_kernel, jit_kernel
from flowsift.schema.records import ACK, PSH, RST, SYN

MAX_CLOCK_SKEW = SECOND  # between observation points
MIN_REGISTERED_PORT, MIN_EPHEMERAL_PORT = 1024, 32768
NEVER = np.iinfo(np.int64).max

# The rows of the matrix that `summarize_connections` fills.
SUMMARY_FIELDS = (
    "record_index", "is_reversed", "start_time", "duration", "src_port", "dst_port",
    "src_packets", "dst_packets", "src_bytes", "dst_bytes", "state", "sampling_rate",
)  # fmt: skip
POINT_TOTAL = np.dtype([("point", "i8"), ("packets", "i8"), ("bytes", "i8")])
DIRECTION = np.dtype(
    [(name, "i8") for name in ("packets", "bytes", "start", "request_start", "tcp_flags", "port")]
    + [("is_seen", "?"), ("is_delivered", "?")],
    align=True,
)


@jit_kernel
def mark_duplicates(records: np.ndarray, is_duplicate: np.ndarray) -> None:
    """Mark the repeats in each run of identical records.

    Identical records without a duration may be distinct packets, such as two DNS queries in one millisecond.
    Of those, as many are retained as the input with the most holds.
    """
    retained_count = input_count = 1
    for index in range(1, len(records)):
        record, previous = records[index], records[index - 1]
        if record.content != previous.content or record.key != previous.key or record.start != previous.start:
            retained_count = input_count = 1
            continue
        input_count = input_count + 1 if record.input == previous.input else 1
        if record.end == record.start and input_count > retained_count:
            retained_count += 1
        else:
            is_duplicate[index] = True


@jit_kernel
def summarize_connections(
    records: np.ndarray,
    boundaries: np.ndarray,
    totals: np.ndarray,
    directions: np.ndarray,
    summaries: np.ndarray,
) -> None:
    """Fill one column of `summaries` per connection. `totals` and `directions` are scratch arrays."""
    for connection in range(len(boundaries) - 1):
        first, stop = boundaries[connection], boundaries[connection + 1]
        chosen, end_time, has_duration, is_denied, state = first, records[first].end, False, False, UNKNOWN
        for index in range(first, stop):
            record = records[index]
            if max(record.sampling_rate, 1) < max(records[chosen].sampling_rate, 1):
                chosen = index
            end_time = max(end_time, record.end)
            has_duration |= record.has_duration or record.start > records[first].start
            is_denied |= record.is_denied
            state = max(state, record.state)
        record = records[chosen]
        for position in range(2):
            _describe_direction(records, first, stop, record.side ^ position, directions[position])
            _count_direction(records, first, stop, record.side ^ position, totals, directions[position])
        directions[0].port, directions[1].port = record.src_port, record.dst_port
        is_reversed = _is_responder(directions[0], directions[1], record)
        src, dst = directions[1 if is_reversed else 0], directions[0 if is_reversed else 1]
        if is_denied and not (src.is_delivered and dst.is_delivered):
            state = REJECTED
        elif state == UNKNOWN:
            state = _infer_state(src, dst, record)
        if not record.is_bidirectional:
            _zero_silent_direction(src, dst)
            _zero_silent_direction(dst, src)
        row = (
            chosen,
            np.int64(is_reversed),
            records[first].start if record.has_start else MISSING,
            end_time - records[first].start if has_duration else MISSING,
            src.port,
            dst.port,
            src.packets,
            dst.packets,
            src.bytes,
            dst.bytes,
            state,
            np.int64(record.sampling_rate),
        )
        for field in range(len(row)):
            summaries[field, connection] = row[field]


@inline_kernel
def _describe_direction(records: np.ndarray, first: int, stop: int, side: int, direction: Any) -> None:
    direction.start = direction.request_start = NEVER
    direction.tcp_flags = MISSING
    direction.is_seen = direction.is_delivered = False
    for index in range(first, stop):
        record = records[index]
        if record.side == side:
            direction.start = min(direction.start, record.start)
            if record.is_request:
                direction.request_start = min(direction.request_start, record.start)
            if record.tcp_flags != MISSING and not record.is_bidirectional:
                direction.tcp_flags = max(direction.tcp_flags, 0) | record.tcp_flags
        if record.side == side or record.dst_packets > 0 or record.dst_bytes > 0:
            direction.is_seen = True
            direction.is_delivered |= not record.is_denied


@inline_kernel
def _count_direction(
    records: np.ndarray, first: int, stop: int, side: int, totals: np.ndarray, direction: Any
) -> None:
    """Sum what `side` sent. Where observation points overlap in time, only the largest total counts."""
    direction.packets = direction.bytes = MISSING
    index = first
    while index < stop:
        point_count, overlap_end = 0, records[index].start
        while index < stop and (point_count == 0 or records[index].start <= overlap_end):
            record = records[index]
            index += 1
            if record.side != side and not record.is_bidirectional:
                continue
            slot = 0
            while slot < point_count and totals[slot].point != record.point:
                slot += 1
            total = totals[slot]
            if slot == point_count:
                point_count += 1
                total.point, total.packets, total.bytes = record.point, MISSING, MISSING
            if record.side == side:
                _add_counts(total, record.src_packets, record.src_bytes)
            else:
                _add_counts(total, record.dst_packets, record.dst_bytes)
            tolerance = SAMPLED_TIMEOUT if record.sampling_rate > 1 else MAX_CLOCK_SKEW
            overlap_end = max(overlap_end, record.end + tolerance + record.time_resolution * SECOND)
        largest = (MISSING, MISSING)
        for slot in range(point_count):
            if (totals[slot].packets, totals[slot].bytes) > largest:
                largest = (totals[slot].packets, totals[slot].bytes)
        _add_counts(direction, largest[0], largest[1])


@inline_kernel
def _add_counts(total: Any, packet_count: int, byte_count: int) -> None:
    if packet_count >= 0:
        total.packets = max(total.packets, 0) + packet_count
    if byte_count >= 0:
        total.bytes = max(total.bytes, 0) + byte_count


@inline_kernel
def _zero_silent_direction(direction: Any, opposite: Any) -> None:
    """A direction without records sent nothing, in the units that the sensor records for the opposite one."""
    if not direction.is_seen:
        _add_counts(direction, min(opposite.packets, 0), min(opposite.bytes, 0))


@inline_kernel
def _has_flags(direction: Any, required: int, excluded: int) -> bool:
    return direction.tcp_flags != MISSING and direction.tcp_flags & (required | excluded) == required


@inline_kernel
def _classify_port(port: int) -> int:
    return (port >= MIN_REGISTERED_PORT) + (port >= MIN_EPHEMERAL_PORT)


@inline_kernel
def _is_responder(sender: Any, peer: Any, record: Any) -> bool:
    """Whether the sender of `record` accepted the connection. The strongest evidence is tested first."""
    if sender.request_start != peer.request_start:
        return peer.request_start < sender.request_start
    if sender.tcp_flags == SYN | ACK and peer.tcp_flags != SYN | ACK and not _has_flags(peer, SYN, 0):
        return True
    sender_class, peer_class = _classify_port(sender.port), _classify_port(peer.port)
    is_sampled = record.sampling_rate > 1
    if not peer.is_seen:
        # Unanswered probes often come from a well-known port, so ports decide only if a request was missed.
        return (is_sampled or _has_flags(sender, ACK, 0)) and sender_class < peer_class
    is_time_ordered = sender.start != peer.start and record.time_resolution == 0 and not is_sampled
    if is_time_ordered and _has_flags(sender, SYN, 0) and _has_flags(peer, SYN, 0):
        return peer.start < sender.start
    if sender_class != peer_class and (record.is_tcp or min(sender_class, peer_class) == 0):
        return sender_class < peer_class
    if is_time_ordered or sender.port == peer.port:
        return peer.start < sender.start
    return sender.port < peer.port


@inline_kernel
def _infer_state(src: Any, dst: Any, record: Any) -> int:
    if not src.is_seen:
        return UNKNOWN
    if dst.is_seen:
        if _has_flags(dst, RST, SYN | PSH) and _has_flags(src, SYN, PSH):
            return REJECTED
        is_probe = _has_flags(dst, RST, SYN | PSH) and _has_flags(src, 0, SYN | PSH)
        return UNKNOWN if is_probe else ESTABLISHED
    if _has_flags(src, SYN | ACK, 0):
        return ESTABLISHED  # the initiator acknowledged a reply that the sensor did not record
    is_uncounted = record.is_bidirectional and dst.packets == MISSING and dst.bytes == MISSING
    return UNKNOWN if is_uncounted or record.sampling_rate > 1 or _has_flags(src, ACK, 0) else NO_REPLY
