"""A source probes one port on many hosts, at any rate."""

from flowsift.detection.detectors.shared_signals import PROBING_SIGNALS, SOURCE_OR_BACKGROUND
from flowsift.detection.detectors.specification import (
    BehaviorDetector,
    Candidate,
    Signal,
    scale_logarithmically,
)
from flowsift.detection.formatting import describe_sources, describe_targets, format_duration
from flowsift.detection.ports import CLIENT_PORTS, REMOTE_SHELL_PORTS

MIN_LOCAL_HOST_COUNT = 15
MIN_REMOTE_HOST_COUNT = 30
# A laptop fails to reach a couple of hundred web and time servers a day. On their ports, a sweep needs
# more hosts, a high rate, or neighbouring addresses.
MIN_CLIENT_PORT_HOST_COUNT = 500
MIN_CLIENT_PORT_HOSTS_PER_SECOND = 1
MIN_HOSTS_PER_SUBNET = 10
MAX_LOGIN_ATTEMPT_BYTES = 10_000
MAX_RETRY_RATIO = 20  # a host that is retried far more than the others may be the worm's controller

_IS_PROBE = f"""(probe_count = flow_count AND NOT has_name
    OR coalesce(dst_port IN {REMOTE_SHELL_PORTS}, false) AND direction <> 'internal'
        AND max_flow_bytes < {MAX_LOGIN_ATTEMPT_BYTES} AND flow_count < 20)"""


def _summarize(candidate: Candidate) -> str:
    return (
        f"{describe_sources(candidate)} probed {describe_targets(candidate)} in "
        f"{format_duration(candidate['span'])}; {candidate['answered_host_count']:,.0f} answered"
    )


DETECTOR = BehaviorDetector(
    finding_type="host_sweep",
    technique_id="T1018",
    technique_name="Remote System Discovery",
    selection=f"""
        WITH contacts AS (
            SELECT conversation_id, src_ip, dst_ip, coalesce(dst_port, -1) AS port, protocol, direction,
                first_ms, flow_count, {_IS_PROBE} AS is_probe
            FROM unclaimed WHERE NOT is_reply
        ), frequent AS (
            SELECT src_ip, port, protocol, direction FROM contacts GROUP BY ALL
            HAVING count(*) FILTER (is_probe) >= greatest({MIN_LOCAL_HOST_COUNT}, count(*) / 2)
        ), sweeps AS (
            SELECT src_ip, port, protocol, direction, median(flow_count) AS typical_flow_count
            FROM contacts SEMI JOIN frequent USING (src_ip, port, protocol, direction)
            WHERE is_probe GROUP BY ALL
            HAVING direction IN ('internal', 'inbound')
                OR count(*) >= {MIN_HOSTS_PER_SUBNET} * count(DISTINCT rtrim(dst_ip, '0123456789abcdef'))
                OR count(*) >= {MIN_CLIENT_PORT_HOST_COUNT}
                OR count(*) >= {MIN_REMOTE_HOST_COUNT} AND (port NOT IN {(-1, *CLIENT_PORTS)}
                    OR count(*) >= {MIN_CLIENT_PORT_HOSTS_PER_SECOND}
                        * (max(first_ms) - min(first_ms)) / 1000)
        )
        SELECT conversation_id, {SOURCE_OR_BACKGROUND} AS group_key
        FROM contacts JOIN sweeps USING (src_ip, port, protocol, direction)
        WHERE is_probe AND flow_count <= {MAX_RETRY_RATIO} * typical_flow_count
    """,
    base_log_odds=-3.4,
    signals=(
        *PROBING_SIGNALS,
        Signal(
            "many hosts were probed",
            1.8,
            scale_logarithmically("destination_count", MIN_LOCAL_HOST_COUNT, 200),
        ),
    ),
    summarize=_summarize,
    claims_conversations=True,
)
