"""Train one method: fit it, estimate its accuracy on held-out rows, and bundle the model."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from flowsift.datasets.rows import DeduplicatedRows, LabelSource
from flowsift.evaluation.metrics import ConfusionMatrix, widen_intervals
from flowsift.models.bundle import Bundle
from flowsift.models.metrics_summary import MetricsSummary
from flowsift.models.score_calibration import ScoreCalibration
from flowsift.runtime.progress import track_progress
from flowsift.schema.label_words import BENIGN
from training.pipeline.data import TrainingData
from training.pipeline.finding_fit import fit_finding_model
from training.pipeline.fit import EstimatorConfig, FittedModel, fit_model
from training.pipeline.grid_search import tune_hyperparameters
from training.pipeline.manifest import build_manifest
from training.pipeline.request import TrainingOptions
from training.pipeline.score_calibration import HeldOutScores, calibrate_scores
from training.pipeline.threshold_calibration import CalibrationError
from training.pipeline.validation import ValidationPlan, plan_validation
from training.splitting.rows import hide_labels

logger = logging.getLogger(__name__)

# From this many labelled rows, the held-out rows improve a model too little to justify a second fit.
REFIT_LABEL_LIMIT = 20_000


@dataclass(frozen=True)
class TrainingResult:
    bundle: Bundle
    baseline_metrics: MetricsSummary | None
    query_rows: DeduplicatedRows  # unlabelled rows whose labels the method requests
    elapsed_seconds: float


@dataclass(frozen=True)
class _ValidationResult:
    last_model: FittedModel | None = None  # fitted on the last split
    metrics: MetricsSummary | None = None
    baseline_metrics: MetricsSummary | None = None
    calibration: ScoreCalibration | None = None


def train_method(data: TrainingData, options: TrainingOptions, method: str) -> TrainingResult:
    """The bundle holds the model fitted on all rows or, if that fit is skipped, the validated model."""
    start_time, rows = time.perf_counter(), data.dataset.rows
    fit = fit_finding_model if data.has_findings else fit_model
    plan = plan_validation(rows, options.seed)
    needs_full_fit = _needs_full_fit(rows, plan, options, method)
    description = _describe_validation(plan, needs_full_fit, data.skipped_audit_count)

    with track_progress(f"Training {method}", total=needs_full_fit + len(plan.splits)) as advance:

        def fit_rows(training_rows: DeduplicatedRows) -> FittedModel:
            logger.info(f"{method}: fitting on {len(training_rows):,} of {len(rows):,} rows")
            model = _tune_and_fit(training_rows, options, method, fit)
            advance()
            return model

        full_model = fit_rows(rows) if needs_full_fit else None
        try:
            validation = _run_validation(data, plan, options, fit_rows, full_model)
        except CalibrationError:
            if full_model is None:
                raise
            validation = _ValidationResult()
            description = "not estimated: the false-alarm budget needs all of the benign labels"

    model = full_model or validation.last_model
    assert model  # a plan without splits always has a full fit
    manifest = build_manifest(data, options, model, description, validation.metrics)
    return TrainingResult(
        bundle=Bundle(
            msgspec.structs.replace(manifest, calibration=validation.calibration), model.engine.ensemble
        ),
        baseline_metrics=validation.baseline_metrics,
        query_rows=rows.take(np.isin(rows.row_hashes, model.query_hashes)),
        elapsed_seconds=time.perf_counter() - start_time,
    )


def _needs_full_fit(
    rows: DeduplicatedRows, plan: ValidationPlan, options: TrainingOptions, method: str
) -> bool:
    if plan.is_audit or not plan.splits:
        return True
    return options.label_fraction is None and (
        method == "auto" or int(rows.labelled.sum()) < REFIT_LABEL_LIMIT
    )


def _describe_validation(plan: ValidationPlan, has_full_fit: bool, skipped_audit_count: int) -> str:
    description = plan.description
    if has_full_fit and (plan.is_audit or plan.splits):
        description += "; the stored model is fitted on every label"
    if plan.is_audit and skipped_audit_count:
        description += f"; the intervals allow for any label on {skipped_audit_count:,} skipped flows"
    return description


def _select_visible_labels(rows: DeduplicatedRows, options: TrainingOptions) -> DeduplicatedRows:
    return rows if options.label_fraction is None else hide_labels(rows, options.label_fraction, options.seed)


def _tune_and_fit(
    rows: DeduplicatedRows, options: TrainingOptions, method: str, fit: Callable[..., FittedModel]
) -> FittedModel:
    """Run every step that reads labels: grid search, fitting and threshold calibration."""
    visible_rows = _select_visible_labels(rows, options)
    method_config = options.get_method_config(method)
    config = EstimatorConfig(method, method_config.parameters, options.seed)
    config = tune_hyperparameters(visible_rows, config, method_config.grid)
    oracle_labels = None if options.label_fraction is None else rows.labels
    return fit(visible_rows, replace(config, max_false_alarms=options.max_false_alarms), oracle_labels)


def _run_validation(
    data: TrainingData,
    plan: ValidationPlan,
    options: TrainingOptions,
    fit_rows: Callable[[DeduplicatedRows], FittedModel],
    full_model: FittedModel | None,
) -> _ValidationResult:
    """Fit a model on each split of `plan`, and accumulate its predictions on the split's test rows."""
    rows, weights = data.dataset.rows, data.dataset.compute_weights()
    skipped_count = data.skipped_audit_count if plan.is_audit else 0
    confusion, baseline_confusion = ConfusionMatrix(skipped_count), ConfusionMatrix(skipped_count)
    held_out: list[HeldOutScores] = []

    def add_predictions(
        model: FittedModel, training_rows: DeduplicatedRows, test_indices: np.ndarray
    ) -> None:
        test_rows, test_weights = rows.take(test_indices), weights[test_indices]
        predicted, scores = model.classify_rows(test_rows)
        confusion.add(test_rows.labels, predicted, test_weights, plan.by_row)
        held_out.append(HeldOutScores(test_rows.labels != BENIGN, scores, test_weights))
        if options.with_baseline and model.config.create_estimator().supervised_base() is not None:
            # Without unlabelled rows, a method equals its supervised base.
            if not _select_visible_labels(training_rows, options).labelled.all():
                predicted = _fit_baseline(training_rows, options, model).classify_rows(test_rows)[0]
            baseline_confusion.add(test_rows.labels, predicted, test_weights, plan.by_row)

    model = None
    for training_indices, test_indices in plan.splits:
        training_rows = rows.take(training_indices)
        model = fit_rows(training_rows)
        add_predictions(model, training_rows, test_indices)
    if full_model and plan.recurring_indices is not None and len(plan.recurring_indices):
        add_predictions(full_model, rows, plan.recurring_indices)
    metrics = confusion.compute_summary() if confusion.counts else None
    if full_model and metrics and plan.is_audit:
        # The fold models underestimate the stored model and resubstitution overestimates it,
        # so the intervals span both estimates.
        audit_rows = rows.take(rows.labelled & (rows.label_sources == LabelSource.AUDIT))
        resubstitution = ConfusionMatrix(skipped_count).add(
            audit_rows.labels, full_model.classify_rows(audit_rows)[0], audit_rows.counts
        )
        metrics = widen_intervals(metrics, resubstitution.compute_summary())
    baseline_metrics = baseline_confusion.compute_summary() if baseline_confusion.counts else None
    calibration = None
    if metrics and not data.has_findings:
        scores = HeldOutScores(*map(np.concatenate, zip(*held_out, strict=True)))
        # Only an audit has the attack rate of the traffic that the model will score.
        calibration, error = (
            calibrate_scores(scores, options.seed)
            if plan.is_audit
            else (None, scores.compute_calibration_error())
        )
        metrics = msgspec.structs.replace(metrics, calibration_error=error)
    return _ValidationResult(model, metrics, baseline_metrics, calibration)


def _fit_baseline(rows: DeduplicatedRows, options: TrainingOptions, model: FittedModel) -> FittedModel:
    """Fit the supervised base on the labels of `model`, with one random label per oracle answer."""
    visible_rows = _select_visible_labels(rows, options)
    labels = visible_rows.labels.copy()
    hidden_indices = np.flatnonzero(rows.labelled & ~visible_rows.labelled)
    revealed = np.random.default_rng(options.seed).permutation(hidden_indices)[: model.answer_count or 0]
    labels[revealed] = rows.labels[revealed]
    fit = fit_finding_model if model.refinement else fit_model
    return fit(replace(visible_rows, labels=labels), replace(model.config, supervised=True))
