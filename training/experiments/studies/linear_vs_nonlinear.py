"""Linear against non-linear classifiers on WUSTL-EHMS and UNSW-NB15: within each, across, and mixed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from flowsift.evaluation.metrics import divide_or_none
from training.experiments import datasets
from training.experiments.report_sections import (
    ALERT_METRICS,
    build_confusion_matrix,
    build_learning_curves,
    build_metric_table,
    build_protocol_comparison,
    build_roc_curves,
    compute_pooled_summary,
    format_metric,
)
from training.experiments.results import PAPER_PROTOCOL, PROTOCOLS, TrialResult, TrialResultSet
from training.experiments.significance_tests import (
    SIGNIFICANCE_TESTS,
    compute_sample_size,
    format_p_value,
    run_significance_tests,
)
from training.experiments.specification import (
    Experiment,
    ExperimentScale,
    PublishedMetrics,
    Trial,
    format_row_limit_note,
)
from training.experiments.studies.classifiers import (
    LINEAR_CLASSIFIERS,
    NON_LINEAR_CLASSIFIERS,
    build_classifiers,
)
from training.experiments.studies.scenarios import (
    LEAKS,
    MIXED,
    SCENARIOS,
    SHARED_FEATURES,
    load_scenario_rows,
    oversample_and_scale,
    scale_features,
)
from training.experiments.trials import (
    TUNING_FOLDS,
    TrainTestSplit,
    TrialModel,
    make_leaky_split,
    make_tuning_splits,
    tune_estimator,
)
from training.report.page import ReportBlock, ReportTable, Section
from training.splitting.labels import compute_stratified_order, make_shuffled_folds
from training.splitting.rows import make_stratified_folds

FAMILIES = {"linear mean": LINEAR_CLASSIFIERS, "non-linear mean": NON_LINEAR_CLASSIFIERS}
METRICS = ("accuracy", "recall", "precision", "f1", "specificity", "mcc", "auc")
TEN_FOLDS, ALL_TEN = "K = 10", "mean of all ten"
QUICK_ROWS, TUNING_ROWS = 150, (100, 500)
PAPERS_MIXED_ROWS = 39_460
MARGIN = 0.01


def run_trial(
    data_directory: Path,
    scenario: str,
    protocol: str,
    fold_count: int,
    fold: int,
    row_limit: int | None,
    tuning_row_limit: int | None,
    tree_count: int,
) -> Iterator[TrialResult]:
    """Train on all but one fold of one side, and test on that fold of the other."""
    sides = SCENARIOS[scenario]
    train, test = (
        load_scenario_rows(data_directory, sources, len({*sides[0], *sides[1]}) > 1, protocol, row_limit)
        for sources in sides
    )
    if protocol == PAPER_PROTOCOL:
        train_side, test_side = (
            make_leaky_split(rows, fold_count, fold, 0, 2 * len(rows)) for rows in (train, test)
        )
        split = scale_features(
            replace(train_side, X_test=test_side.X_test, y_test=test_side.y_test), fit_on_test_rows=True
        )
        label_count = round(len(train) * (1 - 1 / fold_count))
        tuning_indices = compute_stratified_order(split.y, fold)[:tuning_row_limit]
        tuning = [
            split.select_rows(tuning_indices[a], tuning_indices[b])
            for a, b in make_shuffled_folds(split.y[tuning_indices], TUNING_FOLDS, fold)
        ]
    else:
        train, test = (
            train.take(make_stratified_folds(train, fold_count)[fold][0]),
            test.take(make_stratified_folds(test, fold_count)[fold][1]),
        )
        split, label_count = oversample_and_scale(TrainTestSplit.from_rows(train, test)), len(train)
        tuning = list(
            map(
                oversample_and_scale,
                make_tuning_splits(datasets.sample_stratified(train, tuning_row_limit, fold), fold),
            )
        )
    row: dict[str, Any] = {
        "dataset": scenario,
        "setting": f"K = {fold_count}",
        "protocol": protocol,
        "seed": fold,
    }
    for method, (estimator, grid) in build_classifiers(fold, tree_count).items():
        measurements = TrialModel(tune_estimator(estimator, grid, tuning), split).evaluate_split()
        measurements["metrics"] |= compute_binary_metrics(measurements["confusion"])
        measurements["labels"] = label_count  # synthetic rows do not count
        yield TrialResult(method=method, **row, **measurements)


def compute_binary_metrics(confusion: dict) -> dict[str, float | None]:
    """With attack as the positive class."""
    (true_negatives, false_positives), (false_negatives, true_positives) = confusion["counts"]
    return {
        "recall": divide_or_none(true_positives, true_positives + false_negatives),
        "precision": divide_or_none(true_positives, true_positives + false_positives),
        "f1": divide_or_none(2 * true_positives, 2 * true_positives + false_negatives + false_positives),
        "specificity": divide_or_none(true_negatives, true_negatives + false_positives),
    }


def generate_trials(scale: ExperimentScale) -> Iterator[Trial]:
    plan = [*((scenario, 10) for scenario in SCENARIOS), (MIXED, 5), (MIXED, 4), (MIXED, 2)]
    sizes: dict[str, Any] = {
        "tuning_row_limit": scale.select_row_limit(*TUNING_ROWS),
        "tree_count": scale.select_value(3, 100),
    }
    for scenario, fold_count in scale.select_value(plan[:5], plan):
        sizes["row_limit"] = scale.select_value(QUICK_ROWS, PAPERS_MIXED_ROWS if scenario == MIXED else None)
        for protocol in PROTOCOLS:
            for fold in range(scale.select_value(2 if scenario == MIXED else 1, fold_count)):
                yield partial(
                    run_trial, scenario=scenario, protocol=protocol, fold_count=fold_count, fold=fold, **sizes
                )


def get_published_metrics() -> Iterator[tuple[tuple[str, str, str], PublishedMetrics]]:
    tables = [
        (16_318, "75.69 72 72.35 69.55 69.23 93.01 94.68 99.32 85.14 97.95 71.76 94.02"),
        (82_332, "94.33 94.98 97.41 88.92 94.95 99.98 99.65 99.54 98.96 99.99 94.12 99.62"),
        (16_318, "79.36 75.54 58.25 71.48 73.63 93.55 91.69 84.98 100 97.54 71.65 93.55"),
        (82_332, "82.25 70.12 78.43 75.96 72.65 99.98 99.21 99.86 98.99 99.75 75.88 99.56"),
        (PAPERS_MIXED_ROWS, "92.14 90.01 69.97 87.34 89.25 98.07 95.51 98.95 95.17 99.33 85.74 97.41"),
    ]
    for scenario, (rows, percentages) in zip(SCENARIOS, tables, strict=True):
        for method, value in zip(
            (*LINEAR_CLASSIFIERS, *NON_LINEAR_CLASSIFIERS, *FAMILIES), percentages.split(), strict=True
        ):
            yield (
                (scenario, TEN_FOLDS, method),
                PublishedMetrics({"accuracy": float(value) / 100}, round(0.9 * rows)),
            )
    for fold_count, accuracy in {2: 0.8612, 4: 0.8861, 5: 0.9103, 10: 0.9157}.items():
        yield (
            (MIXED, f"K = {fold_count}", ALL_TEN),
            PublishedMetrics({"accuracy": accuracy}, PAPERS_MIXED_ROWS * (fold_count - 1) // fold_count),
        )


def compute_family_means(results: TrialResultSet, families: Mapping[str, Sequence[str]]) -> TrialResultSet:
    """For each fold, each family's mean as if it were one classifier."""
    means = []
    for _, fold in results.group_by("dataset", "setting", "protocol", "seed"):
        for family, members in families.items():
            metrics = {
                name: fold.filter_by(method=members).compute_mean(name) for name in METRICS + ALERT_METRICS
            }
            means.append(
                structs.replace(fold.items[0], method=family, metrics=metrics, confusion=None, roc=None)
            )
    return TrialResultSet(means)


def build_significance_table(results: TrialResultSet) -> ReportTable:
    rows = []
    for key, runs in results.group_by("dataset", "protocol"):
        scores = [
            np.array([runs.filter_by(method=method).list_values("accuracy") for method in family])
            for family in FAMILIES.values()
        ]
        if scores[0].shape[1] > 1:
            difference = f"{100 * (scores[1].mean() - scores[0].mean()):+z.2f}"
            p_values = run_significance_tests(scores[0], scores[1], test_fraction=1 / 10)
            rows.append([*key, difference, *map(format_p_value, p_values.values())])
    header = ["data set", "protocol", "points", *SIGNIFICANCE_TESTS]
    return ReportTable(
        header, rows, 2, [("", 2), ("non-linear ahead", 1), ("p-value", len(SIGNIFICANCE_TESTS))]
    )


def build_power_table(results: TrialResultSet) -> ReportTable:
    rows = []
    for key, runs in results.filter_by(method="XGBoost").group_by("dataset", "protocol"):
        summary = compute_pooled_summary(runs)
        assert summary.accuracy_interval  # every fold has test rows
        accuracy, (low, high) = summary.accuracy, summary.accuracy_interval
        # The end of the interval that is nearer a half needs the most rows, and is never 0 or 1.
        required_count = compute_sample_size(min(max(0.5, low), high), MARGIN)
        rows.append(
            [
                *key,
                format_metric("accuracy", accuracy),
                f"{summary.flow_count:,}",
                f"{50 * (high - low):.2f}",
                f"{required_count:,}",
            ]
        )
    header = ["data set", "protocol", "accuracy %", "rows tested", "margin, points", "rows needed"]
    return ReportTable(header, rows, 2)


def build_sections(results: TrialResultSet) -> Iterator[Section]:
    ten_folds, paper = results.filter_by(setting=TEN_FOLDS), EXPERIMENT.published
    means = compute_family_means(ten_folds, FAMILIES)
    yield Section(
        "Family means",
        [
            build_protocol_comparison(means, paper),
            build_metric_table(means, METRICS, ("dataset", "protocol", "method")),
        ],
        "The paper's protocol tests on rows that SMOTE has balanced, and the leak-free one on the real mix. "
        "MCC compares the two better than accuracy does: 0 is chance.",
    )
    mixed = results.filter_by(dataset=MIXED)
    by_size = compute_family_means(mixed, FAMILIES)
    curves = [build_learning_curves(protocol, by_size.filter_by(protocol=protocol)) for protocol in PROTOCOLS]
    all_ten = compute_family_means(mixed, {ALL_TEN: LINEAR_CLASSIFIERS + NON_LINEAR_CLASSIFIERS})
    yield Section("Number of folds", [build_protocol_comparison(all_ten, paper), *curves])
    yield Section(
        "Statistical tests",
        [build_significance_table(ten_folds)],
        "The t, Z and Wilcoxon tests compare the two families' mean accuracy over the folds; ANOVA "
        "and Friedman ask whether all ten classifiers are alike. Folds share training rows, so the "
        "paper's five tests give p-values that are too small: read Nadeau and Bengio's corrected t-test. "
        "No test can reveal a leak.",
    )
    yield Section(
        "Power analysis",
        [build_power_table(ten_folds)],
        "Test rows needed to know XGBoost's accuracy to within one point, at 95% confidence. With the "
        f"paper's proportion of 0.5 they are {compute_sample_size(0.5, MARGIN):,}.",
    )
    for scenario, runs in ten_folds.group_by("dataset"):
        blocks: list[ReportBlock] = [
            build_protocol_comparison(runs, paper),
            build_metric_table(runs, METRICS, ("protocol", "method")),
        ]
        blocks += [
            build_roc_curves(f"{protocol}, first fold", runs.filter_by(protocol=protocol))
            for protocol in PROTOCOLS
        ]
        boosted = runs.filter_by(method="XGBoost")
        blocks += [
            build_confusion_matrix(f"XGBoost, {protocol}, all folds", boosted.filter_by(protocol=protocol))
            for protocol in PROTOCOLS
        ]
        yield Section(f"Each classifier: {scenario}", blocks)


def list_deviations(scale: ExperimentScale) -> list[str]:
    return [
        "The paper's protocol is read as scaling and SMOTE on all rows before the folds, with its listed "
        "features, Packet_num and Sport among them. For UNSW-NB15 it lists none: we keep all, and id.",
        f"Across and mixed, the features are the {len(SHARED_FEATURES)} that the sets share; the paper's "
        "protocol "
        "adds the row number. A fold of one set is tested with a model of the other set's remaining folds.",
        "The paper names no grid. Ours has its value and one other for one setting of each classifier, "
        "chosen by two inner folds.",
        "Missing values take the column's mean, not an interpolation. Categories are coded by frequency.",
        "The paper does not say what its tests compare, so its p-values are not shown.",
        f"The mixed set is a stratified sample of {PAPERS_MIXED_ROWS:,} rows, the paper's size.",
        *format_row_limit_note(scale.select_value(QUICK_ROWS, None), "each data set, and the mixed one,"),
        *format_row_limit_note(scale.select_row_limit(*TUNING_ROWS), "what the inner folds divide"),
    ]


EXPERIMENT = Experiment(
    title="Linear against non-linear classifiers",
    description=(
        "Five linear and five non-linear classifiers on "
        "WUSTL-EHMS and UNSW-NB15, benign against attack. "
        "After "
        '"A Generalized and Robust Nonlinear Approach based on Machine Learning for Intrusion Detection".'
    ),
    sources=list(LEAKS),
    generate_trials=generate_trials,
    build_sections=build_sections,
    list_deviations=list_deviations,
    published=dict(get_published_metrics()),
)
