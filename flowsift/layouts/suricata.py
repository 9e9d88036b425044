"""Flow events in Suricata's EVE log."""

import numpy as np

from flowsift.layouts.derived_features import SERVICE_PORTS, categorize_ports, compute_volume_features
from flowsift.layouts.renamings import SURICATA_RENAMINGS
from flowsift.layouts.suricata_records import COUNTERS, RECORD_FIELDS, map_records, parse_tcp_flags
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, PORT_RANGE, LayoutRules, PresenceRule, match_values
from flowsift.schema.parsing import NumericColumns, TextColumns

TCP_FLAGS = {"fin": 0x01, "syn": 0x02, "reset": 0x04, "push": 0x08, "ack": 0x10}


def derive_features(numbers: NumericColumns, texts: TextColumns) -> None:
    numbers["duration"] = np.maximum(numbers["flow.end"] - numbers["flow.start"], 0).round(6)
    del numbers["flow.start"], numbers["flow.end"]
    packets = numbers["flow.pkts_toserver"], numbers["flow.pkts_toclient"]
    byte_counts = numbers["flow.bytes_toserver"], numbers["flow.bytes_toclient"]
    numbers |= compute_volume_features(numbers["duration"], packets, byte_counts)
    for side, column in [("client", "tcp.tcp_flags_ts"), ("server", "tcp.tcp_flags_tc")]:
        bits = texts[column].map_to_array(parse_tcp_flags, int)
        del texts[column]
        numbers |= {f"{side}_{flag}": (bits & bit > 0).astype(float) for flag, bit in TCP_FLAGS.items()}
    texts["port_group"] = categorize_ports(numbers["dest_port"])


def _is_flow(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    return ~np.isnan(numbers["flow.pkts_toserver"])


def _is_tcp(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    return match_values(texts["proto"], "tcp")


def _is_icmp(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    return match_values(texts["proto"], "icmp", "ipv6-icmp")


def _is_tcp_or_udp(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    return match_values(texts["proto"], "tcp", "udp")


def _has_tcp_session(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    """Without a tracked session, Suricata writes flags `00` and no state."""
    return texts["tcp.tcp_flags_ts"].map_to_array(parse_tcp_flags, int) > 0


def _may_have_payload(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    has_push = texts["tcp.tcp_flags_ts"].map_to_array(parse_tcp_flags, int) & TCP_FLAGS["push"] > 0
    return match_values(texts["proto"], "udp") | has_push


def _is_service_exchange(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    has_reply = numbers["flow.pkts_toclient"] > 0
    return _may_have_payload(numbers, texts) & has_reply & np.isin(numbers["dest_port"], SERVICE_PORTS)


RULES = LayoutRules(
    ranges=dict.fromkeys(["src_port", "dest_port"], PORT_RANGE)
    | dict.fromkeys(["icmp_type", "icmp_code"], (0, 255))
    | dict.fromkeys(COUNTERS.split(), NON_NEGATIVE),
    presence=(
        PresenceRule("dest_port", _is_tcp_or_udp, derived_features=("port_group",)),
        PresenceRule("icmp_type", _is_icmp),
        PresenceRule("icmp_code", _is_icmp),
        PresenceRule("flow.state", _is_flow),
        PresenceRule("tcp.state", _has_tcp_session),
        PresenceRule(
            "tcp.tcp_flags_ts", _is_tcp, derived_features=tuple(f"client_{flag}" for flag in TCP_FLAGS)
        ),
        PresenceRule(
            "tcp.tcp_flags_tc", _is_tcp, derived_features=tuple(f"server_{flag}" for flag in TCP_FLAGS)
        ),
        PresenceRule("app_proto", possible=_may_have_payload, typical=_is_service_exchange),
    ),
)

LAYOUT = Layout(
    name="suricata",
    title="Suricata EVE",
    detection_order=60,
    fields=(
        *parse_field_specs(COUNTERS),
        *parse_field_specs("flow.start flow.end", time=True),
        *parse_field_specs("dest_port icmp_type icmp_code", optional=True),
        *parse_field_specs("proto", text=True),
        *parse_field_specs(
            "app_proto flow.state tcp.state tcp.tcp_flags_ts tcp.tcp_flags_tc", text=True, optional=True
        ),
    ),
    identifiers=parse_field_specs("timestamp flow_id src_ip src_port dest_ip community_id", text=True),
    number_time_format="epoch",
    labels=parse_field_specs("label detailed_label", text=True),
    roles={
        "time": ("flow.start",),
        "src_ip": ("src_ip",),
        "src_port": ("icmp_type", "src_port"),
        "dst_ip": ("dest_ip",),
        "dst_port": ("icmp_code", "dest_port"),
        "protocol": ("proto",),
        "uid": ("flow_id",),
        "community_id": ("community_id",),
    },
    excluded_columns={
        "flow.alerted": "another detector's verdict",
        "flow.reason": "depends on when the sensor stopped",
    },
    signature=("event_type", "flow_id"),  # a log may begin with events other than flows
    sparse=True,
    renamings=SURICATA_RENAMINGS,
    event=("event_type", "flow"),
    envelope="event",
    derive=derive_features,
    to_records=map_records,
    reply_counters=("flow.pkts_toclient",),
    unanswered_states={"tcp.tcp_flags_tc": ("04", "14")},  # RST, and RST with ACK
    record_fields=RECORD_FIELDS,
    rules=RULES,
)
