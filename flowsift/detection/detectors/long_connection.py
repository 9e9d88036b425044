"""A host holds a connection open for hours, alone or by reconnecting."""

from flowsift.detection.detectors.shared_signals import DESTINATION_SIGNALS
from flowsift.detection.detectors.specification import (
    BehaviorDetector,
    Candidate,
    Signal,
    scale_logarithmically,
    select_channels,
)
from flowsift.detection.formatting import describe_prevalence, describe_targets, format_bytes, format_duration

MIN_HELD_SECONDS = 3600
MIN_CONNECTION_SECONDS = 900


def _summarize(candidate: Candidate) -> str:
    connections = (
        "a connection" if candidate["flow_count"] == 1 else f"{candidate['flow_count']:,.0f} connections"
    )
    return (
        f"{candidate['src_ip']} held {connections} to {describe_targets(candidate)} open for "
        f"{format_duration(candidate['held_duration'])}, sending {format_bytes(candidate['src_bytes'])} and "
        f"receiving {format_bytes(candidate['dst_bytes'])}{describe_prevalence(candidate)}"
    )


DETECTOR = BehaviorDetector(
    finding_type="long_connection",
    technique_id="T1071",
    technique_name="Application Layer Protocol",
    selection=select_channels(f"""
        least(sum(total_duration), (max(last_ms) - min(first_ms)) / 1000) >= {MIN_HELD_SECONDS}
        AND max(max_duration) >= {MIN_CONNECTION_SECONDS} AND NOT bool_or(is_infrastructure OR is_reply)
    """),
    base_log_odds=-3.4,
    signals=(
        Signal("it stayed open for many hours", 1.4, scale_logarithmically("held_duration", 3600, 86_400)),
        Signal("it lasts as long as the host is active", 1.0, "held_duration / greatest(host_span, 1)"),
        Signal(
            "Telnet or IRC leaves the network",
            1.5,
            "direction <> 'internal' AND (dst_port IN (23, 2323, 6667) OR service = 'irc')",
        ),
        Signal("an outside host holds a remote login", 1.2, "direction = 'inbound' AND is_remote_shell = 1"),
        Signal(
            "it carries a stream, not a heartbeat",
            -2.0,
            scale_logarithmically("(src_bytes + dst_bytes) / held_duration", 1000, 30_000),
        ),
        *DESTINATION_SIGNALS,
    ),
    summarize=_summarize,
    is_channel_detector=True,
    min_score=0.1,
)
