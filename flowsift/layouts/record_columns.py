"""Column conversions that the mappings of several sources share."""

import re
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from flowsift.schema.batch import FlowBatch
from flowsift.schema.parsing import CategoricalColumn, parse_strings, parse_text
from flowsift.schema.protocols import PROTOCOL_NUMBERS, UDP
from flowsift.schema.timestamps import (
    describe_unparsed_time,
    find_unparsed_rows,
    get_configured_time_format,
    parse_times,
)

ETHERNET_HEADER_BYTES = 14
MIN_IP_HEADER_BYTES = 20
DROPPED_FORWARDING_CLASS = 2  # the upper two bits of forwardingStatus (RFC 7270)
PROTOCOL_PATTERN = re.compile(r"|\d{1,3}|[a-z0-9]*[a-z][a-z0-9/+-]*")
# Azure abbreviates the protocol. Argus names some UDP flows by their payload.
PROTOCOL_SPELLINGS = frozendict(
    PROTOCOL_NUMBERS | {"t": 6, "ospf": 89} | dict.fromkeys(["u", "rtp", "rtcp", "udt"], UDP)
)


def reject_cells(flows: FlowBatch, messages: Mapping[int, str]) -> None:
    """Reject each row with its own message, unless it is already rejected or skipped."""
    for row, message in messages.items():
        if row not in flows.skipped:
            flows.errors.setdefault(row, message)


def parse_time_column(flows: FlowBatch, name: str, advice: str = "") -> np.ndarray:
    """Return epoch seconds, or NaN without a value. Rejects the rows whose value is not a time."""
    if name not in flows.columns:
        return np.full(len(flows), np.nan)
    column = flows.columns[name]
    seconds = parse_times(column, flows.time_format or get_configured_time_format())
    if len(rows := find_unparsed_rows(column, seconds)):
        texts = parse_strings(column).take(rows).to_pylist()
        # Files can have one such time per row, and `describe_unparsed_time` parses its argument again.
        advice = advice or describe_unparsed_time(texts[0]).rpartition("; ")[2]
        messages = (f"{name} {text[:40]!r} is not an unambiguous time; {advice}" for text in texts)
        reject_cells(flows, dict(zip(rows.tolist(), messages, strict=True)))
    return seconds


def map_time_range(flows: FlowBatch, start_name: str, end_name: str) -> dict[str, np.ndarray]:
    start, end = parse_time_column(flows, start_name), parse_time_column(flows, end_name)
    return {"start_time": start, "duration": (end - start).round(6)}


def get_protocol_column(flows: FlowBatch, name: str) -> CategoricalColumn:
    """Return protocol numbers as text; an unknown name stays. Rejects the rows that have neither."""
    protocols = flows.get_text_column(name).map_values(_normalize_protocol)
    messages = {}
    for code, protocol in enumerate(protocols.values):
        if not PROTOCOL_PATTERN.fullmatch(protocol):
            messages[code] = f"{name} is {protocol[:40]!r}; expected a protocol's name or number"
    rows = np.flatnonzero(np.isin(protocols.codes, list(messages))).tolist() if messages else []
    reject_cells(flows, {row: messages[protocols.codes[row]] for row in rows})
    return protocols


def _normalize_protocol(text: str) -> str:
    with suppress(ValueError):  # BigQuery stores JSON numbers as floats
        text = parse_text(float(text.replace(",", ".")))
    return str(PROTOCOL_SPELLINGS.get(text.lower(), text.lower()))


def match_text(flows: FlowBatch, name: str, *values: str) -> np.ndarray:
    """Return a mask of the rows in which the column `name`, in lower case, is one of `values`."""
    return flows.get_text_column(name).map_to_array(lambda text: text.lower() in values, bool)


def match_pattern(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def parse_flag_letters(text: str) -> float:
    """Convert nfdump's `...A..S.` to bits. No flag at all gives NaN: the exporter omits the field."""
    bits = re.sub(r"[^0]", "1", text.replace(".", "0"))
    return int(bits[-8:] or "0", 2) or np.nan


def is_dropped(forwarding_status: np.ndarray) -> np.ndarray:
    return forwarding_status // 64 == DROPPED_FORWARDING_CLASS


def subtract_link_headers(
    byte_counts: np.ndarray, packet_counts: np.ndarray, header_bytes: int | np.ndarray = ETHERNET_HEADER_BYTES
) -> np.ndarray:
    """Return bytes from the IP header on. A count that is too small to include link headers is kept."""
    ip_bytes = byte_counts - header_bytes * packet_counts
    return np.where(ip_bytes >= MIN_IP_HEADER_BYTES * packet_counts, ip_bytes, byte_counts)
