"""nfdump's CSV and JSON output. A field's aliases are its names in the other forms and releases."""

from typing import Any

import numpy as np

from flowsift.layouts.record_columns import (
    get_protocol_column,
    is_dropped,
    parse_flag_letters,
    parse_time_column,
)
from flowsift.schema.batch import FlowBatch
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, PORT_RANGE, LayoutRules
from flowsift.schema.records import RecordType

COUNTERS = ("in_packets", "in_bytes", "out_packets", "out_bytes")
FOOTER_PATTERN = r"No matching flows|Summary(:.*)?|flows,bytes,packets,avg_bps,avg_pps,avg_bpp|\d+(,\d+){5}"


def map_records(flows: FlowBatch) -> dict[str, Any]:
    start, duration = parse_time_column(flows, "first"), flows.get_number_column("duration")
    if np.isnan(duration).any():
        duration = np.where(np.isnan(duration), (parse_time_column(flows, "last") - start).round(3), duration)
    src_packets, src_bytes, dst_packets, dst_bytes = map(flows.get_number_column, COUNTERS)
    # FortiOS repeats the input counts as output. Cisco ASA has no packet counts.
    is_bidirectional = (dst_bytes > 0) & ((dst_bytes != src_bytes) | (dst_packets != src_packets))
    lacks_packets = src_packets + np.nan_to_num(dst_packets) == 0
    # In CSV, ICMP's port is 256 * type + code, or `type.code` in newer releases.
    dst_ports = flows.get_number_column("dst_port")
    icmp_types = flows.get_number_column("icmp_type")
    port_types = np.floor(np.where(dst_ports < 256, dst_ports, dst_ports / 256))
    routers = flows.get_text_column("ip4_router" if "ip4_router" in flows.columns else "ip6_router")
    return {
        "start_time": start,
        "duration": duration,
        "protocol": get_protocol_column(flows, "proto"),
        "src_packets": np.where(lacks_packets, np.nan, src_packets),
        "src_bytes": src_bytes,
        "dst_packets": np.where(is_bidirectional & ~lacks_packets, dst_packets, np.nan),
        "dst_bytes": np.where(is_bidirectional, dst_bytes, np.nan),
        "sensor": routers.map_values(lambda address: "" if address == "0.0.0.0" else address),
        "record_type": np.where(is_bidirectional, RecordType.INCREMENT, RecordType.UNIDIRECTIONAL),
        "tcp_flags": flows.get_text_column("tcp_flags").map_to_array(parse_flag_letters, float),
        "icmp_type": np.where(np.isnan(icmp_types), port_types, icmp_types),
        "is_denied": is_dropped(flows.get_number_column("fwd_status")),
        "observation_point": flows.get_text_column("input_snmp"),
        "time_resolution": (start % 1 == 0).astype(int),  # older releases' CSV has whole seconds
        "receive_time": parse_time_column(flows, "received"),
    }


FIELDS = (
    *parse_field_specs("in_packets|ipkt|packets in_bytes|ibyt|bytes"),
    *parse_field_specs("proto|pr", text=True),
    *parse_field_specs(
        "out_packets|opkt out_bytes|obyt duration|td dst_port|dp icmp_type fwd_status|fwd", optional=True
    ),
    *parse_field_specs("tcp_flags|flg|flags", text=True, optional=True),
)

LAYOUT = Layout(
    name="nfdump",
    title="nfdump",
    fields=FIELDS,
    record_fields=(*FIELDS, *parse_field_specs("src_port|sp", optional=True)),
    identifiers=parse_field_specs(
        """first|t_first|ts|firstSeen last|t_last|te|lastSeen src_addr|src4_addr|sa src6_addr src_port|sp
        dst_addr|dst4_addr|da dst6_addr""",
        text=True,
    ),
    auxiliary=parse_field_specs(
        "received|tr ip4_router|ra|routerIP ip6_router input_snmp|in|input", text=True
    ),
    labels=parse_field_specs("label", text=True),
    roles={
        "time": ("first",),
        "src_ip": ("src6_addr", "src_addr"),
        "src_port": ("src_port",),
        "dst_ip": ("dst6_addr", "dst_addr"),
        "dst_port": ("dst_port",),
        "protocol": ("proto",),
    },
    exact_signatures=(
        "ts sa da sp dp pr ipkt ibyt",
        "firstSeen srcAddr dstAddr proto packets bytes",
        "firstSeen srcAddr dstAddr proto inPackets inBytes",
        "src4_addr dst4_addr proto in_packets in_bytes",
        "src6_addr dst6_addr proto in_packets in_bytes",
    ),
    footer_pattern=FOOTER_PATTERN,
    sparse=True,
    rules=LayoutRules(
        ranges=dict.fromkeys(["src_port", "dst_port"], PORT_RANGE) | dict.fromkeys(COUNTERS, NON_NEGATIVE)
    ),
    to_records=map_records,
    default_features="canonical",
)
