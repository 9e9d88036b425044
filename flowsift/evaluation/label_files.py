"""The ground truth that label files give an evaluation."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from flowsift.connections.feature_sets import adapt_model_partitions
from flowsift.labels.embedded_flows import build_embedded_partitions
from flowsift.labels.fingerprint import compute_fingerprints
from flowsift.labels.label_set import LabelSet
from flowsift.labels.match_statistics import MatchStatistics, list_match_warnings
from flowsift.labels.rules import LabelRule
from flowsift.models.training_sketch import TrainingSketch
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.partitions import Partition
from flowsift.schema.batch import FlowBatch
from flowsift.schema.class_names import ClassMode
from flowsift.schema.label_words import UNLABELLED
from flowsift.schema.layout import Layout

logger = logging.getLogger(__name__)


@dataclass
class LabelFileMatches:
    statistics: list[MatchStatistics] = field(default_factory=list)
    deferred: set[int] = field(default_factory=set)  # audited fingerprints to read from the label files

    def merge(self, other: LabelFileMatches) -> None:
        self.statistics += other.statistics
        self.deferred |= other.deferred


def apply_label_set(
    label_set: LabelSet, flows: FlowBatch, truth: np.ndarray, class_mode: ClassMode, matches: LabelFileMatches
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels, which override `truth`, and the indices of the rows to evaluate.

    Without times, a fingerprint matches all duplicates of a flow, but an audit counts each draw once. So
    audited flows are deferred to `read_embedded_flows`, unless a label column includes all duplicates anyway.
    """
    fingerprints, rows = compute_fingerprints(flows), flows.valid_rows
    assignment = label_set.assign_labels(flows, class_mode, fingerprints)
    matches.statistics.append(assignment.match_statistics)
    if all(rule.path != flows.path for rule in label_set.rules):
        audited = [
            rule.fingerprint for rule in label_set.rules if rule.audit and rule.label and rule.flow_data
        ]
        is_deferred = (np.isin(fingerprints, np.array(audited, np.uint64)) & (truth == UNLABELLED))[rows]
        matches.deferred.update(fingerprints[rows[is_deferred]].tolist())
        rows = rows[~is_deferred]
    return np.where(assignment.decided, assignment.labels, truth), rows


def read_embedded_flows(
    rules: Sequence[LabelRule], matches: LabelFileMatches, layout: Layout, labels: LabelOptions
) -> Iterator[Partition]:
    """Yield each deferred or unmatched flow once or, if it was audited, once per draw."""
    matched = {index for batch in matches.statistics for index in batch.matched}
    answers = [
        rule
        for index, rule in enumerate(rules)
        if rule.label and rule.flow_data and (index not in matched or rule.fingerprint in matches.deferred)
    ]
    draws = {rule.flow_data: rule for rule in answers if rule.audit}
    audited = {rule.fingerprint for rule in draws.values()}
    others = {rule.fingerprint: rule for rule in answers if rule.fingerprint not in audited}
    partitions = build_embedded_partitions([*draws.values(), *others.values()], layout, labels)
    return adapt_model_partitions(partitions, layout)


def find_training_label_files(rules: Sequence[LabelRule], sketch: TrainingSketch | None) -> list[str]:
    fingerprints_by_file = defaultdict(set)
    for rule in rules:
        if rule.label and rule.fingerprint is not None:
            fingerprints_by_file[rule.path].add(rule.fingerprint)
    return [
        path
        for path, fingerprints in fingerprints_by_file.items()
        if sketch and sketch.overlaps_answers(fingerprints)
    ]


def log_label_warnings(rules: Sequence[LabelRule], matches: LabelFileMatches) -> None:
    for warning in list_match_warnings(rules, matches.statistics):
        logger.warning(warning)
    if selected_count := sum(bool(rule.label) and not rule.audit for rule in rules):
        logger.warning(
            f"{selected_count:,} labels are not from an audit, so these rates describe the labelled flows, "
            "not all traffic. `flowsift suggest --audit` draws a random sample."
        )
