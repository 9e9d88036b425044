"""A source opens many short sessions of one size to one service: password guessing."""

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
from flowsift.detection.ports import CLIENT_PORTS, LOGIN_PORTS, LOGIN_SERVICES, REMOTE_SHELL_PORTS

MIN_LOGIN_ATTEMPT_COUNT = 15
MIN_OTHER_ATTEMPT_COUNT = 100  # on a port that is not known for logins
MAX_ATTEMPT_BYTES = 20_000
MAX_ATTEMPT_SECONDS = 130  # OpenSSH closes a session that has not logged in after 120 s
MIN_SESSION_BYTES = 15_000
MIN_SESSION_SIZE_RATIO = 4

IS_LOGIN_SERVICE = f"coalesce(dst_port IN {LOGIN_PORTS} OR service IN {LOGIN_SERVICES}, false)"
IS_REMOTE_SHELL = f"coalesce(dst_port IN {REMOTE_SHELL_PORTS} OR service IN {LOGIN_SERVICES}, false)"
# Encryption hides the outcome. A session far larger than the attempts before it is the sign of a login.
HAS_LARGE_SESSION = f"""(
    max_flow_bytes >= greatest({MIN_SESSION_BYTES}, {MIN_SESSION_SIZE_RATIO} * typical_bytes)
    AND largest_flow_ms > first_ms
        + if({IS_LOGIN_SERVICE}, 0, 0.9) * (last_ms - max_duration * 1000 - first_ms))"""


def _summarize(candidate: Candidate) -> str:
    summary = (
        f"{describe_sources(candidate)} opened {format_count(candidate['flow_count'], 'short session')} to "
        f"{describe_targets(candidate)} in {format_duration(candidate['span'])}"
    )
    if candidate["has_large_session"]:
        return (
            f"{summary}; one of {format_bytes(candidate['max_flow_bytes'])} suggests that a login succeeded"
        )
    return f"{summary}; none looks like a successful login"


DETECTOR = BehaviorDetector(
    finding_type="brute_force",
    technique_id="T1110",
    technique_name="Brute Force",
    selection=f"""
        SELECT conversation_id, concat_ws(' ', dst_ip, dst_port,
            if(direction = 'inbound' AND NOT {HAS_LARGE_SESSION}, 'inbound', src_ip)) AS group_key
        FROM unclaimed
        WHERE (protocol = 'tcp' OR dst_port = 5060) AND answered_count > 0
            AND typical_bytes < {MAX_ATTEMPT_BYTES}
            AND total_duration - max_duration < {MAX_ATTEMPT_SECONDS} * flow_count
            AND CASE
                WHEN {IS_LOGIN_SERVICE} THEN
                    flow_count - probe_count >= {MIN_LOGIN_ATTEMPT_COUNT} AND size_regularity >= 0.4
                    -- From inside, slow logins are monitoring or mail checks, and endless ones a beacon.
                    AND (direction = 'inbound' AND {IS_REMOTE_SHELL} OR peak_flows_per_minute >= 6 AND (
                        direction IN ('inbound', 'internal')
                        OR active_hours <= 3 OR service IN {LOGIN_SERVICES}))
                ELSE flow_count - probe_count >= {MIN_OTHER_ATTEMPT_COUNT} AND size_regularity >= 0.8
                    AND peak_flows_per_minute >= 20 AND last_ms - first_ms <= 6 * 3600000
                    AND (direction <> 'outbound'
                        OR dst_port NOT IN {CLIENT_PORTS} AND peak_flows_per_minute >= 60)
            END
    """,
    base_log_odds=-2.6,
    signals=(
        Signal("the source is a local host", 2.2, "direction IN ('internal', 'outbound')"),
        Signal("the service is a remote login", 0.9, "is_remote_shell"),
        Signal("there were many attempts", 1.0, scale_logarithmically("flow_count / source_count", 15, 300)),
        Signal(
            "one source singles this service out",
            1.4,
            "direction IN ('inbound', 'external') AND source_count <= 3 AND is_remote_shell = 1",
        ),
        Signal(
            "a large session followed the attempts",
            3.2,
            "has_large_session * if(is_remote_shell = 1, 1, 0.3)",
        ),
        Signal(
            "it goes on at a steady rate, as automation does",
            -1.8,
            "direction = 'internal' AND active_hours > 6 AND coverage > 0.7",
        ),
        Signal(
            "many hosts use the service",
            -1.5,
            scale_logarithmically("if(direction = 'inbound' OR is_remote_shell = 1, 0, client_count)", 2, 20),
        ),
    ),
    summarize=_summarize,
    claims_conversations=True,
)
