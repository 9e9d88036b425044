"""A source probes many ports of one host, at any rate."""

from flowsift.detection.detectors.shared_signals import PROBING_SIGNALS, SOURCE_OR_BACKGROUND
from flowsift.detection.detectors.specification import (
    BehaviorDetector,
    Candidate,
    Signal,
    scale_logarithmically,
)
from flowsift.detection.formatting import describe_sources, describe_targets, format_count, format_duration
from flowsift.detection.ports import FIRST_TRACEROUTE_PORT, LAST_TRACEROUTE_PORT

MIN_PORT_COUNT = 15
# A conversation this long with an open port is use of the service, not part of the scan.
MAX_SCAN_SESSION_COUNT = 10


def _summarize(candidate: Candidate) -> str:
    return (
        f"{describe_sources(candidate)} probed {format_count(candidate['port_count'], 'port')} on "
        f"{describe_targets(candidate, with_port=False)} in {format_duration(candidate['span'])}; "
        f"{candidate['answered_port_count']:,.0f} answered"
    )


DETECTOR = BehaviorDetector(
    finding_type="port_scan",
    technique_id="T1046",
    technique_name="Network Service Discovery",
    selection=f"""
        SELECT conversation_id, {SOURCE_OR_BACKGROUND} AS group_key FROM unclaimed
        SEMI JOIN (
            SELECT src_ip, dst_ip FROM unclaimed
            WHERE dst_port IS NOT NULL AND NOT is_reply AND NOT (
                protocol = 'udp' AND dst_port BETWEEN {FIRST_TRACEROUTE_PORT} AND {LAST_TRACEROUTE_PORT})
            GROUP BY ALL
            HAVING count(*) FILTER (probe_count = flow_count) >= greatest({MIN_PORT_COUNT}, count(*) / 2)
        ) USING (src_ip, dst_ip)
        WHERE flow_count - probe_count <= {MAX_SCAN_SESSION_COUNT} AND max_duration < 600
    """,
    base_log_odds=-3.2,
    signals=(
        *PROBING_SIGNALS,
        Signal(
            "many ports were probed", 1.5, scale_logarithmically("conversation_count", MIN_PORT_COUNT, 200)
        ),
    ),
    summarize=_summarize,
    claims_conversations=True,
)
