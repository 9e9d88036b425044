"""Format a model diff for the terminal."""

from collections.abc import Iterator

from flowsift.detection.formatting import format_count
from flowsift.evaluation.model_diff import CHANGE_TITLES, ChangeGroup, ModelDiff, ValueCounts
from flowsift.runtime.text import escape_control_characters

MAX_GROUPS_PER_KIND = 10


def format_model_diff(diff: ModelDiff) -> str:
    lines = [
        f"{diff.before} -> {diff.after} on {format_count(diff.row_count, diff.subject)}.",
        f"Known attacks: {diff.known_attack_count:,}, of which the second model misses "
        f"{diff.missed_attack_count:,}. Known benign: {diff.known_benign_count:,}.",
    ]
    for kind, title in CHANGE_TITLES.items():
        groups = [group for group in diff.groups if group.kind == kind]
        if kind == "lost_attacks" and not diff.known_attack_count:
            lines += ["", f"{title}: not measured, because no {diff.subject} is labelled as an attack"]
        elif groups or kind == "lost_attacks":
            lines += ["", f"{title}: {format_count(diff.counts[kind], diff.subject)}"]
        for group in groups[:MAX_GROUPS_PER_KIND]:
            lines += _format_group(group)
        if len(groups) > MAX_GROUPS_PER_KIND:
            lines.append(f"  and {len(groups) - MAX_GROUPS_PER_KIND:,} smaller groups; see --json")
    if diff.regressions:
        lines += ["", f"Regressions: {'; '.join(diff.regressions)}."]
    if not diff.groups:
        lines += ["", "No verdict changes."]
    return "\n".join(map(escape_control_characters, lines))


def format_value_counts(values: ValueCounts) -> str:
    other_count = values.distinct_count - len(values.top)
    top = ", ".join(f"{value} ({count:,})" for value, count in values.top)
    return f"{top} and {other_count:,} more" if other_count else top


def _format_group(group: ChangeGroup) -> Iterator[str]:
    label = f", labelled {group.label}" if group.label else ""
    yield f"  {group.count:,}  {group.before} -> {group.after}{label}"
    for name, values in (("from", group.sources), ("to", group.destinations), ("ports", group.ports)):
        if values.top:
            yield f"    {name:<6}{format_value_counts(values)}"
    yield from (f"    {example.id}  {example.summary}" for example in group.examples if example.summary)
