"""goflow2's JSON for NetFlow, IPFIX and sFlow. Version 1 has these names in camel case, and other times."""

from typing import Any

import numpy as np

from flowsift.layouts.record_columns import (
    ETHERNET_HEADER_BYTES,
    get_protocol_column,
    is_dropped,
    match_text,
    parse_time_column,
    subtract_link_headers,
)
from flowsift.schema.batch import FlowBatch
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, PORT_RANGE, LayoutRules
from flowsift.schema.records import RecordType

SFLOW_FRAME_BYTES = ETHERNET_HEADER_BYTES + 4  # sFlow's frame length includes the frame check sequence
# In order of precision.
START_COLUMNS = ("time_flow_start_ns", "time_flow_start_ms", "time_flow_start")
END_COLUMNS = ("time_flow_end_ns", "time_flow_end_ms", "time_flow_end")
RECEIVE_COLUMNS = ("time_received_ns", "time_received")


def _get_times(flows: FlowBatch, names: tuple[str, ...]) -> np.ndarray:
    """Return the first time that is set. goflow2 writes 0 for a field that the exporter omits."""
    result = np.full(len(flows), np.nan)
    for name in reversed(names):
        seconds = parse_time_column(flows, name)
        result = np.where(seconds > 0, seconds, result)
    return result


def map_records(flows: FlowBatch) -> dict[str, Any]:
    start, end, received = (
        _get_times(flows, names) for names in (START_COLUMNS, END_COLUMNS, RECEIVE_COLUMNS)
    )
    is_sflow = match_text(flows, "type", "sflow_5", "1")
    packet_counts, byte_counts, rates, flags = map(
        flows.get_number_column, ("packets", "bytes", "sampling_rate", "tcp_flags")
    )
    packet_counts = np.where(packet_counts > 0, packet_counts, np.where(is_sflow, 1, np.nan))
    byte_counts = subtract_link_headers(byte_counts, packet_counts, is_sflow * SFLOW_FRAME_BYTES)
    return {
        "start_time": np.where(np.isnan(start), received, start),
        "duration": np.where(is_sflow, 0, (end - start).round(6)),
        "protocol": get_protocol_column(flows, "proto"),
        "src_packets": packet_counts,
        "src_bytes": np.where(byte_counts > 0, byte_counts, np.nan),
        "sensor": flows.get_text_column("sampler_address"),
        "sampling_rate": np.where(rates > 1, rates, np.nan),
        "record_type": RecordType.UNIDIRECTIONAL,
        "tcp_flags": np.where(flags > 0, flags % 256, np.nan),
        "icmp_type": flows.get_number_column("icmp_type"),
        "is_denied": is_dropped(flows.get_number_column("forwarding_status")),
        "observation_point": flows.get_text_column("in_if"),
        "receive_time": received,
    }


FIELDS = (
    *parse_field_specs("bytes"),
    *parse_field_specs("proto", text=True),
    *parse_field_specs("packets dst_port tcp_flags icmp_type sampling_rate forwarding_status", optional=True),
)

LAYOUT = Layout(
    name="goflow2",
    title="goflow2",
    fields=FIELDS,
    record_fields=(*FIELDS, *parse_field_specs("src_port", optional=True)),
    identifiers=parse_field_specs(
        f"{' '.join(START_COLUMNS)} sampler_address src_addr src_port dst_addr", text=True
    ),
    auxiliary=parse_field_specs(" ".join(["type", "in_if", *END_COLUMNS, *RECEIVE_COLUMNS]), text=True),
    labels=parse_field_specs("label", text=True),
    roles={
        "time": ("time_flow_start_ns", "time_flow_start"),
        "src_ip": ("src_addr",),
        "src_port": ("src_port",),
        "dst_ip": ("dst_addr",),
        "dst_port": ("dst_port",),
        "protocol": ("proto",),
    },
    exact_signatures=tuple(f"src_addr dst_addr bytes {name}" for name in (*START_COLUMNS, *RECEIVE_COLUMNS)),
    sparse=True,
    rules=LayoutRules(
        ranges=dict.fromkeys(["src_port", "dst_port"], PORT_RANGE)
        | dict.fromkeys(["packets", "bytes"], NON_NEGATIVE)
    ),
    to_records=map_records,
    default_features="canonical",
)
