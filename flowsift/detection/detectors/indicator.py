"""A conversation involves an address, network or domain from the user's own lists."""

from flowsift.detection.detectors.specification import BehaviorDetector, Candidate, Signal
from flowsift.detection.formatting import describe_sources, describe_targets, format_count


def _summarize(candidate: Candidate) -> str:
    return (
        f"{describe_sources(candidate)} made {format_count(candidate['flow_count'], 'connection')} to "
        f"{describe_targets(candidate)}; {candidate['indicator']} is a listed indicator"
    )


DETECTOR = BehaviorDetector(
    finding_type="indicator",
    technique_id=None,
    technique_name=None,
    # Not limited to unclaimed conversations: a listed address matters even as one target of a scan.
    selection="""
        SELECT conversation_id, if(direction = 'inbound' AND (probe_count = flow_count OR answered_count = 0),
            'inbound', concat_ws(' ', if(direction = 'inbound', dst_ip, src_ip), indicator)) AS group_key
        FROM conversations WHERE indicator IS NOT NULL
    """,
    base_log_odds=-0.8,
    signals=(
        Signal("a local host made the contact", 2.4, "direction IN ('outbound', 'internal')"),
        Signal("data was exchanged", 1.4, "answered_host_count > 0 AND probe_share < 1"),
    ),
    summarize=_summarize,
)
