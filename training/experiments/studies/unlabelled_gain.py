"""Each semi-supervised method against its supervised base, to measure the gain from unlabelled rows."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from training.experiments import datasets
from training.experiments.report_sections import (
    ALERT_METRICS,
    ROW_KEY_FIELDS,
    build_learning_curves,
    format_cell,
    format_heading,
    format_metric,
    format_metric_heading,
)
from training.experiments.results import TrialResult, TrialResultSet
from training.experiments.significance_tests import compute_paired_difference
from training.experiments.specification import Experiment, ExperimentScale, Trial, format_row_limit_note
from training.experiments.trials import BASELINE_SUFFIX, TrainTestSplit, compare_with_baseline
from training.report.page import ReportTable, Section

METHODS = ("entropy-dt", "self-training-lr", "co-training-rf", "sta", "ssrf")
SOURCES = (
    datasets.NSL_KDD_TRAIN,
    datasets.KDD99,
    datasets.UNSW,
    datasets.WUSTL,
    datasets.IDS2017,
    datasets.IDS2017_CORRECTED,
    datasets.DDOS2019,
    datasets.IOT23,
)
METRICS = ("accuracy", *ALERT_METRICS)
ROWS = (200, 10_000)


def run_trial(
    data_directory: Path,
    source: datasets.DatasetSpec,
    method: str,
    labels: int,
    seed: int,
    row_limit: int | None,
) -> Iterator[TrialResult]:
    split = TrainTestSplit.from_rows(
        *datasets.load_train_test_split(data_directory, source, seed, row_limit, row_limit)
    )
    row = {"dataset": source.name, "setting": f"{labels:,} labels"}
    return compare_with_baseline(split.create_estimator(method, seed), split, labels, method, seed, **row)


def generate_trials(scale: ExperimentScale) -> Iterator[Trial]:
    for source in scale.select_value((datasets.WUSTL,), SOURCES):
        for labels in scale.select_value([40], [200, 1000]):
            for method in METHODS:
                for seed in range(scale.select_value(2, 5)):
                    yield partial(
                        run_trial,
                        source=source,
                        method=method,
                        labels=labels,
                        seed=seed,
                        row_limit=scale.select_row_limit(*ROWS),
                    )


def compute_gain(results: TrialResultSet, method: str, metric: str) -> tuple[float, bool]:
    """Return the mean gain in points, and whether its corrected 95% interval excludes 0."""
    values, base = (
        results.filter_by(method=name).list_values(metric) for name in (method, method + BASELINE_SUFFIX)
    )
    mean, margin = compute_paired_difference(values, base)
    return 100 * mean, bool(abs(mean) > margin)


def format_gains(results: TrialResultSet, method: str) -> str:
    gains = (compute_gain(results, method, metric) for metric in METRICS)
    return " / ".join(f"{gain:+z.2f}{'*' * is_significant}" for gain, is_significant in gains)


def build_summary_table(results: TrialResultSet) -> ReportTable:
    """Tabulate each method's means over data sets, and the range of its accuracy gains."""
    rows = []
    for (setting, method), runs in results.filter_by(method=METHODS).group_by("setting", "method"):
        base = results.filter_by(setting=setting, method=method + BASELINE_SUFFIX)
        cells = [
            " → ".join(format_metric(metric, group.compute_mean(metric)) for group in (base, runs))
            for metric in METRICS
        ]
        by_dataset = results.filter_by(setting=setting).group_by("dataset")
        gains = [compute_gain(group, method, "accuracy") for _, group in by_dataset]
        gain_range = f"{min(gains)[0]:+z.2f} to {max(gains)[0]:+z.2f}"
        significant = ", ".join(f"{gain:+.2f}" for gain, is_significant in gains if is_significant) or "none"
        rows.append([setting, method, f"{runs.mean_label_count:,}", *cells, gain_range, significant])
    header = [
        "setting",
        "method",
        "labels",
        *map(format_metric_heading, METRICS),
        "accuracy gains",
        "significant",
    ]
    return ReportTable(header, rows, 2)


def build_sections(results: TrialResultSet) -> Iterator[Section]:
    groups = sorted(results.group_by("setting", "dataset"), key=lambda group: group[1].mean_label_count)
    yield Section(
        "Gain over the supervised base",
        [
            ReportTable(
                ["setting", "data set", *METHODS],
                [[*key, *(format_gains(runs, method) for method in METHODS)] for key, runs in groups],
                2,
            )
        ],
        "Points of accuracy / detection rate / false-alarm rate, as means over seeds. A star marks a "
        "difference whose 95% interval, corrected for overlapping splits, excludes 0.",
    )
    yield Section(
        "Means over data sets", [build_summary_table(results)], "Each cell goes from the base to the method."
    )
    rows, metrics = [], (*METRICS, "macro_f1")
    for (dataset, setting, method), runs in results.filter_by(method=METHODS).group_by(*ROW_KEY_FIELDS):
        base = results.filter_by(dataset=dataset, setting=setting, method=method + BASELINE_SUFFIX)
        cells = [format_cell(group, metric) for metric in metrics for group in (base, runs)]
        rows.append([dataset, setting, method, f"{runs.mean_label_count:,}", *cells])
    header = [*map(format_heading, ROW_KEY_FIELDS), "labels", *["base", "method"] * len(metrics)]
    column_groups = [("", 4), *((format_metric_heading(metric), 2) for metric in metrics)]
    yield Section("Each method and its base", [ReportTable(header, rows, 3, column_groups)])
    yield Section(
        "Learning curves", [build_learning_curves(name, runs) for name, runs in results.group_by("dataset")]
    )


def list_deviations(scale: ExperimentScale) -> list[str]:
    return [
        "Labels are a stratified random draw with at least one of each class.",
        "entropy-dt's answers come on top of the labels named, and its base gets as many further labels at "
        "random. Its gain is from choosing what to label, not from pseudo-labels.",
        *format_row_limit_note(scale.select_row_limit(*ROWS), "each training set and each test set"),
    ]


EXPERIMENT = Experiment(
    title="Gain from unlabelled rows",
    description=(
        "Each semi-supervised method at its defaults "
        "against its supervised base: the same learner with "
        "the same number of labels and no pool. Leak-free 80/20 splits."
    ),
    sources=SOURCES,
    generate_trials=generate_trials,
    build_sections=build_sections,
    list_deviations=list_deviations,
)
