"""Find where one connection ends and the next begins, in records sorted by 5-tuple and start time."""

from typing import Any

import numpy as np

from flowsift.connections.encoding import MISSING, SECOND
from flowsift.runtime.jit import inline_kernel, jit_kernel
from flowsift.schema.records import ACK, FIN, RST, SYN

# The longest idle time within one connection.
RETRY_TIMEOUT = (
    8 * SECOND
)  # above resolvers' 5 s retries, and short, so that a fixed-port beacon stays many flows
STREAM_TIMEOUT = 60 * SECOND  # TCP, or the record after one that an active timeout may have ended
SAMPLED_TIMEOUT = 300 * SECOND  # most packets between two samples are not recorded
OPEN_TIMEOUT = 7_500 * SECOND  # a connection known to be open; TCP's default keepalive interval is 7,200 s
MIN_ACTIVE_TIMEOUT = 30 * SECOND


@jit_kernel
def find_boundaries(records: np.ndarray, boundaries: np.ndarray) -> int:
    """Fill `boundaries` with each connection's first index, then len(records). Return the flow count."""
    connection_count = index = 0
    while index < len(records):
        boundaries[connection_count] = index
        connection_count += 1
        index = _find_connection_end(records, index)
    boundaries[connection_count] = len(records)
    return connection_count


@inline_kernel
def _find_connection_end(records: np.ndarray, first_index: int) -> int:
    first, reply_index = records[first_index], MISSING
    end_time, seen_sides, is_closed, is_streaming = first.end, 0, False, False
    for index in range(first_index, len(records)):
        record = records[index]
        flags = max(record.tcp_flags, 0)
        if index > first_index:
            if record.key != first.key:
                return index
            is_open = seen_sides == 3 and not is_closed
            if record.start - end_time > _get_idle_timeout(record, is_open, is_streaming):
                return index
            # A second opening, from the same side at the same point, is another connection, however soon.
            if record.side != first.side and reply_index == MISSING:
                reply_index = index
            opening = records[first_index if record.side == first.side else reply_index]
            if record.point == opening.point and record.start > opening.start:
                is_reopened = is_closed and _has_opening_syn(record) and record.start >= opening.end
                if is_reopened or record.is_first == 1:
                    return index
        seen_sides |= 3 if record.is_bidirectional else 1 << record.side
        is_closed |= flags & (FIN | RST) != 0
        is_streaming |= record.end - record.start >= MIN_ACTIVE_TIMEOUT
        end_time = max(end_time, record.end)
    return len(records)


@inline_kernel
def _has_opening_syn(record: Any) -> bool:
    """SYN and ACK alone may be a retransmitted reply."""
    return record.tcp_flags != MISSING and record.tcp_flags & SYN != 0 and record.tcp_flags != SYN | ACK


@inline_kernel
def _get_idle_timeout(record: Any, is_open: bool, is_streaming: bool) -> int:
    if record.is_first == 0:
        timeout = OPEN_TIMEOUT
    elif record.is_first == 1 or _has_opening_syn(record):
        timeout = RETRY_TIMEOUT
    elif is_open and record.tcp_flags != MISSING and record.tcp_flags & SYN == 0:
        timeout = OPEN_TIMEOUT
    elif record.sampling_rate > 1:
        timeout = SAMPLED_TIMEOUT
    elif record.is_tcp or is_streaming:
        timeout = STREAM_TIMEOUT
    else:
        timeout = RETRY_TIMEOUT
    return max(timeout, record.time_resolution * SECOND)
