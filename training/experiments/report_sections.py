"""Tables and charts that experiments share."""

from collections.abc import Mapping, Sequence

from flowsift.evaluation.metrics import ConfusionMatrix, MetricsSummary
from training.experiments.results import PROTOCOLS, TrialResultSet
from training.experiments.specification import PublishedMetrics
from training.experiments.trials import BASELINE_SUFFIX
from training.report.page import ConfusionMatrixBlock, LearningCurves, LineSeries, ReportTable, RocCurves

ROW_KEY_FIELDS = ("dataset", "setting", "method")
ALERT_METRICS = ("detection_rate", "false_alarm_rate")
HEADINGS = {
    "its_precision": "precision",
    "its_sensitivity": "sensitivity",
    "its_detection_rate": "detection rate",
    "its_false_positive_rate": "false positive rate",
    "mean_per_class_accuracy": "per class",
    "fit_cpu_seconds": "fit CPU seconds",
    "test_cpu_seconds": "test CPU seconds",
    "cpu_use": "CPU use",
    "memory_mb": "memory MB",
    "dataset": "data set",
    "macro_f1": "macro-F1",
    "weighted_f1": "weighted F1",
    "f1": "F1",
    "mcc": "MCC",
    "auc": "AUC",
}
# Metrics that are not shown as percentages.
METRIC_FORMATS = {
    **dict.fromkeys(["macro_f1", "weighted_f1", "f1", "mcc", "auc"], ".3f"),
    **dict.fromkeys(["fit_seconds", "fit_cpu_seconds", "test_cpu_seconds"], ".2f"),
    **dict.fromkeys(["flows", "memory_mb"], ",.0f"),
}


def format_heading(name: str) -> str:
    return HEADINGS.get(name, name.replace("_", " "))


def format_metric(metric: str, mean: float | None, standard_deviation: float | None = None) -> str:
    if mean is None:
        return "-"
    format_spec, factor = (METRIC_FORMATS[metric], 1) if metric in METRIC_FORMATS else (".2f", 100)
    return " ± ".join(
        format(factor * value, format_spec) for value in (mean, standard_deviation) if value is not None
    )


def format_cell(results: TrialResultSet, metric: str) -> str:
    """Mean ± standard deviation."""
    return format_metric(metric, results.compute_mean(metric), results.compute_standard_deviation(metric))


def format_metric_heading(metric: str) -> str:
    return format_heading(metric) + ("" if metric in METRIC_FORMATS else " %")


def build_protocol_comparison(
    results: TrialResultSet,
    published: Mapping[tuple[str, str, str], PublishedMetrics],
    metric: str = "accuracy",
) -> ReportTable:
    """Tabulate `metric` and the label count as published, and with the alert rates under each protocol."""
    rows, metrics = [], (metric, *ALERT_METRICS)
    for key, group in results.group_by(*ROW_KEY_FIELDS):
        paper = published.get(key, PublishedMetrics({}))
        row = [
            *key,
            f"{paper.labels:,}" if paper.labels else "-",
            format_metric(metric, paper.metrics.get(metric)),
        ]
        for protocol in PROTOCOLS:
            runs = group.filter_by(protocol=protocol)
            row += [
                f"{runs.mean_label_count:,}" if runs else "-",
                *(format_cell(runs, name) for name in metrics),
            ]
        rows.append(row)
    columns = ["labels", *map(format_metric_heading, metrics)]
    header = [*map(format_heading, ROW_KEY_FIELDS), *columns[:2], *columns * len(PROTOCOLS)]
    return ReportTable(
        header,
        rows,
        len(ROW_KEY_FIELDS),
        [("", len(ROW_KEY_FIELDS)), ("published", 2), *((name, len(columns)) for name in PROTOCOLS)],
    )


def build_metric_table(
    results: TrialResultSet, metrics: Sequence[str], by: Sequence[str] = ROW_KEY_FIELDS
) -> ReportTable:
    rows = [
        [*map(str, key if len(by) > 1 else [key]), *(format_cell(group, metric) for metric in metrics)]
        for key, group in results.group_by(*by)
    ]
    return ReportTable([*map(format_heading, by), *map(format_metric_heading, metrics)], rows, len(by))


def build_learning_curves(title: str, results: TrialResultSet, metric: str = "accuracy") -> LearningCurves:
    """Plot one line per method and one point per setting. Baselines are dashed, in their method's colour."""
    lines = []
    for method, runs in results.group_by("method"):
        points = sorted(
            (group.mean_label_count, mean, group.compute_standard_deviation(metric) or 0.0)
            for _, group in runs.group_by("setting")
            if (mean := group.compute_mean(metric)) is not None
        )
        if points:
            x, y, standard_deviation = zip(*points, strict=True)
            lines.append(
                LineSeries(
                    method,
                    x,
                    y,
                    standard_deviation,
                    method.removesuffix(BASELINE_SUFFIX),
                    method.endswith(BASELINE_SUFFIX),
                )
            )
    return LearningCurves(title, lines, y_label=format_heading(metric))


def build_roc_curves(title: str, results: TrialResultSet, by: str = "method") -> RocCurves:
    """The curve of each method's first repeat."""
    return RocCurves(title, {name: roc for name, runs in results.group_by(by) if (roc := runs.items[0].roc)})


def compute_pooled_summary(results: TrialResultSet) -> MetricsSummary:
    """The summary of all repeats' test rows together."""
    pooled = ConfusionMatrix()
    for confusion in (result.confusion for result in results if result.confusion):
        for truth, row in zip(confusion["classes"], confusion["counts"], strict=True):
            pooled.add([truth] * len(row), confusion["classes"], row)
    return pooled.compute_summary()


def build_confusion_matrix(title: str, results: TrialResultSet) -> ConfusionMatrixBlock:
    """Summed over the repeats."""
    confusion = compute_pooled_summary(results).confusion
    return ConfusionMatrixBlock(title, confusion.classes, confusion.counts)


def build_published_comparison(
    results: TrialResultSet,
    published: Mapping[tuple[str, str, str], PublishedMetrics],
    metrics: Sequence[str],
) -> ReportTable:
    """Several metrics under one protocol, for the rows that the paper has."""
    rows = [
        [
            *key,
            *(
                text
                for metric in metrics
                for text in (
                    format_metric(metric, published[key].metrics.get(metric)),
                    format_cell(runs, metric),
                )
            ),
        ]
        for key, runs in results.group_by(*ROW_KEY_FIELDS)
        if key in published
    ]
    groups = [("", len(ROW_KEY_FIELDS)), *((format_metric_heading(metric), 2) for metric in metrics)]
    return ReportTable(
        [*map(format_heading, ROW_KEY_FIELDS), *["published", "ours"] * len(metrics)],
        rows,
        len(ROW_KEY_FIELDS),
        groups,
    )
