"""One target receives a burst of connections or packets, from one source or many."""

from flowsift.detection.detectors.specification import (
    BehaviorDetector,
    Candidate,
    Signal,
    scale_logarithmically,
)
from flowsift.detection.formatting import (
    describe_sources,
    describe_targets,
    format_bytes,
    format_count,
    format_duration,
)

MIN_FLOWS_PER_MINUTE = 2000
MIN_BURST_PACKETS = 10_000
MIN_PEAK_TO_MEAN_RATIO = 10  # for answered connections: a busy client of a database is steady
MIN_UDP_PAYLOAD_FLOW_BYTES = 200  # the datagrams of a port scan are smaller


def _summarize(candidate: Candidate) -> str:
    volume = format_count(candidate["flow_count"], "connection")
    if candidate["burst_packets"] > candidate["flow_count"]:
        volume = (
            f"{format_count(candidate['burst_packets'], 'packet')} ({format_bytes(candidate['src_bytes'])})"
        )
    return (
        f"{describe_sources(candidate)} sent {volume} to {describe_targets(candidate)} in "
        f"{format_duration(candidate['span'])}"
    )


DETECTOR = BehaviorDetector(
    finding_type="flood",
    technique_id="T1498",
    technique_name="Network Denial of Service",
    selection=f"""
        WITH distributed AS (
            SELECT dst_ip, dst_port, first_ms // 60000 AS minute FROM unclaimed
            WHERE direction = 'inbound' AND (failed_count = flow_count OR probe_count = flow_count)
            GROUP BY ALL HAVING count(*) >= {MIN_FLOWS_PER_MINUTE}
        ), random_ports AS (
            SELECT src_ip, dst_ip, first_ms // 60000 AS minute FROM unclaimed
            WHERE protocol = 'udp' AND answered_count = 0
                AND src_bytes >= {MIN_UDP_PAYLOAD_FLOW_BYTES} * flow_count
            GROUP BY ALL HAVING count(*) >= {MIN_FLOWS_PER_MINUTE}
        )
        SELECT conversation_id,
            concat_ws(' ', if(direction = 'inbound', 'inbound', src_ip), dst_ip) AS group_key
        FROM unclaimed
        WHERE burst_packets >= {MIN_BURST_PACKETS} AND sees_replies
            OR peak_flows_per_minute >= {MIN_FLOWS_PER_MINUTE} AND flow_count >= {MIN_FLOWS_PER_MINUTE} AND (
                probe_count >= flow_count / 2 OR direction <> 'internal' AND NOT is_infrastructure
                AND peak_flows_per_minute >= flow_count
                    * least({MIN_PEAK_TO_MEAN_RATIO} / greatest(host_span / 60, 1), 0.2))
            OR direction = 'inbound' AND (failed_count = flow_count OR probe_count = flow_count)
                AND hash(dst_ip, dst_port, first_ms // 60000) IN (
                    SELECT hash(dst_ip, dst_port, unnest([minute - 1, minute, minute + 1])) FROM distributed)
            OR protocol = 'udp' AND hash(src_ip, dst_ip) IN (SELECT hash(src_ip, dst_ip) FROM random_ports)
    """,
    base_log_odds=0.4,
    signals=(
        Signal("a local host floods the outside", 0.9, "direction = 'outbound'"),
        Signal(
            "the flood is large",
            0.9,
            scale_logarithmically("greatest(flow_count, burst_packets / 5)", 2000, 200_000),
        ),
        Signal(
            "it is a steady one-way stream inside the network, such as video or a tunnel",
            -2.5,
            "direction = 'internal' AND held_duration > 3600 AND protocol = 'udp'",
        ),
    ),
    summarize=_summarize,
    claims_conversations=True,
)
