"""A host keeps contacting one peer, answered or not.

Regularity alone is a weak sign, because benign services are more regular than malware. The score weighs
persistence together with what is unusual about the destination.
"""

from flowsift.detection.detectors.shared_signals import DESTINATION_SIGNALS
from flowsift.detection.detectors.specification import (
    BehaviorDetector,
    Candidate,
    Signal,
    scale_logarithmically,
    select_channels,
)
from flowsift.detection.formatting import describe_prevalence, describe_targets, format_duration
from flowsift.detection.ports import CLIENT_PORTS

MIN_CYCLE_COUNT = 8
MIN_SPAN_SECONDS = 300
MIN_INBOUND_SPAN_SECONDS = 3600  # crawlers and password guessers are regular for minutes
MIN_REGULARITY = 0.75
MIN_IRREGULAR_CYCLE_COUNT = 100  # a channel that retries this often is persistent without being periodic
MIN_SUSPICIOUS_CYCLE_COUNT = 30  # the same, on an unusual port or without an answer
# A peer-to-peer node keeps many unnamed peers on unusual ports. They are one behaviour.
MIN_PEER_TO_PEER_CHANNEL_COUNT = 10

_CHANNELS = select_channels(f"""
    max(cycle_count) >= CASE
        WHEN max(regularity) >= {MIN_REGULARITY} THEN {MIN_CYCLE_COUNT}
        WHEN bool_and(dst_port NOT IN {CLIENT_PORTS}) OR sum(failed_count) > sum(flow_count) / 2
            THEN {MIN_SUSPICIOUS_CYCLE_COUNT}
        ELSE {MIN_IRREGULAR_CYCLE_COUNT} END
    AND max(last_ms) - min(first_ms)
        >= 1000 * if(min(direction) = 'inbound', {MIN_INBOUND_SPAN_SECONDS}, {MIN_SPAN_SECONDS})
    AND NOT bool_or(is_infrastructure OR is_reply)
    -- An outside host that keeps probing a closed port is noise.
    AND (min(direction) <> 'inbound' OR sum(probe_count) < sum(flow_count) / 2)
""")


def _summarize(candidate: Candidate) -> str:
    interval = format_duration(candidate["interval"])
    rhythm = (
        f"every {interval}"
        if candidate["regularity"] >= MIN_REGULARITY
        else f"{candidate['flow_count']:,.0f} times"
    )
    failures = f", {candidate['failed_share']:.0%} unanswered" if candidate["failed_share"] >= 0.2 else ""
    return (
        f"{candidate['src_ip']} contacted {describe_targets(candidate)} {rhythm} for "
        f"{format_duration(candidate['span'])}{failures}{describe_prevalence(candidate)}"
    )


DETECTOR = BehaviorDetector(
    finding_type="beacon",
    technique_id="T1071",
    technique_name="Application Layer Protocol",
    selection=f"""
        SELECT conversation_id, if(
            is_peer AND count(DISTINCT group_key) FILTER (is_peer) OVER (PARTITION BY src_ip, protocol)
                >= {MIN_PEER_TO_PEER_CHANNEL_COUNT},
            concat_ws(' ', 'peers', src_ip, protocol), group_key) AS group_key
        FROM (SELECT *, direction = 'outbound' AND NOT has_name AND dst_port NOT IN {CLIENT_PORTS} AS is_peer
              FROM ({_CHANNELS}) JOIN conversations USING (conversation_id))
    """,
    base_log_odds=-5.5,
    signals=(
        Signal("there were many contacts", 3.6, scale_logarithmically("cycle_count", 20, 3000)),
        Signal("the intervals are regular", 1.6, "(regularity - 0.6) / 0.3"),
        Signal(
            "it checks in more often than most services poll",
            0.8,
            f"1 - {scale_logarithmically('interval', 90, 280)}",
        ),
        Signal(
            "each connection lasts until the next, as in long polling",
            -1.0,
            "(held_duration / span - 0.7) / 0.2 * (1 - failed_share)",
        ),
        Signal("the sizes are uniform", 0.8, "(size_regularity - 0.4) / 0.5"),
        Signal("it lasts as long as the host is active", 0.8, "coverage"),
        Signal(
            "it is a large share of the host's traffic",
            1.2,
            # A sensor or a printer talks to one server only, but seldom.
            f"if(direction = 'inbound', 0, sqrt(host_share)) * "
            f"least({scale_logarithmically('cycle_count', 100, 1000)}, 1)",
        ),
        Signal(
            "the host keeps trying a server that does not answer",
            1.2,
            "failed_share * if(protocol = 'tcp', 1, 0.3)",
        ),
        Signal(
            "it transfers too much for check-ins",
            -1.5,
            scale_logarithmically("typical_bytes", 10_000, 200_000),
        ),
        Signal(
            "the destination is the host's only resolver",
            -3.0,
            "dst_port = 53 AND resolver_count = 1 AND regularity < 0.9",
        ),
        Signal("it is bursty, as name lookups are", -3.0, "dst_port = 53 AND flow_count > 2 * cycle_count"),
        Signal("the source is outside", -0.6, "direction = 'inbound'"),
        *DESTINATION_SIGNALS,
    ),
    summarize=_summarize,
    is_channel_detector=True,
    min_score=0.1,
)
