"""Statistics of label rule matches, and warnings about unmatched and conflicting rules."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from flowsift.features.matrix import FeatureMatrix
from flowsift.labels.rules import LabelRule

MAX_LISTED_WARNINGS = 10


@dataclass
class MatchStatistics:
    """The matches in one batch. Rules are identified by index."""

    matched: set[int] = field(default_factory=set)
    conflicts: Counter[tuple[int, int]] = field(default_factory=Counter)  # flow count by pair of rules
    audited: dict[int, tuple[FeatureMatrix, str]] = field(default_factory=dict)  # features and class name
    first_time: float = np.nan
    last_time: float = np.nan


def list_match_warnings(rules: Sequence[LabelRule], statistics: Sequence[MatchStatistics]) -> list[str]:
    matched = {index for batch in statistics for index in batch.matched}
    unmatched = [rule for index, rule in enumerate(rules) if rule.label and index not in matched]
    warnings = _truncate_warnings(
        [f"{rule.location}: matches no flow." for rule in unmatched], "labels match no flow"
    )
    if any(rule.has_time_range for rule in unmatched):
        warnings.append(_describe_time_range(statistics))
    if any(rule.flow_data for rule in unmatched):
        warnings.append("Some queues were drawn from logs of another layout, or with other columns.")
    if any(rule.fingerprint is not None and not rule.flow_data for rule in unmatched):
        warnings.append("Give every log that the queues were drawn from, with its columns unchanged.")
    conflicts: Counter[tuple[int, int]] = Counter()
    for batch in statistics:
        conflicts.update(batch.conflicts)
    conflict_warnings = [
        f"{rules[first].location} has label {rules[first].label}, but {rules[second].location} has label "
        f"{rules[second].label}: {count:,} {'flow stays' if count == 1 else 'flows stay'} "
        "unlabelled until one of them is corrected."
        for (first, second), count in sorted(conflicts.items())
    ]
    return warnings + _truncate_warnings(conflict_warnings, "pairs of labels conflict")


def _truncate_warnings(warnings: list[str], summary: str) -> list[str]:
    if len(warnings) <= MAX_LISTED_WARNINGS:
        return warnings
    return [*warnings[:MAX_LISTED_WARNINGS], f"In all, {len(warnings):,} {summary}."]


def _describe_time_range(statistics: Sequence[MatchStatistics]) -> str:
    times = [
        time for batch in statistics for time in (batch.first_time, batch.last_time) if not np.isnan(time)
    ]
    if not times:
        return "These flows have no readable times, so a label with a start or end cannot match them."
    first, last = (
        f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}" for time in (min(times), max(times))
    )
    return f"The flows run from {first} to {last} UTC. A time without a zone is read as UTC."
