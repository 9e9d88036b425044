"""Zeek's conn.log, as TSV or JSON."""

from functools import lru_cache

import numpy as np

from flowsift.layouts.derived_features import (
    SERVICE_PORTS,
    categorize_ports,
    compute_volume_features,
    divide_or_zero,
)
from flowsift.layouts.renamings import ZEEK_RENAMINGS
from flowsift.layouts.zeek_records import RECORD_FIELDS, map_records
from flowsift.schema.duration_units import DurationUnitConverter
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, PORT_RANGE, LayoutRules, PresenceRule, match_values
from flowsift.schema.parsing import NumericColumns, TextColumns

COLUMN_ORDER = """
    ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes conn_state
    local_orig local_resp missed_bytes history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes tunnel_parents
"""
UNSET_FOR_ZERO = "duration orig_bytes resp_bytes missed_bytes"
HISTORY_EVENTS = {
    "client_syn": "S",
    "server_syn_ack": "h",
    "client_ack": "A",
    "client_data": "D",
    "server_data": "d",
    "client_fin": "F",
    "server_fin": "f",
    "client_reset": "R",
    "server_reset": "r",
    "retransmissions": "Tt",
    "anomalies": "CcIiQqWwGg",
}


@lru_cache(maxsize=16_384)
def count_events(history: str) -> tuple[int, ...]:
    return tuple(sum(map(history.count, letters)) for letters in HISTORY_EVENTS.values())


def derive_features(numbers: NumericColumns, texts: TextColumns) -> None:
    for name in UNSET_FOR_ZERO.split():
        numbers[name] = np.where(np.isnan(numbers[name]), 0, numbers[name])
    # TSV logs keep six decimals, and JSON logs all of them.
    numbers["duration"] = numbers["duration"].round(6)
    packets = numbers["orig_pkts"], numbers["resp_pkts"]
    numbers |= compute_volume_features(
        numbers["duration"], packets, (numbers["orig_ip_bytes"], numbers["resp_ip_bytes"])
    )
    numbers["client_payload_share"] = divide_or_zero(numbers["orig_bytes"], numbers["orig_ip_bytes"])
    numbers["server_payload_share"] = divide_or_zero(numbers["resp_bytes"], numbers["resp_ip_bytes"])
    texts["history"] = texts["history"].map_values(lambda history: history[:64])
    events = np.array(list(map(count_events, texts["history"].values)), np.float32)
    event_columns = events.reshape(-1, len(HISTORY_EVENTS)).T.take(texts["history"].codes, axis=1)
    numbers |= dict(zip(HISTORY_EVENTS, event_columns, strict=True))
    texts["service"] = texts["service"].map_values(lambda services: ",".join(sorted(services.split(","))))
    texts["port_group"] = categorize_ports(numbers["id.resp_p"])


def _is_tcp(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    return match_values(texts["proto"], "tcp")


def _is_tcp_or_udp(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    return match_values(texts["proto"], "tcp", "udp")


def _has_history(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    """Packets with an unparsable transport header are counted, but leave state OTH and no history."""
    has_state = ~match_values(texts["conn_state"], "oth", "")
    has_reply = (numbers["orig_pkts"] > 0) & (numbers["resp_pkts"] > 0)
    return _is_tcp_or_udp(numbers, texts) & (has_state | has_reply)


def _has_duration(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    """Zeek sets the duration and both payload counts together, whenever the duration is not 0."""
    has_handshake = _is_tcp(numbers, texts) & match_values(texts["conn_state"], "sf", "s1", "s2", "s3")
    return (
        has_handshake | (numbers["duration"] > 0) | (numbers["orig_bytes"] > 0) | (numbers["resp_bytes"] > 0)
    )


def _may_have_duration(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    """Packets with a bad checksum are not counted, so a flow of 0 packets can have a duration."""
    return numbers["orig_pkts"] + numbers["resp_pkts"] != 1


def _has_content_gap(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    return texts["history"].map_to_array(lambda history: "g" in history.lower(), bool)


def _may_have_payload(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    has_payload = (numbers["orig_bytes"] > 0) | (numbers["resp_bytes"] > 0)
    return match_values(texts["proto"], "udp") | (_is_tcp(numbers, texts) & has_payload)


def _is_service_exchange(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    has_exchange = (numbers["orig_bytes"] > 0) & (numbers["resp_bytes"] > 0)
    return (
        has_exchange & match_values(texts["conn_state"], "sf") & np.isin(numbers["id.resp_p"], SERVICE_PORTS)
    )


RULES = LayoutRules(
    ranges=dict.fromkeys(["id.orig_p", "id.resp_p"], PORT_RANGE)
    | dict.fromkeys(
        f"orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes {UNSET_FOR_ZERO}".split(), NON_NEGATIVE
    ),
    presence=(
        PresenceRule("history", _has_history, _is_tcp_or_udp, _has_history, tuple(HISTORY_EVENTS)),
        PresenceRule("service", possible=_may_have_payload, typical=_is_service_exchange),
        PresenceRule("missed_bytes", required=_has_content_gap, possible=_has_content_gap),
        *(
            PresenceRule(name, _has_duration, _may_have_duration, _has_duration, derived_features)
            for name, derived_features in {
                "duration": ("seconds_per_packet", "bytes_per_second"),
                "orig_bytes": ("client_payload_share",),
                "resp_bytes": ("server_payload_share",),
            }.items()
        ),
    ),
    check_json_units=DurationUnitConverter("duration", "ts"),
    flow_events=("conn_red",),  # Corelight's reduced log
    aggregate_events=("conn_agg",),
    snapshot_events=("open_conn", "conn_long"),
)

LAYOUT = Layout(
    name="zeek",
    title="Zeek conn.log",
    detection_order=50,
    fields=(
        *parse_field_specs("id.resp_p orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes"),
        *parse_field_specs(UNSET_FOR_ZERO, optional=True),
        *parse_field_specs("proto conn_state", text=True),
        *parse_field_specs("service", text=True, optional=True),
        *parse_field_specs("history", text=True, optional=True, cased=True),
    ),
    identifiers=parse_field_specs("ts uid id.orig_h id.orig_p id.resp_h community_id", text=True),
    fallback_times=parse_field_specs("_time @timestamp", text=True, repeated=True),
    number_time_format="epoch",
    labels=parse_field_specs("label detailed_label|det_label", text=True),
    roles={
        "time": ("ts",),
        "src_ip": ("id.orig_h",),
        "src_port": ("id.orig_p",),
        "dst_ip": ("id.resp_h",),
        "dst_port": ("id.resp_p",),
        "protocol": ("ip_proto", "proto"),
        "uid": ("uid",),
        "community_id": ("community_id",),
    },
    excluded_columns={
        **dict.fromkeys(["local_orig", "local_resp"], "depends on the sensor's location, not on the flow"),
        "tunnel_parents": "identifier",
    },
    families={"portscan": "horizontal-portscan|PartOfAHorizontalPortScan", "c&c": "c&c|cc"},
    headerless=tuple(
        (*COLUMN_ORDER.split(), *extra) for extra in [(), ("ip_proto",), ("label", "detailed_label")]
    ),
    sparse=True,
    renamings=ZEEK_RENAMINGS,
    event=("_path", "conn"),
    derive=derive_features,
    to_records=map_records,
    reply_counters=("resp_pkts",),
    unanswered_states={"conn_state": ("s0", "rej")},
    record_fields=RECORD_FIELDS,
    auxiliary=parse_field_specs("ip_proto", text=True),
    rules=RULES,
)
