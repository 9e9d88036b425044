"""The promotion gate: a candidate replaces the current version only without regressions on labelled flows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flowsift.errors import FlowsiftError
from flowsift.evaluation.evaluate import evaluate_model
from flowsift.evaluation.formatting import format_decimal, format_percent
from flowsift.evaluation.metrics import compute_metrics, compute_wilson_interval
from flowsift.evaluation.results import Evaluation
from flowsift.models.metrics_summary import MetricsSummary
from flowsift.models.store import ModelStore
from flowsift.models.stored_model import StoredModel
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.sources import list_files
from flowsift.runtime.text import format_truncated_list
from flowsift.schema.class_names import ClassMode
from flowsift.schema.label_words import ATTACK, BENIGN
from flowsift.scoring.detector import Detector


class GateMetrics(MetricsSummary, frozen=True, kw_only=True):
    """The fields of an Evaluation that the gate reads."""

    compared_as: ClassMode
    rejected_count: int


@dataclass(frozen=True)
class PromotionDecision:
    results: list[Evaluation]  # the baseline's, if there is one, then the candidate's
    regressions: list[str]


def promote_unless_worse(
    store: ModelStore,
    candidate: StoredModel,
    paths: Sequence[str],
    labels: LabelOptions | None = None,
    label_files: Sequence[str] = (),
) -> PromotionDecision:
    current, baseline = store.resolve_model(candidate.name), store.get_baseline_version(candidate)
    detectors = [Detector(model.read_bundle(), model.tag) for model in dict.fromkeys([baseline, candidate])]
    check_rereadable([*paths, *label_files])
    results = [evaluate_model(detector, paths, labels, label_files=label_files) for detector in detectors]
    _check_comparable(results[-1])
    regressions = list_regressions(
        results[0], results[-1], detectors[-1].manifest.provenance.max_false_alarms
    )
    if not regressions:
        store.promote_model(candidate.tag, replacing=current)
    return PromotionDecision(results, regressions)


def list_regressions(
    baseline: Evaluation | GateMetrics, candidate: Evaluation | GateMetrics, budget: float | None
) -> list[str]:
    """Describe each metric on which `candidate` is worse. `budget` is its maximum false alarm rate."""
    regressions = []
    if candidate.rejected_count > baseline.rejected_count:
        regressions.append(
            f"it rejects {candidate.rejected_count:,} rows, against {baseline.rejected_count:,}"
        )
    metrics = {"alert MCC": (compute_alert_mcc(baseline), compute_alert_mcc(candidate))}
    if candidate.compared_as == baseline.compared_as != "binary":  # otherwise the class sets differ
        metrics["macro-F1"] = baseline.macro_f1 or 0, candidate.macro_f1 or 0
    for name, (before, after) in metrics.items():
        if after < before:
            regressions.append(f"its {name} is {format_decimal(after)}, lower by {before - after:.2g}")
    rate, benign_count = candidate.false_alarm_rate or 0, candidate.benign_count
    # Duplicates count as independent here: the clustered interval would accept a flood of false alarms.
    lower_bound, _ = compute_wilson_interval(rate * benign_count, benign_count) or (0, 1)
    if budget is not None and lower_bound > budget and rate > (baseline.false_alarm_rate or 0):
        regressions.append(
            f"its false alarms rise to {format_percent(rate)}, above its budget of {format_percent(budget)}"
        )
    elif not candidate.attack_count and rate > (baseline.false_alarm_rate or 0):  # the MCC is undefined
        regressions.append(f"its false alarms rise to {format_percent(rate)}")
    return regressions


def compute_alert_mcc(summary: MetricsSummary) -> float:
    """Compute the Matthews correlation of alerts with attacks, which falls with both types of error."""
    attack_count, benign_count = summary.attack_count, summary.benign_count
    true_positives = round((summary.detection_rate or 0) * attack_count)
    false_positives = round((summary.false_alarm_rate or 0) * benign_count)
    counts = [true_positives, attack_count - true_positives, false_positives, benign_count - false_positives]
    return (
        compute_metrics([ATTACK, ATTACK, BENIGN, BENIGN], [ATTACK, BENIGN, ATTACK, BENIGN], counts).mcc or 0.0
    )


def _check_comparable(candidate: Evaluation) -> None:
    if candidate.trained_on:
        raise FlowsiftError(
            f"The candidate was trained on flows in {format_truncated_list(candidate.trained_on)}. "
            "Compare on unseen flows."
        )
    if not (candidate.benign_count and candidate.attack_count):
        raise FlowsiftError(
            f"--compare needs both benign flows and attacks, but its files have {candidate.benign_count:,} "
            f"benign flows and {candidate.attack_count:,} attacks."
        )
    if candidate.rejected_count > candidate.flow_count:
        raise FlowsiftError(
            f"{candidate.model} rejects {candidate.rejected_count:,} rows and scores only "
            f"{candidate.flow_count:,}. A comparison needs most rows to be scored."
        )


def check_rereadable(paths: Sequence[str]) -> None:
    for path, _ in list_files(paths):
        if "://" not in path and not Path(path).is_file():
            raise FlowsiftError(
                f"{path} is read once for each version, so it cannot be a pipe. Save it first."
            )
