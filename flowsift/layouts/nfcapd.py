"""The records that `flowsift.readers.nfdump` decodes from nfcapd files and packet captures."""

from dataclasses import replace
from typing import Any

from flowsift.layouts import canonical
from flowsift.schema.batch import FlowBatch
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.record_mapping import get_boolean_column
from flowsift.schema.timestamps import parse_times

NUMBERS = "record_type tcp_flags icmp_type"


def map_records(flows: FlowBatch) -> dict[str, Any]:
    return canonical.map_records(flows) | {
        **{name: flows.get_number_column(name) for name in NUMBERS.split()},
        "is_denied": get_boolean_column(flows, "is_denied"),
        "observation_point": flows.get_string_column("observation_point"),
        "receive_time": parse_times(flows.columns.get("receive_time", [None] * len(flows)), "epoch"),
    }


LAYOUT = replace(
    canonical.LAYOUT,
    name="nfcapd",
    title="nfcapd or packet capture",
    detection_order=14,
    fields=(*canonical.LAYOUT.fields, *parse_field_specs(NUMBERS, optional=True)),
    auxiliary=(
        *canonical.LAYOUT.auxiliary,
        *parse_field_specs("is_denied observation_point receive_time", text=True),
    ),
    signature=("record_type", "observation_point", "receive_time"),
    to_records=map_records,
)
