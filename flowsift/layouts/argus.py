"""Argus flows as `ra` writes them with a delimiter, which includes the binetflow files of Stratosphere."""

import socket
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from flowsift.layouts.record_columns import (
    ETHERNET_HEADER_BYTES,
    get_protocol_column,
    match_pattern,
    match_text,
    parse_time_column,
    reject_cells,
    subtract_link_headers,
)
from flowsift.schema.batch import FlowBatch
from flowsift.schema.duration_units import DurationUnitConverter
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, LayoutRules
from flowsift.schema.parsing import NumericColumns, TextColumns, parse_number, parse_numbers
from flowsift.schema.record_mapping import ESTABLISHED, NO_REPLY, REJECTED, UNKNOWN, get_state_names
from flowsift.schema.records import RecordType

COUNTERS = "TotPkts TotBytes SrcPkts DstPkts SrcBytes DstBytes"
NON_IP_PROTOCOLS = ("man", "arp", "rarp", "llc", "ipx/spx")  # `man` is the sensor's own status record
MAC_ADDRESS_PATTERN = r"(?i)^[0-9a-f]{1,2}(:[0-9a-f]{1,2}){5}$"
VLAN_TAG_BYTES = 4
TIME_ADVICE = "`ra` omits the date by default, so export again with `ra -u`"


@lru_cache(maxsize=4096)
def parse_port(text: str | None) -> float:
    """Parse a decimal or hexadecimal port, or a service name. Raises ValueError for any other text."""
    try:
        return parse_number(text)
    except ValueError:
        try:
            return socket.getservbyname(str(text))
        except OSError:
            raise ValueError(text) from None


def derive_features(numbers: NumericColumns, texts: TextColumns) -> None:
    ports = texts["Dport"]
    numbers["Dport"] = parse_numbers(ports.values, parse_port)[0][ports.codes]
    del texts["Dport"]


def find_non_flows(flows: FlowBatch) -> dict[str, np.ndarray]:
    has_mac_address = match_pattern(flows.get_string_column("SrcAddr"), MAC_ADDRESS_PATTERN)
    return {"Proto is not an IP protocol": has_mac_address | match_text(flows, "Proto", *NON_IP_PROTOCOLS)}


def map_records(flows: FlowBatch) -> dict[str, Any]:
    start, duration = parse_time_column(flows, "StartTime", TIME_ADVICE), flows.get_number_column("Dur")
    if np.isnan(duration).any():
        end = parse_time_column(flows, "LastTime", TIME_ADVICE)
        duration = np.where(np.isnan(duration), (end - start).round(6), duration)
    # With `ra -Zb`, a TCP flow's state is each side's flags, such as FSPA_FSPA.
    states, is_tcp = flows.get_text_column("State").map_values(str.upper), match_text(flows, "Proto", "tcp")
    has_flags = states.map_to_array(lambda state: "_" in state, bool) & is_tcp
    has_syn = states.map_to_array(lambda state: "S" in state.partition("_")[0], bool)
    counts = _split_counts(flows, is_tcp)
    return counts | {
        "start_time": start,
        "duration": duration,
        "src_port": _parse_ports(flows, "Sport"),
        "dst_port": _parse_ports(flows, "Dport"),
        "protocol": get_protocol_column(flows, "Proto"),
        "state": get_state_names(_compute_state_codes(flows, is_tcp, counts)),
        "sensor": flows.get_text_column("SrcId").map_values(lambda name: "" if name == "0.0.0.0" else name),
        "record_type": RecordType.INCREMENT,  # Argus reports an open connection at each status interval
        "is_first": pa.array(has_syn, mask=~has_flags),
    }


def _parse_ports(flows: FlowBatch, name: str) -> np.ndarray:
    """Only the cells that are not decimal numbers are parsed in Python."""
    texts = flows.get_string_column(name)
    is_decimal = pc.ascii_is_decimal(texts).fill_null(True)
    ports = pc.if_else(is_decimal, texts, None).cast(pa.float64()).to_numpy(zero_copy_only=False).copy()
    rows = np.flatnonzero(~is_decimal.to_numpy(zero_copy_only=False))
    ports[rows], invalid_cells = parse_numbers(texts.take(rows), parse_port)
    problem = "is not a number or a known service; export again with `ra -n`"
    reject_cells(
        flows, {int(rows[index]): f"{name} {cell[:40]!r} {problem}" for index, cell in invalid_cells.items()}
    )
    is_invalid = (ports < 0) | (ports > 65535) | (ports % 1 > 0)
    flows.reject_rows(is_invalid, f"{name} is not an integer from 0 to 65535")
    return ports


def _split_counts(flows: FlowBatch, is_tcp: np.ndarray) -> dict[str, np.ndarray]:
    """Return each side's counts, which are NaN where the exported columns give only their sum."""
    # For TCP, the arrow shows who connected. For other protocols, it shows who sent packets.
    is_unanswered = (match_text(flows, "Dir", "->") & ~is_tcp) | (is_tcp & match_text(flows, "State", "req"))
    is_unanswered |= flows.get_text_column("State").map_to_array(lambda state: state.endswith("_"), bool)
    counts: dict[str, np.ndarray] = {}
    for unit, suffix in (("bytes", "Bytes"), ("packets", "Pkts")):
        total, src, dst = (flows.get_number_column(prefix + suffix) for prefix in ("Tot", "Src", "Dst"))
        dst = np.where(np.isnan(dst), total - src, dst)
        dst = np.where(np.isnan(dst) & is_unanswered, 0, dst)
        counts |= {f"src_{unit}": np.where(np.isnan(src), total - dst, src), f"dst_{unit}": dst}
        is_unanswered = dst == 0
    header_bytes = flows.get_text_column("Flgs").map_to_array(_get_link_header_bytes, int)
    for side in ("src", "dst"):
        byte_counts, packet_counts = counts[f"{side}_bytes"], counts[f"{side}_packets"]
        counts[f"{side}_bytes"] = subtract_link_headers(byte_counts, packet_counts, header_bytes)
    return counts


def _get_link_header_bytes(indicators: str) -> int:
    """Flgs names the encapsulation: `e` is Ethernet, and `v` is 802.1Q."""
    return (
        ETHERNET_HEADER_BYTES + VLAN_TAG_BYTES
        if "v" in indicators
        else ETHERNET_HEADER_BYTES * ("e" in indicators)
    )


def _compute_state_codes(flows: FlowBatch, is_tcp: np.ndarray, counts: dict[str, np.ndarray]) -> np.ndarray:
    tcp_codes = flows.get_text_column("State").map_to_array(_classify_tcp_state, int)
    # Without flags, a reset rejects a connection only if it is the sole reply.
    is_sole_reply = (flows.get_number_column("TotPkts") == 2) | (counts["dst_packets"] == 1)
    is_reset = match_text(flows, "State", "rst")
    tcp_codes = np.where(is_reset & is_sole_reply & match_text(flows, "Dir", "->"), REJECTED, tcp_codes)
    is_answered = match_text(flows, "Dir", "<->") | ((counts["src_bytes"] > 0) & (counts["dst_bytes"] > 0))
    return np.where(
        is_tcp, tcp_codes, np.select([is_answered, counts["dst_bytes"] == 0], [ESTABLISHED, NO_REPLY])
    )


def _classify_tcp_state(state: str) -> int:
    src_flags, separator, dst_flags = state.upper().partition("_")
    if not separator:
        is_established = src_flags in ("ACC", "CON", "EST", "FIN", "CLO", "RST")
        return NO_REPLY if src_flags == "REQ" else ESTABLISHED if is_established else UNKNOWN
    if not dst_flags:
        return UNKNOWN if "A" in src_flags else NO_REPLY
    if "R" in dst_flags and not set(dst_flags) & set("SP") and "S" in src_flags and "P" not in src_flags:
        return REJECTED
    return ESTABLISHED if src_flags else UNKNOWN


LAYOUT = Layout(
    name="argus",
    title="Argus",
    fields=(
        *parse_field_specs("Proto Dir", text=True),
        *parse_field_specs("State Dport", text=True, optional=True),
        *parse_field_specs("Flgs", text=True, optional=True, cased=True),
        *parse_field_specs(f"Dur sTos dTos {COUNTERS}", optional=True),
    ),
    identifiers=parse_field_specs("StartTime LastTime SrcAddr Sport DstAddr SrcId", text=True),
    labels=parse_field_specs("Label", text=True),
    roles={
        "time": ("StartTime",),
        "src_ip": ("SrcAddr",),
        "src_port": ("Sport",),
        "dst_ip": ("DstAddr",),
        "dst_port": ("Dport",),
        "protocol": ("Proto",),
    },
    exact_signatures=tuple(
        f"StartTime Proto SrcAddr Sport DstAddr Dport {name}" for name in ("Dir", "State")
    ),
    sparse=True,
    derive=derive_features,
    rules=LayoutRules(
        ranges=dict.fromkeys(["Dur", *COUNTERS.split()], NON_NEGATIVE),
        find_non_flows=find_non_flows,
        check_json_units=DurationUnitConverter("Dur", "StartTime"),
    ),
    to_records=map_records,
    default_features="canonical",
)
