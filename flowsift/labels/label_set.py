"""Apply the rules of label files to flows."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from flowsift.datasets.rows import DeduplicatedRows, LabelSource
from flowsift.features.extraction import extract_features
from flowsift.labels.csv_file import LabelFile
from flowsift.labels.embedded_flows import build_embedded_partitions
from flowsift.labels.match_statistics import MatchStatistics, list_match_warnings
from flowsift.labels.matching import LabelRuleIndex
from flowsift.labels.rules import LabelRule, read_label_rules
from flowsift.readers.layout_detection import VERDICT_COLUMNS, LabelOptions
from flowsift.readers.partitions import Partition
from flowsift.readers.sources import Location, list_files
from flowsift.runtime.text import sanitize_for_display
from flowsift.schema.batch import FlowBatch
from flowsift.schema.class_names import ClassMode, resolve_class_name
from flowsift.schema.connection_view import get_start_times
from flowsift.schema.label_words import ATTACK, BENIGN, UNLABELLED
from flowsift.schema.layout import Layout

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelAssignment:
    """Each array has one entry per row of a batch."""

    labels: np.ndarray  # "" if unanswered, conflicting or ambiguous
    decided: np.ndarray  # a rule gave a label, even a conflicting or ambiguous one
    queued: np.ndarray  # the flow is in a queue, answered or not
    audit: np.ndarray
    match_statistics: MatchStatistics


class LabelSet:
    def __init__(self, rules: Sequence[LabelRule]) -> None:
        self.rules = rules
        self._index = LabelRuleIndex(rules)
        self._has_time_ranges = any(rule.has_time_range for rule in rules)

    def create_assigner(self, classes: ClassMode) -> LabelAssigner:
        return LabelAssigner(self, classes)

    def assign_labels(
        self, flows: FlowBatch, classes: ClassMode, fingerprints: np.ndarray | None = None
    ) -> LabelAssignment:
        """Pass `fingerprints` if they are already computed."""
        labels, rule_indices = np.full(len(flows), UNLABELLED, object), np.full(len(flows), -1)
        is_valid, queued, audit, is_uncertain = np.zeros((4, len(flows)), bool)
        is_valid[flows.valid_rows] = True
        statistics, names = MatchStatistics(), dict[str, str]()
        for index, rows in self._index.find_matches(flows, fingerprints):
            rule, rows = self.rules[index], rows[is_valid[rows]]
            if not len(rows):
                continue
            statistics.matched.add(index)
            queued[rows] |= rule.fingerprint is not None
            label = rule.label or rule.ambiguous_label
            if label not in names:
                names[label] = resolve_class_name(label, flows.layout, classes)
            if (name := names[label]) == UNLABELLED:
                continue
            if rule.ambiguous_label and name != BENIGN:
                # The rule may contradict a broader rule or the label column, so neither may apply.
                is_uncertain[rows] = True
                continue
            if rule.audit:
                audit[rows] = True
                statistics.audited[index] = extract_features(flows).take(rows[:1]), name
            # The generic "attack" is compatible with any attack class, which replaces it.
            previous = labels[rows]
            is_replaced = (previous == UNLABELLED) | ((previous == ATTACK) & (name != BENIGN))
            conflicting = rows[~is_replaced & (previous != name) & ((name != ATTACK) | (previous == BENIGN))]
            labels[rows[is_replaced]], rule_indices[rows[is_replaced]] = name, index
            is_uncertain[conflicting] = True
            statistics.conflicts.update((other, index) for other in rule_indices[conflicting].tolist())
        labels[is_uncertain] = UNLABELLED
        if self._has_time_ranges:
            times = get_start_times(flows)
            statistics.first_time, statistics.last_time = np.fmin.reduce(times), np.fmax.reduce(times)
        return LabelAssignment(labels, (rule_indices >= 0) | is_uncertain, queued, audit, statistics)


@dataclass
class LabelAssigner:
    """A LabelFunction that collects match statistics. Its labels override a label column."""

    label_set: LabelSet
    classes: ClassMode
    match_statistics: list[MatchStatistics] = field(default_factory=list)

    def __call__(self, flows: FlowBatch, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assignment = self.label_set.assign_labels(flows, self.classes)
        self.match_statistics.append(assignment.match_statistics)
        sources = np.select(
            [assignment.audit, assignment.decided],
            [LabelSource.AUDIT, LabelSource.CHOSEN],
            LabelSource.COLUMN,
        )
        return np.where(assignment.decided, assignment.labels, labels), sources

    def read_unmatched_flows(
        self, labels: LabelOptions, reference: Layout | None, include_unanswered: bool = False
    ) -> Iterator[Partition]:
        """Yield one embedded flow per fingerprint that no log had. Call this after reading the logs."""
        matched = {index for batch in self.match_statistics for index in batch.matched}
        rules = {
            rule.fingerprint: rule
            for index, rule in enumerate(self.label_set.rules)
            if rule.flow_data and index not in matched and (rule.is_answered or include_unanswered)
        }
        return build_embedded_partitions(rules.values(), reference, labels)

    def list_warnings(self) -> list[str]:
        return list_match_warnings(self.label_set.rules, self.match_statistics)

    def reweight_audit_rows(self, rows: DeduplicatedRows) -> DeduplicatedRows:
        """Count an audited row once per draw.

        Without times, a fingerprint matches all duplicates of a flow. Common flows are drawn more often
        already, so counting their duplicates too would bias every estimate. The logs may also have fewer
        duplicates than when the audit was drawn; each distinct `flow_data` cell then proves one flow.
        """
        audited = {index: match for batch in self.match_statistics for index, match in batch.audited.items()}
        draw_counts, cells = Counter[tuple[int, str]](), defaultdict(set)
        for index, (features, name) in audited.items():
            key = int(features.select(rows.features.names).compute_row_hashes()[0]), name
            draw_counts[key] += 1
            cells[key].add(self.label_set.rules[index].flow_data)
        counts = rows.counts.copy()
        for row in np.flatnonzero(rows.label_sources == LabelSource.AUDIT):
            key = int(rows.row_hashes[row]), rows.labels[row]
            counts[row] = max(min(counts[row], draw_counts[key]), len(cells[key] - {""}), 1)
        return replace(rows, counts=counts)


def read_labels(paths: Iterable[Location]) -> LabelSet:
    """Read each file once, even if `paths` lists it twice or also lists its directory."""
    rules: list[LabelRule] = []
    for path, in_directory in {Path(file[0]).resolve(): file for file in list_files(paths)}.values():
        label_file = LabelFile.read(path)
        # Verdict files also have uids and labels, but count as reviewed only if named explicitly.
        if in_directory and set(label_file.rows[0][1]) >= VERDICT_COLUMNS:
            logger.warning(
                "Skipped %s: it holds a model's verdicts. To train on them, name the file.",
                sanitize_for_display(path),
            )
        else:
            rules += read_label_rules(label_file)
    return LabelSet(rules)
