"""Canonical flows, as `flowsift convert` writes them."""

from typing import Any

from flowsift.layouts import zeek
from flowsift.layouts.canonical_features import derive_features
from flowsift.schema.batch import FlowBatch
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, PORT_RANGE, LayoutRules
from flowsift.schema.record_mapping import STATES, get_boolean_column

QUANTITIES = "duration src_packets dst_packets src_bytes dst_bytes sampling_rate"
FLAGS = "src_local dst_local dns_resolved"


def map_records(flows: FlowBatch) -> dict[str, Any]:
    numbers, texts = flows.get_field_values()
    is_invalid = texts["state"].map_to_array(lambda state: state not in ("", *STATES), bool)
    for row in is_invalid.nonzero()[0].tolist():
        flows.errors.setdefault(
            row, f"state is {texts['state'][row][:60]!r}; expected one of {', '.join(STATES)}"
        )
    return {
        **{name: numbers[name] for name in QUANTITIES.split()},
        **{name: get_boolean_column(flows, name) for name in FLAGS.split()},
        **{name: flows.get_string_column(name) for name in ("domain", "sensor")},
        **{name: texts[name] for name in ("state", "service")},
    }


LAYOUT = Layout(
    name="canonical",
    title="flowsift canonical",
    detection_order=15,
    fields=(
        *parse_field_specs(f"dst_port {QUANTITIES}", optional=True),
        *parse_field_specs(f"protocol state service {FLAGS}", text=True, optional=True),
    ),
    identifiers=parse_field_specs("start_time flow_id src_ip src_port dst_ip", text=True),
    auxiliary=parse_field_specs("domain sensor", text=True),
    labels=parse_field_specs("label", text=True),
    roles={
        "time": ("start_time",),
        "uid": ("flow_id",),
        **{name: (name,) for name in ("src_ip", "src_port", "dst_ip", "dst_port", "protocol")},
    },
    signature=tuple(
        "start_time src_ip dst_ip protocol src_packets dst_packets src_bytes dst_bytes state".split()
    ),
    rules=LayoutRules(
        ranges=dict.fromkeys(["src_port", "dst_port"], PORT_RANGE)
        | dict.fromkeys(QUANTITIES.split(), NON_NEGATIVE)
    ),
    families=zeek.LAYOUT.families,
    derive=derive_features,
    to_records=map_records,
    reply_counters=("dst_packets",),
    unanswered_states={"state": ("no_reply", "rejected")},
    default_features="canonical",
)
