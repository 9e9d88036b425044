"""Which flows or findings get another verdict from one model than from another."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.connections.feature_sets import read_model_partitions
from flowsift.errors import FlowsiftError
from flowsift.evaluation.label_files import LabelFileMatches, apply_label_set, read_embedded_flows
from flowsift.evaluation.metrics import ConfusionMatrix, is_binary_comparison
from flowsift.evaluation.promotion import GateMetrics, check_rereadable, list_regressions
from flowsift.labels.fingerprint import STORED_FINGERPRINT_COLUMN, compute_fingerprints
from flowsift.labels.label_set import LabelSet, read_labels
from flowsift.layouts import finding
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.partitions import map_batches
from flowsift.readers.row_errors import RowErrorReporter
from flowsift.schema.batch import FlowBatch
from flowsift.schema.class_names import resolve_labels
from flowsift.schema.connection_view import build_connection_table
from flowsift.schema.label_words import ATTACK, BENIGN, UNLABELLED
from flowsift.scoring.detector import Detector
from flowsift.scoring.verdicts import DEFAULT_THRESHOLD

ChangeKind = Literal[
    "lost_attacks", "lost_alerts", "new_false_alarms", "new_alerts", "found_attacks", "fixed_false_alarms",
    "reclassified",
]  # fmt: skip
CHANGE_TITLES: frozendict[ChangeKind, str] = frozendict(
    {
        "lost_attacks": "Known attacks lost",
        "lost_alerts": "Unlabelled, and no longer alerting",
        "new_false_alarms": "Known benign, and now alerting",
        "new_alerts": "Unlabelled, and now alerting",
        "found_attacks": "Known attacks gained",
        "fixed_false_alarms": "False alarms removed",
        "reclassified": "Another class, with the same alert state",
    }
)
NO_MODEL = "@builtin"  # the detectors' own scores for findings, and no alert for flows
REJECTED = "(rejected)"
MAX_TOP_VALUES = 3
MAX_EXAMPLES = 5
_COUNTED_COLUMNS = ("src_ip", "dst_ip", "dst_port")


class ValueCounts(msgspec.Struct):
    distinct_count: int
    top: list[tuple[str, int]]  # the most frequent values, with their row counts


class Example(msgspec.Struct):
    id: str
    summary: str | None  # of a finding


class ChangeGroup(msgspec.Struct):
    kind: ChangeKind
    label: str
    before: str
    after: str
    count: int
    sources: ValueCounts
    destinations: ValueCounts
    ports: ValueCounts
    examples: list[Example]


class ModelDiff(msgspec.Struct):
    before: str
    after: str
    subject: Literal["flow", "finding"]
    row_count: int
    known_attack_count: int
    missed_attack_count: int  # known attacks for which `after` does not alert, whether or not `before` does
    known_benign_count: int
    counts: dict[ChangeKind, int]
    regressions: list[str]  # lost attacks, then the promotion gate's objections
    groups: list[ChangeGroup]  # in the order of CHANGE_TITLES, then largest first


@dataclass(frozen=True)
class _ScoredBatch:
    flows: FlowBatch
    rows: np.ndarray  # the other arrays have one entry for each
    keys: np.ndarray  # equal for one input row, whichever model reads it
    labels: np.ndarray
    verdicts: np.ndarray


@dataclass
class _GroupAccumulator:
    count: int = 0
    values: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    examples: list[Example] = field(default_factory=list)

    def add_rows(self, rows: pa.Table) -> None:
        self.count += len(rows)
        for name in _COUNTED_COLUMNS:
            for entry in pc.value_counts(rows[name].drop_null()).to_pylist():
                self.values[name][str(entry["values"])] += entry["counts"]
        examples = rows.slice(0, MAX_EXAMPLES - len(self.examples)).to_pylist()
        self.examples += [Example(row["uid"], row["summary"]) for row in examples if row["uid"]]

    def build_group(self, label: str, before: str, after: str) -> ChangeGroup:
        sources, destinations, ports = (
            ValueCounts(len(self.values[name]), self.values[name].most_common(MAX_TOP_VALUES))
            for name in _COUNTED_COLUMNS
        )
        kind = _classify_change(label, before, after)
        return ChangeGroup(
            kind, label, before, after, self.count, sources, destinations, ports, self.examples
        )


@dataclass
class _GateAccumulator:
    confusion: ConfusionMatrix = field(default_factory=ConfusionMatrix)
    rejected_count: int = 0

    def add_verdicts(self, labels: np.ndarray, verdicts: np.ndarray) -> None:
        is_rejected = verdicts == REJECTED
        self.rejected_count += int(is_rejected.sum())
        if (is_counted := ~is_rejected & (labels != UNLABELLED)).any():
            self.confusion.add(labels[is_counted], verdicts[is_counted])

    def compute_metrics(self, detector: Detector | None) -> GateMetrics:
        """The labels are families, so any other classes are compared as attack against benign."""
        is_binary = (
            not detector
            or detector.manifest.refinement
            or detector.manifest.class_mode != "family"
            or is_binary_comparison(detector.classes, {label for label, _ in self.confusion.counts})
        )
        summary = (self.confusion.to_binary() if is_binary else self.confusion).compute_summary()
        return GateMetrics(
            **msgspec.structs.asdict(summary),
            compared_as="binary" if is_binary else "family",
            rejected_count=self.rejected_count,
        )


def compare_models(
    before: Detector | None,
    after: Detector,
    paths: Sequence[str],
    labels: LabelOptions | None = None,
    label_files: Sequence[str] = (),
) -> ModelDiff:
    """None for `before` means NO_MODEL. The files are read once per model, whose layouts may differ."""
    has_findings = after.layout.name == finding.LAYOUT.name
    if before and (before.layout.name == finding.LAYOUT.name) != has_findings:
        raise FlowsiftError(
            f"{before.tag} scores {before.layout.title} rows, but {after.tag} scores {after.layout.title} "
            "rows; expected two flow models or two finding models"
        )
    check_rereadable(paths)
    score_files = partial(_score_files, paths, labels or LabelOptions(), read_labels(label_files))
    get_previous = _index_verdicts(score_files(before)) if before else _get_builtin_verdicts
    accumulators = defaultdict[tuple[str, str, str], _GroupAccumulator](_GroupAccumulator)
    label_counts, missed_counts = Counter[str](), Counter[str]()
    baseline, candidate = _GateAccumulator(), _GateAccumulator()
    for batch in score_files(after):
        previous = get_previous(batch)
        baseline.add_verdicts(batch.labels, previous)
        candidate.add_verdicts(batch.labels, batch.verdicts)
        is_scored = (previous != REJECTED) | (batch.verdicts != REJECTED)
        is_silent = (batch.verdicts == BENIGN) | (batch.verdicts == REJECTED)
        label_counts.update(batch.labels[is_scored].tolist())
        missed_counts.update(batch.labels[is_scored & is_silent].tolist())
        indices_by_change = defaultdict(list)
        for index in np.flatnonzero(previous != batch.verdicts).tolist():
            indices_by_change[batch.labels[index], previous[index], batch.verdicts[index]].append(index)
        if indices_by_change:
            summaries = batch.flows.get_string_column("summary" if has_findings else "")
            table = build_connection_table(batch.flows).append_column("summary", summaries)
            for change, indices in indices_by_change.items():
                accumulators[change].add_rows(table.take(batch.rows[indices]))
    if not (row_count := label_counts.total()):
        raise FlowsiftError(f"the input has no row that {after.tag} can score")
    groups = [accumulator.build_group(*change) for change, accumulator in accumulators.items()]
    groups.sort(key=lambda group: (list(CHANGE_TITLES).index(group.kind), -group.count))
    counts = {kind: sum(group.count for group in groups if group.kind == kind) for kind in CHANGE_TITLES}
    regressions = list_regressions(
        baseline.compute_metrics(before),
        candidate.compute_metrics(after),
        after.manifest.provenance.max_false_alarms,
    )
    if counts["lost_attacks"]:
        regressions.insert(0, f"it loses {counts['lost_attacks']:,} of the known attacks")
    return ModelDiff(
        before=before.tag if before else NO_MODEL,
        after=after.tag,
        subject="finding" if has_findings else "flow",
        row_count=row_count,
        known_attack_count=_count_attacks(label_counts),
        missed_attack_count=_count_attacks(missed_counts),
        known_benign_count=label_counts[BENIGN],
        counts=counts,
        regressions=regressions,
        groups=groups,
    )


def _count_attacks(label_counts: Counter[str]) -> int:
    return label_counts.total() - label_counts[BENIGN] - label_counts[UNLABELLED]


def _classify_change(label: str, before: str, after: str) -> ChangeKind:
    was_alert, is_alert = (verdict not in (BENIGN, REJECTED) for verdict in (before, after))
    if was_alert == is_alert:
        return "reclassified"
    if label == UNLABELLED:
        return "new_alerts" if is_alert else "lost_alerts"
    if label == BENIGN:
        return "new_false_alarms" if is_alert else "fixed_false_alarms"
    return "found_attacks" if is_alert else "lost_attacks"


def _get_builtin_verdicts(batch: _ScoredBatch) -> np.ndarray:
    is_alert = batch.flows.get_number_column(finding.BUILTIN_SCORE)[batch.rows] >= DEFAULT_THRESHOLD
    verdicts = np.array([BENIGN, ATTACK], object)[is_alert.astype(int)]
    return np.where(batch.verdicts == REJECTED, batch.verdicts, verdicts)


def _index_verdicts(batches: Iterator[_ScoredBatch]) -> Callable[[_ScoredBatch], np.ndarray]:
    """Return a function that gives the rows of another model's batch their verdicts in `batches`."""
    parts = [(np.zeros(1, np.uint64), np.array([REJECTED], object))]  # keeps the index non-empty
    parts += [(batch.keys, batch.verdicts) for batch in batches]
    keys, verdicts = map(np.concatenate, zip(*parts, strict=True))
    order = keys.argsort()
    keys, verdicts = keys[order], verdicts[order]

    def get_verdicts(batch: _ScoredBatch) -> np.ndarray:
        indices = keys.searchsorted(batch.keys).clip(max=len(keys) - 1)
        is_found = keys[indices] == batch.keys
        if (batch.verdicts != REJECTED).any() and not is_found.any():
            raise FlowsiftError(
                f"{batch.flows.path}: the models read different columns, so its rows cannot be matched"
            )
        return np.where(is_found, verdicts[indices], np.array(REJECTED, object))

    return get_verdicts


def _score_files(
    paths: Sequence[str], labels: LabelOptions, label_set: LabelSet, detector: Detector
) -> Iterator[_ScoredBatch]:
    matches, row_errors = LabelFileMatches(), RowErrorReporter()
    score_batch = partial(_score_batch, detector, label_set, matches)
    log_labels = labels if labels.column else replace(labels, required=False)
    partitions = read_model_partitions(paths, detector.layout, log_labels, "family")
    yield from (batch for _, batch in map_batches(score_batch, partitions, row_errors))
    partitions = read_embedded_flows(label_set.rules, matches, detector.layout, labels)
    yield from (batch for _, batch in map_batches(score_batch, partitions, row_errors))


def _score_batch(
    detector: Detector, label_set: LabelSet, matches: LabelFileMatches, flows: FlowBatch
) -> _ScoredBatch:
    labels, kept_rows = resolve_labels(flows, "family"), flows.valid_rows
    if label_set.rules:
        labels, kept_rows = apply_label_set(label_set, flows, labels, "family", matches)
    rows = np.union1d(kept_rows, np.array(list(flows.errors), int))
    keys = compute_fingerprints(flows)[rows]
    if STORED_FINGERPRINT_COLUMN not in (flows.source or flows).columns:  # fingerprints may repeat in a log
        row_numbers = flows.first_row + rows if flows.row_numbers is None else flows.row_numbers[rows]
        keys = keys + row_numbers.astype(np.uint64)
    indices = detector.score_batch(flows, threads=1).label[rows]  # NO_VERDICT selects the last name
    # A finding's type comes from its detector, so only its alert state can change.
    names = [BENIGN, *[ATTACK] * (len(detector.classes) - 1)] if detector.manifest.refinement else None
    verdicts = np.array([*(names or detector.classes), REJECTED], object)[indices]
    return _ScoredBatch(flows, rows, keys, labels[rows], verdicts)
