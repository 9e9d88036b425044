"""A local host sends far more to an outside peer than it receives."""

from flowsift.detection.detectors.shared_signals import DESTINATION_SIGNALS
from flowsift.detection.detectors.specification import (
    BehaviorDetector,
    Candidate,
    Signal,
    scale_logarithmically,
    select_channels,
)
from flowsift.detection.formatting import describe_prevalence, describe_targets, format_bytes, format_duration

MIN_UPLOAD_BYTES = 50_000_000
MIN_UPLOAD_RATIO = 4


def _summarize(candidate: Candidate) -> str:
    return (
        f"{candidate['src_ip']} sent {format_bytes(candidate['src_bytes'])} to "
        f"{describe_targets(candidate)} in {format_duration(candidate['span'])} and received "
        f"{format_bytes(candidate['dst_bytes'])}{describe_prevalence(candidate)}"
    )


DETECTOR = BehaviorDetector(
    finding_type="large_upload",
    technique_id="T1048",
    technique_name="Exfiltration Over Alternative Protocol",
    selection=select_channels(f"""
        sum(src_bytes) >= greatest({MIN_UPLOAD_BYTES}, {MIN_UPLOAD_RATIO} * sum(dst_bytes))
        AND bool_or(direction IN ('outbound', 'external'))
    """),
    base_log_odds=-2.0,
    signals=(
        Signal("the upload is large", 3.5, scale_logarithmically("src_bytes", MIN_UPLOAD_BYTES, 5e9)),
        Signal(
            "almost nothing came back",
            0.6,
            scale_logarithmically("src_bytes / greatest(dst_bytes, 1)", MIN_UPLOAD_RATIO, 30),
        ),
        *DESTINATION_SIGNALS,
    ),
    summarize=_summarize,
    is_channel_detector=True,
)
