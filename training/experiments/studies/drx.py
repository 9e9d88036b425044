"""DRX on three data sets, with SMOTE before the split as published, and after it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from training.experiments import datasets
from training.experiments.report_sections import (
    build_confusion_matrix,
    build_metric_table,
    build_protocol_comparison,
    build_roc_curves,
    compute_pooled_summary,
    format_metric,
)
from training.experiments.results import (
    LEAK_FREE_PROTOCOL,
    PAPER_PROTOCOL,
    PROTOCOLS,
    ModelMeasurements,
    TrialResult,
    TrialResultSet,
)
from training.experiments.specification import (
    Experiment,
    ExperimentScale,
    PublishedMetrics,
    Trial,
    format_row_limit_note,
)
from training.experiments.trials import TrainTestSplit, TrialModel, make_leaky_split
from training.report.page import ReportBlock, ReportTable, Section
from training.splitting.rows import make_stratified_folds

NSL_KDD = datasets.DatasetSpec("NSL-KDD", datasets.NSL_KDD_TRAIN.patterns + datasets.NSL_KDD_TEST.patterns)
LEAKS = {NSL_KDD: (), datasets.UNSW: ("id",), datasets.IDS2017: ()}
ON_TEST, ON_TRAINING, CROSS_VALIDATED = "80/20, test rows", "80/20, training rows", "10-fold"
SPLIT_ROWS, QUICK_FOLD_ROWS = (150, 60_000), 150
PAPERS_ACCURACY = "mean_per_class_accuracy"


def fit_fold(
    data_directory: Path,
    source: datasets.DatasetSpec,
    protocol: str,
    fold_count: int,
    fold: int,
    seed: int,
    row_limit: int | None,
    **settings: int,
) -> tuple[TrialModel, dict[str, Any]]:
    """DRX fitted on all but one of `fold_count` folds."""
    if protocol == PAPER_PROTOCOL:
        rows = datasets.sample_stratified(
            datasets.load_as_published(data_directory, source, LEAKS[source]), row_limit, seed
        )
        split = make_leaky_split(rows, fold_count, fold, seed, smote_rows=len(rows))
        smote_row_count = 0
    else:
        rows = datasets.sample_stratified(datasets.load_rows(data_directory, source), row_limit, seed)
        split = TrainTestSplit.from_rows(*map(rows.take, make_stratified_folds(rows, fold_count, seed)[fold]))
        smote_row_count = len(split.y)
    model = TrialModel(split.create_estimator("drx", seed, smote_rows=smote_row_count, **settings), split)
    model.label_count = round(len(rows) * (1 - 1 / fold_count))  # synthetic rows do not count as labels
    return model, {"dataset": source.name, "method": "drx", "protocol": protocol}


def run_holdout_trial(data_directory: Path, seed: int, **settings: Any) -> Iterator[TrialResult]:
    model, row = fit_fold(data_directory, fold_count=5, fold=0, seed=seed, **settings)
    yield TrialResult(setting=ON_TRAINING, seed=seed, **row, **measure_model(model, on_training_rows=True))
    yield TrialResult(setting=ON_TEST, seed=seed, **row, **measure_model(model))


def run_fold_trial(data_directory: Path, fold: int, **settings: Any) -> Iterator[TrialResult]:
    model, row = fit_fold(data_directory, fold_count=10, fold=fold, seed=0, **settings)
    yield TrialResult(setting=CROSS_VALIDATED, seed=fold, **row, **measure_model(model))


def measure_model(model: TrialModel, on_training_rows: bool = False) -> ModelMeasurements:
    measurements = model.evaluate_split(on_training_rows)
    rates = compute_one_vs_rest_metrics(measurements["confusion"])
    measurements["metrics"] |= {
        PAPERS_ACCURACY: float(np.mean(rates["accuracy"])),
        "cpu_use": model.fit_cpu_seconds / model.fit_seconds,
        "memory_mb": psutil.Process().memory_info().rss / 1e6,
    }
    return measurements


def compute_one_vs_rest_metrics(confusion: dict[str, Any]) -> dict[str, np.ndarray]:
    """Each class's rates as a two-class problem. A rare class scores high by never being predicted."""
    counts = np.array(confusion["counts"])
    false_negatives, false_positives = (
        counts.sum(axis=1) - counts.diagonal(),
        counts.sum(axis=0) - counts.diagonal(),
    )
    return {
        "accuracy": 1 - (false_negatives + false_positives) / counts.sum(),
        "false_positive_rate": false_positives / (counts.sum() - counts.sum(axis=1)).clip(1),
        "false_negative_rate": false_negatives / counts.sum(axis=1).clip(1),
    }


def generate_trials(scale: ExperimentScale) -> Iterator[Trial]:
    parameters = scale.select_value({"n_trees": 5, "boosting_rounds": 5}, {})
    for source in LEAKS:
        for protocol in PROTOCOLS:
            shared: dict[str, Any] = {"source": source, "protocol": protocol, **parameters}
            for seed in range(scale.select_value(1, 3)):
                yield partial(
                    run_holdout_trial, seed=seed, row_limit=scale.select_row_limit(*SPLIT_ROWS), **shared
                )
            for fold in range(scale.select_value(2, 10)):
                yield partial(
                    run_fold_trial, fold=fold, row_limit=scale.select_value(QUICK_FOLD_ROWS, None), **shared
                )


def get_published_metrics() -> Iterator[tuple[tuple[str, str, str], PublishedMetrics]]:
    for source, labels, training, test, folded in [
        (NSL_KDD, 119_540, 0.9988, 0.9940, 0.9772),
        (datasets.UNSW, 206_138, 0.9994, 0.9993, 0.991),
        (datasets.IDS2017, 168_988, 0.9998, 0.9998, 0.99),
    ]:
        yield (source.name, ON_TRAINING, "drx"), PublishedMetrics({PAPERS_ACCURACY: training}, labels)
        yield (source.name, ON_TEST, "drx"), PublishedMetrics({PAPERS_ACCURACY: test}, labels)
        yield (source.name, CROSS_VALIDATED, "drx"), PublishedMetrics({"accuracy": folded})


def build_class_table(results: TrialResultSet) -> ReportTable:
    rows = []
    for protocol, runs in results.group_by("protocol"):
        summary = compute_pooled_summary(runs)
        rates = compute_one_vs_rest_metrics({"counts": summary.confusion.counts})
        for index, (name, class_metrics) in enumerate(summary.per_class.items()):
            cells = [
                format_metric("flows", class_metrics.flow_count),
                format_metric("precision", class_metrics.precision),
                format_metric("recall", class_metrics.recall),
                format_metric("f1", class_metrics.f1),
            ]
            rows.append(
                [protocol, name, *cells, *(format_metric(rate, rates[rate][index]) for rate in rates)]
            )
    header = ["protocol", "class", "flows", "precision %", "recall %", "F1", "accuracy %"]
    return ReportTable([*header, "false positive rate %", "false negative rate %"], rows, 2)


def build_sections(results: TrialResultSet) -> Iterator[Section]:
    yield Section(
        "Mean per-class accuracy",
        [
            build_protocol_comparison(
                results.filter_by(setting=[ON_TRAINING, ON_TEST]), EXPERIMENT.published, PAPERS_ACCURACY
            )
        ],
        "The paper's accuracy: each class against the rest, averaged. With ten classes it divides the error "
        "by five.",
    )
    yield Section(
        "Plain accuracy",
        [
            build_protocol_comparison(
                results.filter_by(setting=[ON_TEST, CROSS_VALIDATED]), EXPERIMENT.published
            )
        ],
    )
    tested = results.filter_by(setting=ON_TEST)
    for dataset, runs in tested.group_by("dataset"):
        charts: list[ReportBlock] = [
            build_roc_curves("Attack against benign, first seed", runs, by="protocol"),
            build_confusion_matrix("Leak-free, all seeds", runs.filter_by(protocol=LEAK_FREE_PROTOCOL)),
        ]
        yield Section(
            f"{dataset} by class", [build_class_table(runs), *charts], "The test rows of all 80/20 splits."
        )
    costs = ["fit_seconds", "fit_cpu_seconds", "cpu_use", "test_cpu_seconds", "memory_mb"]
    yield Section(
        "Time, CPU and memory",
        [build_metric_table(tested, costs, ("dataset", "protocol"))],
        "One thread, scoring with scikit-learn and XGBoost. Memory is the whole process's, after the test. "
        "The paper trains in 22, 44 and 55 seconds on its larger sets.",
    )


def list_deviations(scale: ExperimentScale) -> list[str]:
    return [
        "The paper's protocol is read as SMOTE on all rows and then the split, so synthetic rows are tested "
        "on; duplicates stay, and so does UNSW-NB15's id column, which the paper does not say it removes.",
        "NSL-KDD pools its training and test files under both protocols, as the paper does.",
        "SMOTE raises a class to an equal share of the rows at most. The paper gives no target.",
        "UNSW-NB15 is its 82,332-row partition, and CIC-IDS2017 is the sample that the directory contains.",
        *format_row_limit_note(scale.select_row_limit(*SPLIT_ROWS), "each data set that is split 80/20"),
        *format_row_limit_note(
            scale.select_value(QUICK_FOLD_ROWS, None), "each data set that is cross-validated"
        ),
    ]


EXPERIMENT = Experiment(
    title="DRX",
    description="A decision tree, a random forest and XGBoost vote, after SMOTE. After "
    '"Enhancing Network Intrusion Detection Using an Ensemble Voting Classifier for Internet of Things".',
    sources=list(LEAKS),
    generate_trials=generate_trials,
    build_sections=build_sections,
    list_deviations=list_deviations,
    published=dict(get_published_metrics()),
)
