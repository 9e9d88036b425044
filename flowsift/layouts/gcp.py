"""Google Cloud VPC flow logs: Cloud Logging entries, and their flattened forms in BigQuery and CSV."""

from typing import Any

import numpy as np

from flowsift.layouts.record_columns import get_protocol_column, map_time_range, match_pattern, match_text
from flowsift.schema.batch import FlowBatch
from flowsift.schema.envelope import Envelope
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, PORT_RANGE, LayoutRules
from flowsift.schema.records import RecordType

TIME_RESOLUTION_SECONDS = 5  # the shortest aggregation interval
IPV4_HEADER_BYTES, IPV6_HEADER_BYTES = 20, 40
TRANSPORT_HEADER_BYTES = frozendict(
    {"6": 20, "17": 8, "1": 8, "58": 8}
)  # by protocol number, without options
COUNTERS = "bytes_sent packets_sent bytes_dropped packets_dropped"


def map_records(flows: FlowBatch) -> dict[str, Any]:
    protocols = get_protocol_column(flows, "connection.protocol")
    is_ipv6 = match_pattern(flows.get_string_column("connection.src_ip"), ":")
    header_bytes = np.where(is_ipv6, IPV6_HEADER_BYTES, IPV4_HEADER_BYTES)
    header_bytes += protocols.map_to_array(lambda protocol: TRANSPORT_HEADER_BYTES.get(protocol, 0), int)
    packet_counts = flows.get_number_column("packets_sent", "packets_dropped")
    payload_bytes = flows.get_number_column("bytes_sent", "bytes_dropped")
    # Such a drop is also in the counts of another record.
    is_repeated = match_text(flows, "throughput_inclusion", "included")
    return map_time_range(flows, "start_time", "end_time") | {
        "protocol": protocols,
        "src_packets": np.where(is_repeated, np.nan, packet_counts),
        "src_bytes": np.where(is_repeated, np.nan, payload_bytes + header_bytes * packet_counts),
        "record_type": RecordType.UNIDIRECTIONAL,
        "is_denied": match_text(flows, "disposition", "dropped"),
        "observation_point": flows.get_text_column("reporter"),
        "time_resolution": TIME_RESOLUTION_SECONDS,
    }


FIELDS = (
    *parse_field_specs("connection.protocol|protocol", text=True),
    *parse_field_specs(f"connection.dest_port|dest_port {COUNTERS}", optional=True),
)

LAYOUT = Layout(
    name="gcp-vpc",
    title="Google Cloud VPC",
    fields=FIELDS,
    record_fields=(*FIELDS, *parse_field_specs("connection.src_port|src_port", optional=True)),
    identifiers=parse_field_specs(
        """start_time end_time connection.src_ip|src_ip connection.src_port|src_port
        connection.dest_ip|dest_ip""",
        text=True,
    ),
    auxiliary=parse_field_specs("reporter disposition throughput_inclusion", text=True),
    labels=parse_field_specs("label", text=True),
    roles={
        "time": ("start_time",),
        "src_ip": ("connection.src_ip",),
        "src_port": ("connection.src_port",),
        "dst_ip": ("connection.dest_ip",),
        "dst_port": ("connection.dest_port",),
        "protocol": ("connection.protocol",),
    },
    # Firewall rules logging has the same `connection` object, but no start_time.
    exact_signatures=("connection.src_ip connection.dest_ip start_time", "src_ip dest_ip reporter"),
    sparse=True,
    envelope="jsonPayload",
    envelopes=(Envelope("jsonPayload"), Envelope("json_payload")),  # as JSON text, in a table's column
    rules=LayoutRules(
        ranges=dict.fromkeys(["connection.src_port", "connection.dest_port"], PORT_RANGE)
        | dict.fromkeys(COUNTERS.split(), NON_NEGATIVE)
    ),
    to_records=map_records,
    default_features="canonical",
)
