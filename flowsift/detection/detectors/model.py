"""Flows that a trained model calls attacks, and that no behaviour accounts for."""

from flowsift.detection.detectors.shared_signals import SOURCE_OR_BACKGROUND
from flowsift.detection.detectors.specification import (
    BehaviorDetector,
    Candidate,
    Signal,
    scale_logarithmically,
)
from flowsift.detection.formatting import describe_sources, describe_targets, format_count


def _summarize(candidate: Candidate) -> str:
    return (
        f"A model classified {format_count(candidate['flagged_count'], 'flow')} from "
        f"{describe_sources(candidate)} to {describe_targets(candidate)} as {candidate['predicted_class']}"
    )


DETECTOR = BehaviorDetector(
    finding_type="model",
    technique_id=None,
    technique_name=None,
    selection=f"""
        SELECT conversation_id, concat_ws(' ', {SOURCE_OR_BACKGROUND}, predicted_class) AS group_key
        FROM unclaimed WHERE flagged_count > 0
    """,
    base_log_odds=-3.0,
    signals=(
        Signal("the source is a local host", 1.4, "direction IN ('internal', 'outbound')"),
        Signal("many flows were flagged", 1.4, scale_logarithmically("flagged_count", 1, 100)),
    ),
    summarize=_summarize,
)
