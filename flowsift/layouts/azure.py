"""The flow tuples of Azure's virtual network flow logs and NSG flow logs (versions 1 and 2)."""

from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.layouts.record_columns import (
    get_protocol_column,
    match_text,
    parse_time_column,
    subtract_link_headers,
)
from flowsift.schema.batch import FlowBatch
from flowsift.schema.envelope import Envelope
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, PORT_RANGE, LayoutRules
from flowsift.schema.records import RecordType

TIME_RESOLUTION_SECONDS = 60
CONNECTION_COLUMNS = ("tuple_time", "src_ip", "dst_ip", "src_port", "dst_port", "protocol", "direction")
COUNTERS = ("src_packets", "src_bytes", "dst_packets", "dst_bytes")
ENVELOPES = (
    Envelope(
        "properties.flows[].flows[].flowTuples[]",
        keep=("mac",),
        columns=(*CONNECTION_COLUMNS, "decision", "flow_state", *COUNTERS),  # version 1 ends at the decision
    ),
    Envelope(
        "flowRecords.flows[].flowGroups[].flowTuples[]",
        keep=("macAddress",),
        columns=(*CONNECTION_COLUMNS, "flow_state", "encryption", *COUNTERS),
    ),
)


def map_records(flows: FlowBatch) -> dict[str, Any]:
    is_first = match_text(flows, "flow_state", "b", "d")  # begin and deny; neither has statistics
    is_continued = match_text(flows, "flow_state", "c", "e")
    counts = {name: np.where(is_first, np.nan, flows.get_number_column(name)) for name in COUNTERS}
    for side in ("src", "dst"):
        counts[f"{side}_bytes"] = subtract_link_headers(counts[f"{side}_bytes"], counts[f"{side}_packets"])
    return counts | {
        "start_time": parse_time_column(flows, "tuple_time"),
        "protocol": get_protocol_column(flows, "protocol"),
        "sensor": flows.get_text_column("mac").map_values(str.upper),
        "record_type": RecordType.INCREMENT,
        "is_denied": match_text(flows, "decision", "d") | match_text(flows, "flow_state", "d"),
        "is_first": pa.array(is_first, mask=~(is_first | is_continued)),
        "time_resolution": TIME_RESOLUTION_SECONDS,
    }


FIELDS = (
    *parse_field_specs("dst_port"),
    *parse_field_specs("protocol direction", text=True),
    *parse_field_specs("decision flow_state", text=True, optional=True),
    *parse_field_specs(" ".join(COUNTERS), optional=True),
)

LAYOUT = Layout(
    name="azure",
    title="Azure",
    fields=FIELDS,
    record_fields=(*FIELDS, *parse_field_specs("src_port", optional=True)),
    identifiers=parse_field_specs("tuple_time mac|macAddress src_ip src_port dst_ip", text=True),
    labels=parse_field_specs("label", text=True),
    roles={"time": ("tuple_time",)} | {name: (name,) for name in CONNECTION_COLUMNS[1:-1]},
    exact_signatures=("tuple_time src_ip dst_ip",),
    sparse=True,
    envelopes=ENVELOPES,
    rules=LayoutRules(
        ranges=dict.fromkeys(["src_port", "dst_port"], PORT_RANGE) | dict.fromkeys(COUNTERS, NON_NEGATIVE)
    ),
    to_records=map_records,
    default_features="canonical",
)
