"""Turn the conversations that detectors selected into scored candidate findings."""

from collections.abc import Iterable

from flowsift.detection.detectors.brute_force import HAS_LARGE_SESSION, IS_REMOTE_SHELL
from flowsift.detection.detectors.specification import BehaviorDetector
from flowsift.detection.ports import ALTERNATIVE_PORTS, CLIENT_PORTS, WEB_PORTS


def _select_top(expression: str) -> str:
    """Return SQL for the value in the conversation with the most flows."""
    return f"arg_max_null({expression}, priority)"


def _select_unique(column: str) -> str:
    return f"if(min({column}) = max({column}), min({column}), NULL)"


# The features of a finding, as aggregates over its conversations. Finding models learn from them, so a
# name never changes its meaning. Times are in seconds.
MEASUREMENTS = frozendict(
    conversation_count="count(*)",
    source_count="count(DISTINCT src_ip)",
    destination_count="count(DISTINCT dst_ip)",
    port_count="count(DISTINCT dst_port)",
    answered_host_count="count(DISTINCT dst_ip) FILTER (answered_count > 0)",
    answered_port_count="count(DISTINCT dst_port) FILTER (answered_count > 0)",
    failed_share="sum(failed_count) FILTER (sees_replies) / sum(flow_count)",
    probe_share="sum(probe_count) / sum(flow_count)",
    span="(max(last_ms) - min(first_ms)) / 1000",
    held_duration="least(sum(total_duration_ms), max(last_ms) - min(first_ms)) / 1000",
    max_duration="max(max_duration)",
    src_bytes="sum(src_bytes)",
    dst_bytes="sum(dst_bytes)",
    burst_packets="sum(burst_packets)",
    typical_bytes=_select_top("typical_bytes"),
    max_flow_bytes="max(max_flow_bytes)",
    size_regularity=_select_top("size_regularity"),
    cycle_count=_select_top("cycle_count"),
    interval=_select_top("interval"),
    regularity=_select_top("regularity"),
    jitter=_select_top("jitter"),
    peak_flows_per_minute="max(peak_flows_per_minute)",
    active_hours="max(active_hours)",
    coverage="least(max(active_hours) / greatest(max(host_span) / 3600, 1), 1)",
    host_span="max(host_span)",
    host_share="least(sum(flow_count) / max(host_flow_count), 1)",
    client_count="max(client_count)",
    resolver_count="max(resolver_count)",
    destination_delay="min(destination_delay)",
    port_rarity=_select_top(f"""CASE WHEN dst_port IN {CLIENT_PORTS} THEN 0
        WHEN dst_port IN {ALTERNATIVE_PORTS} THEN 0.4 WHEN dst_port IS NULL THEN 0.2 ELSE 1 END"""),
    # Needs a handshake that the sensor saw, and a payload for it to recognise.
    is_protocol_unrecognized=_select_top(f"""sees_services AND service IS NULL AND dst_port IN {WEB_PORTS}
        AND protocol = 'tcp' AND established_count > 0 AND max_flow_bytes > 600
        AND established_count >= (flow_count - failed_count) / 2
        AND probe_count - failed_count < flow_count / 2"""),
    is_unresolved="bool_and(is_unresolved)",
    has_name="bool_or(has_name)",
    is_remote_shell=_select_top(IS_REMOTE_SHELL),
    has_large_session=f"bool_or(finding_type = 'brute_force' AND {HAS_LARGE_SESSION})",
    flagged_count="sum(flagged_count)",
)
FLAGGED_LOG_ODDS = 1.0
FLAGGED_REASON = "a flow model classified its flows as attacks"

_FEATURES = f"""
SELECT finding_type, group_key,
    min(direction) AS direction, sum(flow_count)::BIGINT AS flow_count,
    min(first_ms) AS first_ms, max(last_ms) AS last_ms,
    {_select_unique("src_ip")} AS src_ip, {_select_unique("dst_ip")} AS dst_ip,
    {_select_unique("dst_port")} AS dst_port,
    {_select_unique("protocol")} AS protocol, {_select_top("service")} AS service,
    min(indicator) AS indicator, min(predicted_class) AS predicted_class,
    {", ".join(f'round(({sql})::DOUBLE, 4) AS "{name}"' for name, sql in MEASUREMENTS.items())}
FROM (
    SELECT *, flow_count << 24 | (conversation_id >> 40)::BIGINT AS priority
    FROM selected JOIN conversations USING (conversation_id)
) GROUP BY finding_type, group_key
"""


def build_candidates_query(detectors: Iterable[BehaviorDetector]) -> str:
    """Return SQL that scores the groups in `selected` (finding_type, group_key, conversation_id)."""
    scored = " UNION ALL ".join(map(_build_scoring_query, detectors))
    return f"WITH features AS MATERIALIZED ({_FEATURES}) {scored}"


def _build_scoring_query(detector: BehaviorDetector) -> str:
    terms = [
        f"{signal.weight} * greatest(least(coalesce(({signal.strength})::DOUBLE, 0), 1), 0)"
        for signal in detector.signals
    ]
    terms.append(f"{FLAGGED_LOG_ODDS} * flagged_count / flow_count")
    return f"""(
        SELECT *, round(1 / (1 + exp(-({detector.base_log_odds} + list_sum(log_odds)))), 4) AS score
        FROM (SELECT *, [{", ".join(terms)}]::DOUBLE[] AS log_odds
              FROM features WHERE finding_type = '{detector.finding_type}')
        WHERE score >= {detector.min_score} OR flagged_count > 0
    )"""


def list_reasons(detector: BehaviorDetector) -> list[str]:
    """Return the reason for each entry of a candidate's `log_odds`."""
    return [*(signal.reason for signal in detector.signals), FLAGGED_REASON]
