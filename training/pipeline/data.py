"""Load and check the dataset of a training run."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from flowsift.connections.feature_sets import FeatureSelector
from flowsift.datasets.leakage import check_leaking_columns
from flowsift.datasets.loading import BYTES_PER_ROW, Dataset, LabelFunction, load_dataset
from flowsift.datasets.rows import DeduplicatedRows, LabelSource
from flowsift.errors import FlowsiftError
from flowsift.labels.generic_queues import resolve_label_options
from flowsift.labels.label_set import read_labels
from flowsift.labels.rules import count_skipped_audit_flows
from flowsift.layouts import finding
from flowsift.readers.sources import list_files
from flowsift.runtime.filesystem import get_file_id, normalize_provenance_path
from flowsift.runtime.progress import track_progress
from flowsift.schema.batch import FlowBatch
from flowsift.schema.label_words import BENIGN, UNLABELLED
from training.methods.auto.baseline import MIN_BASELINE_ROWS, MIN_BENIGN_LABELS
from training.pipeline.finding_fit import check_finding_rows
from training.pipeline.fit import LABELLING_INSTRUCTIONS, list_class_names
from training.pipeline.request import TrainingRequest

logger = logging.getLogger(__name__)

# Validation holds out 20% of the rows, and threshold calibration 25% of the rest.
MIN_TRAINING_FRACTION = 0.6
ASSUMED_BENIGN_NOTE = (
    "Unlabelled flows count as benign labels, by --assume-benign. An attack that is frequent among them "
    "is learned as benign, and one that alerts counts as a false alarm."
)


@dataclass(frozen=True)
class TrainingData:
    dataset: Dataset
    skipped_audit_count: int = 0  # audited flows without a label, which widen the confidence intervals
    notes: Sequence[str] = ()  # for the model card

    @property
    def has_findings(self) -> bool:
        return self.dataset.layout.name == finding.LAYOUT.name


def load_training_data(request: TrainingRequest) -> TrainingData:
    """Read the flows, apply the label files, and reject unusable classes and leaking columns."""
    class_mode, label_files = request.options.class_mode, request.label_files
    assigner = read_labels(label_files).create_assigner(class_mode) if label_files else None
    label_options = resolve_label_options(
        request.label_options, request.files, assigner.label_set.rules if assigner else (), request.features
    )
    logger.info("Reading flows")
    with track_progress("Reading flows"):
        dataset = load_dataset(
            request.files,
            class_mode,
            unlabeled=request.unlabelled_files,
            labels=replace(label_options, required=not (label_files or request.options.assume_benign)),
            label_function=partial(_assume_benign, assigner) if request.options.assume_benign else assigner,
            read_extra_flows=partial(assigner.read_unmatched_flows, request.label_options)
            if assigner
            else None,
            ignore=request.ignored_columns,
            keep=request.kept_columns,
            max_rows=request.memory_bytes // BYTES_PER_ROW,
            seed=request.options.seed,
            feature_selector=FeatureSelector([*request.files, *request.unlabelled_files], request.features),
        )
    _reject_label_files(dataset.files, label_files)
    paths = list(map(normalize_provenance_path, dataset.files or label_files))
    dataset = replace(dataset, files=[request.source_name] if request.source_name else paths)
    skipped_audit_count = 0
    if assigner:
        for warning in assigner.list_warnings():
            logger.warning(warning)
        answers = {rule.fingerprint for rule in assigner.label_set.rules if rule.label and rule.fingerprint}
        sketch = dataset.sketch and dataset.sketch.include_answers(answers)
        dataset = replace(dataset, rows=assigner.reweight_audit_rows(dataset.rows), sketch=sketch)
        skipped_audit_count = count_skipped_audit_flows(assigner.label_set.rules)
    _log_dataset(dataset)
    leakage_notes = check_leaking_columns(dataset.layout, dataset.rows, request.kept_columns)
    notes = [*leakage_notes, *([ASSUMED_BENIGN_NOTE] if request.options.assume_benign else [])]
    data = TrainingData(dataset, skipped_audit_count, notes)
    if data.has_findings:
        check_finding_rows(dataset.rows)
        class_names = tuple(sorted(filter(None, dataset.flow_count)))
    else:
        class_names = list_class_names(dataset.rows)
        if class_names == (BENIGN,):
            _check_baseline_size(dataset.rows)
    class_counts = (f"{name} ({dataset.flow_count[name]:,})" for name in class_names)
    logger.info(f"Classes: {', '.join(class_counts)}")
    return data


def _assume_benign(
    label_function: LabelFunction | None, flows: FlowBatch, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Apply `label_function`, then label the remaining flows benign."""
    sources = np.full(len(flows), LabelSource.COLUMN, np.int8)
    if label_function:
        labels, sources = label_function(flows, labels)
    is_unlabelled = labels == UNLABELLED
    return np.where(is_unlabelled, BENIGN, labels), np.where(is_unlabelled, LabelSource.COLUMN, sources)


def _check_baseline_size(rows: DeduplicatedRows) -> None:
    min_rows, min_labels = (round(n / MIN_TRAINING_FRACTION) for n in (MIN_BASELINE_ROWS, MIN_BENIGN_LABELS))
    row_count, label_count = (len(np.unique(h)) for h in (rows.row_hashes, rows.row_hashes[rows.labelled]))
    if row_count < min_rows or label_count < min_labels:
        raise FlowsiftError(
            f"there is only one class, benign, and a model without attack labels needs {min_rows} distinct "
            f"rows, {min_labels} of them labelled; there are {row_count:,} and {label_count:,}. "
            f"Add flows or labelled attacks, or run {LABELLING_INSTRUCTIONS}"
        )


def _reject_label_files(flow_files: Sequence[str], label_files: Sequence[str]) -> None:
    """In a directory of generic tables, layout detection cannot distinguish a label file from a log."""
    label_file_ids = {get_file_id(path) for path, _ in list_files(label_files)} - {None}
    for path in flow_files:
        if get_file_id(path) in label_file_ids:
            raise FlowsiftError(f"{path} holds labels, not flows; move it out of the log directory")


def _log_dataset(dataset: Dataset) -> None:
    rows, flow_count = dataset.rows, sum(dataset.flow_count.values())
    logger.info(f"{dataset.layout.title}: {flow_count:,} flows, {dataset.rejected_count:,} rows rejected")
    if dataset.sampled:
        sampled = ", ".join(dict.fromkeys(label or "unlabelled flows" for label, _ in dataset.sampled))
        logger.info(f"Sampled to fit --memory: {sampled}. Other classes are not sampled.")
    logger.info(
        f"Using {len(rows):,} distinct rows, {rows.labelled.sum():,} of them labelled, "
        f"and {len(rows.features.names)} features"
    )
    if dataset.excluded_columns:
        logger.info(f"Excluded columns: {', '.join(dataset.excluded_columns)}")
