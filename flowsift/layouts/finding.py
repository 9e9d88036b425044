"""Findings, as `flowsift detect` writes them. Their rows are behaviours, so they map to no flows."""

from flowsift.schema.fields import Field, parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, LayoutRules

BUILTIN_SCORE = "builtin_score"
# The keys of `detection.candidates.MEASUREMENTS`. Stored models refer to them by name.
MEASUREMENT_NAMES = """
    conversation_count source_count destination_count port_count answered_host_count answered_port_count
    failed_share probe_share span held_duration max_duration src_bytes dst_bytes burst_packets typical_bytes
    max_flow_bytes size_regularity cycle_count interval regularity jitter peak_flows_per_minute active_hours
    coverage host_span host_share client_count resolver_count destination_delay port_rarity
    is_protocol_unrecognized is_unresolved has_name is_remote_shell has_large_session flagged_count
""".split()

LAYOUT = Layout(
    name="finding",
    title="finding",
    fields=(
        *parse_field_specs("type direction", text=True),
        *parse_field_specs(f"{BUILTIN_SCORE}|evidence.{BUILTIN_SCORE} flow_count"),
        Field("dst_port", optional=True),
        *(
            Field(name, optional=True, aliases=(f"evidence.measurements.{name}",))
            for name in MEASUREMENT_NAMES
        ),
    ),
    identifiers=parse_field_specs("id first_seen src_ip dst_ip", text=True),
    auxiliary=parse_field_specs("severity summary explanation|evidence.explanation", text=True),
    labels=parse_field_specs("label", text=True),
    roles={
        "uid": ("id",),
        "time": ("first_seen",),
        "src_ip": ("src_ip",),
        "dst_ip": ("dst_ip",),
        "dst_port": ("dst_port",),
    },
    signature=("id", "type", BUILTIN_SCORE),
    rules=LayoutRules(
        ranges={BUILTIN_SCORE: (0, 1)} | dict.fromkeys(["flow_count", *MEASUREMENT_NAMES], NON_NEGATIVE)
    ),
)
