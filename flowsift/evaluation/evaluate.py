"""Evaluate a stored model on labelled files of any size. Duplicate flows all count."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec
import numpy as np

from flowsift.connections.feature_sets import map_model_batches
from flowsift.errors import FlowsiftError
from flowsift.evaluation.label_files import (
    LabelFileMatches,
    apply_label_set,
    find_training_label_files,
    log_label_warnings,
    read_embedded_flows,
)
from flowsift.evaluation.metrics import (
    ConfusionMatrix,
    DuplicateSketch,
    ScoreHistogram,
    divide_or_none,
    is_binary_comparison,
)
from flowsift.evaluation.reliability import ReliabilityHistogram
from flowsift.evaluation.results import ClassAlertRate, Evaluation, SeverityMetrics
from flowsift.features.extraction import extract_features
from flowsift.labels.label_set import LabelSet, read_labels
from flowsift.labels.rules import count_skipped_audit_flows
from flowsift.models.manifest import Manifest
from flowsift.models.training_sketch import SketchMatches
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.partitions import map_batches
from flowsift.readers.row_errors import RowErrorReporter
from flowsift.readers.sources import Location, list_files
from flowsift.runtime.filesystem import normalize_provenance_path
from flowsift.runtime.text import format_truncated_list, sanitize_for_display
from flowsift.schema.batch import FlowBatch
from flowsift.schema.class_names import ClassMode, resolve_labels
from flowsift.schema.label_words import ATTACK, BENIGN, UNLABELLED
from flowsift.scoring.detector import Detector
from flowsift.scoring.severity import SEVERITY_NAMES, compute_severity_levels

MAX_EVALUATED_CLASSES = 200


@dataclass
class _EvaluationAccumulator:
    confusion: ConfusionMatrix = field(default_factory=ConfusionMatrix)
    scores: ScoreHistogram = field(default_factory=ScoreHistogram)
    duplicates: DuplicateSketch = field(default_factory=DuplicateSketch)
    reliability: ReliabilityHistogram = field(default_factory=ReliabilityHistogram)
    # By severity level, the benign flows and the attacks that alerted.
    severity_counts: np.ndarray = field(default_factory=lambda: np.zeros((len(SEVERITY_NAMES), 2), np.int64))
    unlabelled_count: int = 0
    skipped_count: int = 0
    matches_by_file: dict[str, SketchMatches] = field(default_factory=dict)
    label_matches: LabelFileMatches = field(default_factory=LabelFileMatches)

    def merge(self, other: _EvaluationAccumulator) -> None:
        self.confusion.counts.update(other.confusion.counts)
        self.scores.counts += other.scores.counts
        self.duplicates.merge(other.duplicates)
        self.reliability.sums += other.reliability.sums
        self.severity_counts += other.severity_counts
        self.unlabelled_count += other.unlabelled_count
        self.skipped_count += other.skipped_count
        self.label_matches.merge(other.label_matches)
        for path, matches in other.matches_by_file.items():
            self.matches_by_file.setdefault(path, SketchMatches()).merge(matches)
        if len(self.true_classes) > MAX_EVALUATED_CLASSES:
            raise FlowsiftError(
                f"the label column has more than {MAX_EVALUATED_CLASSES} classes; check --label-column"
            )

    @property
    def true_classes(self) -> set[str]:
        return {truth for truth, _ in self.confusion.counts}


def evaluate_model(
    detector: Detector,
    paths: Iterable[Location],
    labels: LabelOptions | None = None,
    cluster: str | None = None,
    label_files: Sequence[str] = (),
) -> Evaluation:
    """`label_files` override label columns, and add their embedded flows that are not in `paths`."""
    files = list(map(str, paths))
    if (
        labels
        and labels.column
        and detector.layout.column_index.find_field(labels.column) in detector.layout.fields
    ):
        raise FlowsiftError(f"the model uses {labels.column} as a feature; choose another --label-column")
    label_set, labels = read_labels(label_files), labels or LabelOptions()
    total = _EvaluationAccumulator(ConfusionMatrix(count_skipped_audit_flows(label_set.rules)))
    evaluate_batch, row_errors = partial(_evaluate_batch, detector, label_set), RowErrorReporter()
    log_labels = replace(labels, required=False) if label_files else labels
    for _, batch_result in map_model_batches(
        evaluate_batch, files, detector.layout, row_errors, cluster, log_labels, _get_truth_classes(detector)
    ):
        total.merge(batch_result)
    if label_files:
        partitions = read_embedded_flows(label_set.rules, total.label_matches, detector.layout, labels)
        for _, batch_result in map_batches(evaluate_batch, partitions, row_errors, cluster, picklable=True):
            total.merge(batch_result)
        log_label_warnings(label_set.rules, total.label_matches)
    training_files = [
        *find_training_files(detector.manifest, files, total.matches_by_file),
        *map(
            sanitize_for_display,
            find_training_label_files(label_set.rules, detector.manifest.training_sketch),
        ),
    ]
    files += label_files
    if not total.confusion.counts:
        cause = _describe_empty_evaluation(total.unlabelled_count, row_errors.count, labels)
        raise FlowsiftError(f"{format_truncated_list(files)}: {cause}")

    total.confusion.set_duplicates(total.duplicates)
    model_classes = set(detector.manifest.classes)
    is_binary_model = model_classes <= {BENIGN, ATTACK}
    is_binary = is_binary_comparison(model_classes, total.true_classes)
    multiclass_summary = total.confusion.compute_summary()
    summary = total.confusion.to_binary().compute_summary() if is_binary else multiclass_summary
    summary = msgspec.structs.replace(summary, calibration_error=total.reliability.compute_error())
    return Evaluation(
        **msgspec.structs.asdict(summary),
        model=detector.tag,
        threshold=detector.manifest.threshold,
        files=list(map(sanitize_for_display, files)),
        trained_on=list(dict.fromkeys(training_files)),
        compared_as="binary" if is_binary else detector.manifest.class_mode,
        roc=total.scores.compute_roc(),
        alert_rate_by_class={
            name: ClassAlertRate(metrics.flow_count, metrics.alert_rate)
            for name, metrics in multiclass_summary.per_class.items()
            if metrics.flow_count
        },
        by_severity={
            name: SeverityMetrics(sum(counts), divide_or_none(counts[1], sum(counts)))
            for name, counts in zip(SEVERITY_NAMES, total.severity_counts.tolist(), strict=True)
        },
        unseen_classes=[] if is_binary_model else sorted(total.true_classes - model_classes - {ATTACK}),
        unlabelled_count=total.unlabelled_count,
        skipped_count=total.skipped_count,
        rejected_count=row_errors.count,
    )


def find_training_files(
    manifest: Manifest, paths: Iterable[Location], matches_by_file: dict[str, SketchMatches]
) -> list[str]:
    """Return the files that contain training flows. Without a training sketch, compare paths only."""
    if manifest.training_sketch:
        files = manifest.training_sketch.find_overlapping_files(matches_by_file)
    else:
        training_paths = set(manifest.provenance.files)
        files = [path for path, _ in list_files(paths) if normalize_provenance_path(path) in training_paths]
    return list(map(sanitize_for_display, files))


def _get_truth_classes(detector: Detector) -> ClassMode:
    class_mode = detector.manifest.class_mode
    return "family" if class_mode == "binary" else class_mode


def _evaluate_batch(detector: Detector, label_set: LabelSet, flows: FlowBatch) -> _EvaluationAccumulator:
    class_mode = _get_truth_classes(detector)
    result = _EvaluationAccumulator(skipped_count=len(flows.skipped))
    truth, valid_rows = resolve_labels(flows, class_mode), flows.valid_rows
    if label_set.rules:
        truth, valid_rows = apply_label_set(label_set, flows, truth, class_mode, result.label_matches)
    rows = valid_rows[truth[valid_rows] != UNLABELLED]
    result.unlabelled_count = len(valid_rows) - len(rows)
    if len(rows):
        verdicts = detector.score_batch(flows, threads=1)  # batches already run in parallel
        truth, predicted = truth[rows], np.array(verdicts.classes, object)[verdicts.label[rows]]
        if ATTACK not in verdicts.classes:  # every attack class is correct for the generic label
            predicted[(truth == ATTACK) & verdicts.attack[rows]] = ATTACK
        result.confusion.add(truth, predicted)
        is_attack, is_alert = truth != BENIGN, verdicts.attack[rows]
        result.scores.add(is_attack, verdicts.score[rows])
        if not detector.manifest.refinement:  # a finding's score is a rank, with its own severities
            result.reliability.add(is_attack, verdicts.compute_probabilities(rows))
            cells = 2 * compute_severity_levels(verdicts, rows[is_alert]) + is_attack[is_alert]
            result.severity_counts += np.bincount(cells, minlength=result.severity_counts.size).reshape(-1, 2)
        result.duplicates.add(is_attack, extract_features(flows).compute_row_hashes()[rows])
    # Label files label too few of a log's flows for the sketch to recognise the log from those alone.
    sketch, rows = detector.manifest.training_sketch, flows.valid_rows if label_set.rules else rows
    if sketch and len(rows):
        result.matches_by_file[flows.path] = sketch.match_flows(flows, rows, detector.encoder.names)
    return result


def _describe_empty_evaluation(
    unlabelled_count: int, rejected_count: int, labels: LabelOptions | None
) -> str:
    if not unlabelled_count:
        return f"all {rejected_count:,} rows were rejected" if rejected_count else "there are no flows"
    location = f" in a column named {labels.column}" if labels and labels.column else ""
    return (
        f"no flow has a label{location}. Set --label-column or --labels, or use `flowsift score` for verdicts"
    )
