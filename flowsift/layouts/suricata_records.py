"""The mapping of Suricata's flow events to records."""

import re
from typing import Any

import numpy as np

from flowsift.layouts.record_columns import ETHERNET_HEADER_BYTES
from flowsift.schema.batch import FlowBatch
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.record_mapping import NO_REPLY, REJECTED, UNKNOWN, get_state_names, infer_state_codes
from flowsift.schema.records import ACK, RST, SYN

COUNTERS = "flow.pkts_toserver flow.pkts_toclient flow.bytes_toserver flow.bytes_toclient"
RECORD_FIELDS = (
    *parse_field_specs(COUNTERS),
    *parse_field_specs("flow.start flow.end", time=True),
    *parse_field_specs("dest_port", optional=True),
    *parse_field_specs("proto", text=True),
    *parse_field_specs("app_proto tcp.tcp_flags_ts tcp.tcp_flags_tc", text=True, optional=True),
    *parse_field_specs("host", text=True, optional=True, cased=True, repeated=True),
)


def parse_tcp_flags(flags: str) -> int:
    return int(flags, 16) if re.fullmatch("[0-9a-f]{1,2}", flags) else 0


def map_records(flows: FlowBatch) -> dict[str, Any]:
    numbers, texts = flows.get_field_values()
    columns = {
        "duration": np.maximum(numbers["flow.end"] - numbers["flow.start"], 0).round(6),
        "service": texts["app_proto"].map_values(lambda name: "" if name in ("failed", "unknown") else name),
        "sensor": texts["host"],
        "state": get_state_names(_compute_state_codes(flows)),
    }
    for side, direction in (("src", "toserver"), ("dst", "toclient")):
        packets = columns[f"{side}_packets"] = numbers[f"flow.pkts_{direction}"]
        columns[f"{side}_bytes"] = numbers[f"flow.bytes_{direction}"] - ETHERNET_HEADER_BYTES * packets
    return columns


def _compute_state_codes(flows: FlowBatch) -> np.ndarray:
    numbers, texts = flows.get_field_values()
    codes = infer_state_codes(numbers["flow.pkts_toserver"], numbers["flow.pkts_toclient"])
    client_flags = texts["tcp.tcp_flags_ts"].map_to_array(parse_tcp_flags, int)
    server_flags = texts["tcp.tcp_flags_tc"].map_to_array(parse_tcp_flags, int)
    is_rejected = (client_flags & (SYN | ACK) == SYN) & (server_flags & (SYN | RST) == RST)
    # A client that acknowledges has had a reply, which the sensor did not see.
    lacks_direction = (codes == NO_REPLY) & (client_flags & ACK > 0)
    return np.select([is_rejected, lacks_direction], [REJECTED, UNKNOWN], codes)
