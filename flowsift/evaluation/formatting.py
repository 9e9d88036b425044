"""Text and table formatting of metrics."""

from collections.abc import Callable

from flowsift.evaluation.results import Evaluation
from flowsift.models.metrics_summary import Interval, MetricsSummary
from flowsift.models.score_calibration import ScoreCalibration
from flowsift.runtime.text import escape_control_characters, format_table, format_truncated_list

MAX_NAMED_COLUMNS = 12  # more do not fit a terminal
EXAMPLE_SCORES = (0.1, 0.5, 0.7, 0.9)

type TextTable = tuple[list[str], list[list[str]]]  # header, rows


def format_percent(fraction: float | None) -> str:
    """Format with two decimals, but never round to exactly 0% or 100%."""
    if fraction is None:
        return "-"
    if 0 < fraction < 0.00005:
        return "<0.01%"
    return ">99.99%" if 0.99995 <= fraction < 1 else f"{fraction:.2%}"


def format_decimal(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def list_caveats(evaluation: Evaluation) -> list[str]:
    caveats = []
    if evaluation.trained_on:
        caveats.append(
            f"The model was trained on flows in {format_truncated_list(evaluation.trained_on)}, "
            "so these metrics may be overestimates."
        )
    if evaluation.compared_as == "binary":
        caveats.append("Compared as benign or attack, because the model or the labels are binary.")
    if evaluation.unseen_classes:
        caveats.append(
            f"The model was not trained on {', '.join(evaluation.unseen_classes)}. It cannot predict these "
            "classes, but an alert of any class counts as a detection."
        )
    excluded_counts = {
        "unlabelled flows": evaluation.unlabelled_count,
        "other events": evaluation.skipped_count,
        "rejected rows": evaluation.rejected_count,
    }
    if excluded := [f"{count:,} {name}" for name, count in excluded_counts.items() if count]:
        caveats.append(f"Excluded from these metrics: {', '.join(excluded)}.")
    return caveats


def list_headline_metrics(summary: MetricsSummary) -> list[tuple[str, str, str]]:
    """Return (name, value, remark) for each main metric."""
    accuracy = _format_rate(summary.accuracy, summary.accuracy_interval, summary.flow_count, "flows")
    detection_rate = _format_rate(
        summary.detection_rate, summary.detection_rate_interval, summary.attack_count, "attack flows"
    )
    false_alarms = _format_rate(
        summary.false_alarm_rate,
        summary.false_alarm_rate_interval,
        summary.benign_count,
        "benign flows",
        lambda fraction: f"{10_000 * fraction:,.1f}",
    )
    rows = [
        ("Accuracy", *accuracy),
        ("Detection rate", *detection_rate),
        ("False alarms per 10,000", *false_alarms),
        ("Macro-F1", format_decimal(summary.macro_f1), ""),
        ("MCC", format_decimal(summary.mcc), ""),
    ]
    if summary.calibration_error is not None:
        remark = "mean gap between predicted and actual attack rate"
        rows.append(("Calibration error", format_percent(summary.calibration_error), remark))
    if isinstance(summary, Evaluation) and summary.roc:
        rows.append(("ROC AUC", format_decimal(summary.roc.auc), ""))
    return rows


def build_class_table(summary: MetricsSummary) -> TextTable:
    return ["class", "flows", "precision", "recall", "F1", "alerted"], [
        [
            name,
            f"{metrics.flow_count:,}",
            format_percent(metrics.precision),
            format_percent(metrics.recall),
            format_decimal(metrics.f1),
            format_percent(metrics.alert_rate),
        ]
        for name, metrics in summary.per_class.items()
    ]


def build_alert_table(evaluation: Evaluation) -> TextTable | None:
    """Tabulate the attack classes that a binary comparison merged. Return None if it merged none."""
    rates = evaluation.alert_rate_by_class
    if rates.keys() <= evaluation.per_class.keys():
        return None
    rows = [[name, f"{rate.flow_count:,}", format_percent(rate.alert_rate)] for name, rate in rates.items()]
    return ["labelled as", "flows", "alerted"], rows


def build_severity_table(evaluation: Evaluation) -> TextTable | None:
    """Tabulate the flows that alerted, by descending severity. Return None if there are none."""
    alert_count = sum(metrics.flow_count for metrics in evaluation.by_severity.values())
    if not alert_count:
        return None
    return ["severity", "flows", "of alerted", "precision"], [
        [
            name,
            f"{row.flow_count:,}",
            format_percent(row.flow_count / alert_count),
            format_percent(row.precision),
        ]
        for name, row in reversed(evaluation.by_severity.items())
    ]


def describe_calibration(calibration: ScoreCalibration) -> str:
    probabilities = calibration.compute_probabilities(EXAMPLE_SCORES)
    return (
        f"Calibrated on {calibration.flow_count:,} audited flows: "
        f"scores of {', '.join(map(str, EXAMPLE_SCORES))} "
        f"mean an attack with probability {', '.join(f'{value:.3f}' for value in probabilities)}. "
        f"Without calibration, the error is {format_percent(calibration.uncalibrated_error)}."
    )


def format_summary(summary: MetricsSummary) -> str:
    rows = list_headline_metrics(summary)
    width = max(len(value) for _, value, _ in rows)
    lines = [f"{name:<24} {value:>{width}}  {remark}".rstrip() for name, value, remark in rows]
    return "\n".join([*lines, "", format_table(*build_class_table(summary))])


def format_confusion_matrix(summary: MetricsSummary) -> str:
    """With many classes, columns are headed by row numbers instead of class names."""
    classes, counts = summary.confusion.classes, summary.confusion.counts
    names = columns = classes
    if len(classes) > MAX_NAMED_COLUMNS or sum(map(len, classes)) > 80:
        columns = [str(number) for number in range(1, len(classes) + 1)]
        names = [f"{number} {name}" for number, name in zip(columns, classes, strict=True)]
    rows = [[name, *(f"{count:,}" for count in row)] for name, row in zip(names, counts, strict=True)]
    return format_table(["true \\ predicted", *columns], rows)


def format_evaluation(evaluation: Evaluation) -> str:
    title = f"{evaluation.model} at threshold {evaluation.threshold:g}"
    sections = [
        "\n".join(map(escape_control_characters, [title, *list_caveats(evaluation)])),
        format_summary(evaluation),
        format_confusion_matrix(evaluation),
    ]
    tables = build_alert_table(evaluation), build_severity_table(evaluation)
    sections += [format_table(*table) for table in tables if table]
    return "\n\n".join(sections)


def _format_rate(
    rate: float | None,
    interval: Interval | None,
    flow_count: int,
    unit: str,
    format_value: Callable[[float], str] = format_percent,
) -> tuple[str, str]:
    if rate is None or interval is None:
        return "-", f"no {unit}"
    low, high = map(format_value, interval)
    return format_value(rate), f"95% interval {low} to {high}, of {flow_count:,} {unit}"
