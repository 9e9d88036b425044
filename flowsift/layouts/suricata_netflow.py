"""Netflow events in Suricata's EVE log, and in AWS Network Firewall's flow logs: one for each direction."""

from typing import Any

import numpy as np

from flowsift.layouts.record_columns import (
    ETHERNET_HEADER_BYTES,
    get_protocol_column,
    map_time_range,
    match_text,
    subtract_link_headers,
)
from flowsift.layouts.suricata_records import parse_tcp_flags
from flowsift.schema.batch import FlowBatch
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, PORT_RANGE, LayoutRules
from flowsift.schema.records import RecordType


def map_records(flows: FlowBatch) -> dict[str, Any]:
    packet_counts, byte_counts = map(flows.get_number_column, ("netflow.pkts", "netflow.bytes"))
    # AWS Network Firewall receives IP packets without a link header.
    header_bytes = match_text(flows, "firewall_name", "") * ETHERNET_HEADER_BYTES
    flags = flows.get_text_column("tcp.tcp_flags").map_values(str.lower).map_to_array(parse_tcp_flags, int)
    services = flows.get_text_column("app_proto")
    return map_time_range(flows, "netflow.start", "netflow.end") | {
        "protocol": get_protocol_column(flows, "proto"),
        "src_packets": packet_counts,
        "src_bytes": subtract_link_headers(byte_counts, packet_counts, header_bytes),
        "service": services.map_values(lambda name: "" if name in ("failed", "unknown") else name),
        "record_type": RecordType.UNIDIRECTIONAL,
        "tcp_flags": np.where(flags > 0, flags, np.nan),  # 00 without a tracked session
        "icmp_type": flows.get_number_column("icmp_type"),
    }


FIELDS = (
    *parse_field_specs("netflow.pkts netflow.bytes"),
    *parse_field_specs("dest_port icmp_type", optional=True),
    *parse_field_specs("proto", text=True),
    *parse_field_specs("app_proto tcp.tcp_flags", text=True, optional=True),
)

LAYOUT = Layout(
    name="suricata-netflow",
    title="Suricata netflow",
    detection_order=59,  # before `suricata`, whose signature matches any EVE log
    fields=FIELDS,
    record_fields=(*FIELDS, *parse_field_specs("src_port", optional=True)),
    identifiers=parse_field_specs("netflow.start netflow.end flow_id src_ip src_port dest_ip", text=True),
    auxiliary=parse_field_specs("firewall_name", text=True),
    labels=parse_field_specs("label detailed_label", text=True),
    roles={
        "time": ("netflow.start",),
        "src_ip": ("src_ip",),
        "src_port": ("src_port",),
        "dst_ip": ("dest_ip",),
        "dst_port": ("dest_port",),
        "protocol": ("proto",),
        "uid": ("flow_id",),
    },
    # Flow events describe the same connections in more detail. Alerts also have `flow`, but no `flow.end`.
    exact_signatures=("netflow.pkts netflow.bytes src_ip dest_ip !flow.end",),
    sparse=True,
    event=("event_type", "netflow"),
    envelope="event",
    rules=LayoutRules(
        ranges=dict.fromkeys(["src_port", "dest_port"], PORT_RANGE)
        | dict.fromkeys(["netflow.pkts", "netflow.bytes"], NON_NEGATIVE)
    ),
    to_records=map_records,
    default_features="canonical",
)
