"""The output of `flowsift train`: messages, result tables and the query queue."""

from collections.abc import Sequence
from pathlib import Path

from flowsift.cli.output import print_message
from flowsift.errors import FlowsiftError
from flowsift.evaluation.formatting import (
    describe_calibration,
    format_decimal,
    format_percent,
    format_summary,
)
from flowsift.models.manifest import Manifest
from flowsift.models.store import ModelStore
from flowsift.models.tag import ModelTag
from flowsift.runtime.text import format_table, group_names_by_reason
from training.pipeline.request import TrainingRequest
from training.pipeline.run import TrainingSuccess
lazy from training.active_learning.export import export_queue

COMPARISON_HEADER = "model,labels,accuracy,base,macro-F1,base,detected,false alarms,seconds".split(",")


def report_stored_model(success: TrainingSuccess, request: TrainingRequest, store: ModelStore) -> None:
    """Print the model's notes and status, and write its queries to the working directory."""
    for note in success.manifest.provenance.notes:
        print_message(f"{ModelTag.parse(success.tag).name}: {note}")
    print_message(store.describe_current_version(success.tag))
    if len(success.query_rows):
        _write_query_queue(success, request)


def _write_query_queue(success: TrainingSuccess, request: TrainingRequest) -> None:
    path = Path(f"{success.tag.replace(':', '-')}-questions.csv")
    files = [*request.files, *request.unlabelled_files]
    try:
        row_count = export_queue(
            path,
            success.query_rows,
            files,
            request.label_options,
            request.ignored_columns,
            success.manifest.layout.to_layout().default_features,
        )
    except (OSError, FlowsiftError) as error:  # the model is already stored, so the command succeeds
        print_message(f"Cannot write the model's queries to {path}: {error}")
        return
    if row_count:
        print_message(
            f"The model requests {row_count} labels: add them to {path}, and retrain with --labels."
        )


def format_result(success: TrainingSuccess) -> str:
    manifest = success.manifest
    lines = [format_summary(manifest.metrics), ""] if manifest.metrics else []
    lines.append(_format_validation(manifest))
    if manifest.calibration:
        lines.append(describe_calibration(manifest.calibration))
    if (alert_rate := manifest.provenance.pool_alert_share) is not None:
        lines.append(f"{format_percent(alert_rate)} of the unlabelled flows would alert.")
    return "\n".join([*lines, f"Stored {success.tag}"])


def format_comparison(successes: Sequence[TrainingSuccess]) -> str:
    """Format one table row per method, by descending accuracy."""
    manifests = [success.manifest for success in successes]
    ranked = sorted(successes, key=_get_accuracy, reverse=True)
    return "\n".join(
        [
            format_table(COMPARISON_HEADER, [_format_comparison_row(success) for success in ranked]),
            "\nbase: the same learner with as many labels and no unlabelled rows.",
            *group_names_by_reason({manifest.method: _format_validation(manifest) for manifest in manifests}),
        ]
    )


def _get_accuracy(success: TrainingSuccess) -> float:
    metrics = success.manifest.metrics
    return (metrics.accuracy or 0) if metrics else 0


def _format_validation(manifest: Manifest) -> str:
    return f"{'Measured on' if manifest.metrics else 'Accuracy is'} {manifest.provenance.validation}."


def _format_comparison_row(success: TrainingSuccess) -> list[str]:
    manifest = success.manifest
    metrics, baseline = manifest.metrics, success.baseline_metrics
    return [
        success.tag,
        f"{sum(manifest.provenance.label_counts.values()):,}",
        *(format_percent(summary.accuracy if summary else None) for summary in (metrics, baseline)),
        *(format_decimal(summary.macro_f1 if summary else None) for summary in (metrics, baseline)),
        format_percent(metrics.detection_rate if metrics else None),
        format_percent(metrics.false_alarm_rate if metrics else None),
        f"{success.elapsed_seconds:.1f}",
    ]
