"""The mapping of Zeek's conn.log to records."""

from typing import Any

import numpy as np
lazy import pyarrow.compute as pc

from flowsift.schema.batch import FlowBatch
from flowsift.schema.events import find_snapshots
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout_rules import match_values
from flowsift.schema.record_mapping import (
    ESTABLISHED,
    NO_REPLY,
    REJECTED,
    UNKNOWN,
    get_boolean_column,
    get_state_names,
    infer_state_codes,
)
from flowsift.schema.records import RecordType

RECORD_FIELDS = (
    *parse_field_specs("id.resp_p orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes"),
    *parse_field_specs("duration", optional=True),
    *parse_field_specs("proto conn_state", text=True),
    *parse_field_specs("service local_orig local_resp", text=True, optional=True),
    *parse_field_specs("history _node_name _system_name", text=True, optional=True, cased=True),
)
# In SHR and RSTRH, Zeek did not see the originator. In OTH, it saw no handshake and guessed the originator.
TCP_STATES = frozendict(
    dict.fromkeys(["sf", "s1", "s2", "s3", "rsto", "rstr"], ESTABLISHED)
    | dict.fromkeys(["s0", "sh", "rstos0"], NO_REPLY)
    | {"rej": REJECTED}
)


def map_records(flows: FlowBatch) -> dict[str, Any]:
    numbers, texts = flows.get_field_values()
    durations = numbers["duration"].round(6)  # TSV logs keep six decimals, and JSON logs all of them
    is_single_packet = numbers["orig_pkts"] + numbers["resp_pkts"] <= 1
    is_zero = np.isnan(durations) & is_single_packet  # Zeek omits a duration of 0
    sensors = [texts[name].to_arrow() for name in ("_node_name", "_system_name")]
    columns = {
        "duration": np.where(is_zero, 0, durations),
        "src_packets": numbers["orig_pkts"],
        "dst_packets": numbers["resp_pkts"],
        "src_bytes": numbers["orig_ip_bytes"],
        "dst_bytes": numbers["resp_ip_bytes"],
        "state": get_state_names(_compute_state_codes(flows)),
        "service": texts["service"].map_values(lambda names: ",".join(sorted(names.split(",")))),
        "sensor": pc.coalesce(*sensors),
        "src_local": get_boolean_column(flows, "local_orig"),
        "dst_local": get_boolean_column(flows, "local_resp"),
        "record_type": np.where(find_snapshots(flows), RecordType.SNAPSHOT, RecordType.CONNECTION),
    }
    protocols = texts["proto"].map_values(lambda name: name.replace("unknown_transport", ""))
    has_numbers = "ip_proto" in flows.columns
    columns["protocol"] = (
        pc.coalesce(flows.get_string_column("ip_proto"), protocols.to_arrow()) if has_numbers else protocols
    )
    return columns


def _compute_state_codes(flows: FlowBatch) -> np.ndarray:
    numbers, texts = flows.get_field_values()
    by_counts = infer_state_codes(numbers["orig_pkts"], numbers["resp_pkts"])
    by_state = texts["conn_state"].map_to_array(lambda state: TCP_STATES.get(state, UNKNOWN), int)
    # An originator that acknowledges or only resets has had a reply, which the sensor did not see.
    implies_reply = texts["history"].map_to_array(lambda history: "A" in history or history == "R", bool)
    lacks_direction = np.where(by_state == NO_REPLY, implies_reply, False)
    lacks_direction |= (by_state == REJECTED) & (numbers["orig_pkts"] == 0)
    tcp_codes = np.where(lacks_direction, UNKNOWN, by_state)
    has_counts = ~np.isnan(numbers["orig_pkts"] + numbers["resp_pkts"])
    return np.where(match_values(texts["proto"], "tcp") | ~has_counts, tcp_codes, by_counts)
