"""How a detector is declared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from flowsift.schema.finding_types import FindingType

type Candidate = Mapping[str, Any]  # its key fields and candidates.MEASUREMENTS


@dataclass(frozen=True)
class Signal:
    """One reason for a score. It adds `weight` times its strength to the log-odds."""

    reason: str
    weight: float
    strength: str  # SQL over a candidate's features. It is clipped to 0..1, and null counts as 0.


@dataclass(frozen=True)
class BehaviorDetector:
    finding_type: FindingType
    technique_id: str | None  # MITRE ATT&CK
    technique_name: str | None
    # SQL over the `unclaimed` conversations that returns `conversation_id` and a text `group_key`.
    # Conversations with one key are one finding, whose id derives from that key.
    # For flow_store.redetection, it must not combine two local sources, or read `destinations` columns.
    selection: str
    base_log_odds: float
    signals: tuple[Signal, ...]
    summarize: Callable[[Candidate], str]
    # Channel detectors return `channel_id` as the key. They claim nothing: the best score takes the channel.
    is_channel_detector: bool = False
    claims_conversations: bool = False  # whether later detectors no longer see what it selects
    min_score: float = 0.0


def select_channels(condition: str) -> str:
    """Return a selection of the channels that meet `condition`, an aggregate over their conversations."""
    return f"""
        SELECT conversation_id, channel_id::VARCHAR AS group_key FROM unclaimed
        WHERE channel_id IN (SELECT channel_id FROM unclaimed GROUP BY channel_id HAVING {condition})
    """


def scale_logarithmically(expression: str, low: float, high: float) -> str:
    """Return SQL for a strength that is 0 at `low` and 1 at `high`."""
    return f"ln(greatest({expression}, {low}) / {low}) / ln({high / low})"
