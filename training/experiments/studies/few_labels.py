"""`auto` on actively selected labels, against `auto` on random labels and on all labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

from flowsift.datasets.rows import DeduplicatedRows
from flowsift.engine import Engine
from flowsift.schema.class_indices import UNLABELLED_INDEX
from flowsift.schema.label_words import UNLABELLED
from training.active_learning.query_strategy import select_queries
from training.experiments import datasets
from training.experiments.report_sections import (
    ALERT_METRICS,
    build_learning_curves,
    build_metric_table,
    format_cell,
    format_metric,
    format_metric_heading,
)
from training.experiments.results import ModelMeasurements, TrialResult, TrialResultSet, measure_predictions
from training.experiments.significance_tests import compute_paired_difference
from training.experiments.specification import Experiment, ExperimentScale, Trial, format_row_limit_note
from training.experiments.trials import TrainTestSplit, TrialModel
from training.pipeline import fit
from training.report.page import ReportTable, Section

SOURCES = (
    datasets.NSL_KDD_TRAIN,
    datasets.UNSW,
    datasets.IDS2017_CORRECTED,
    datasets.DDOS2019,
    datasets.WUSTL,
)
METRICS = ("accuracy", *ALERT_METRICS, "macro_f1")
CHOSEN, TWO_ROUNDS, AUTO_RANDOM = "auto, chosen", "auto, chosen in two rounds", "auto, random"
WITHOUT_NOVELTY = "auto, chosen, without novelty"
BASELINE_CLASSIFIERS = {"forest, random": RandomForestClassifier, "XGBoost, random": XGBClassifier}
FEW, MORE, ALL = "few labels", "more labels", "all labels"
COMPARISONS = ((FEW, FEW), (MORE, MORE), (FEW, MORE))  # the settings of chosen and of random labels
# The sizes of the rounds that lead to each setting, one after the other.
ROUNDS = {FEW: (20,) * 10, MORE: (100,) * 8}
QUICK_ROUNDS = {FEW: (40, 20), MORE: (40,)}
QUICK_ROWS = 400


def run_active_learning_trial(
    data_directory: Path,
    source: datasets.DatasetSpec,
    method: str,
    rounds: Mapping[str, Sequence[int]],
    seed: int,
    row_limit: int | None,
) -> Iterator[TrialResult]:
    """Answer each round's queries from the data set's labels. Selection reads no other label."""
    train, test = datasets.load_train_test_split(data_directory, source, seed, row_limit, row_limit)
    split, truth = (
        TrainTestSplit.from_rows(train, test),
        np.unique(train.labels.astype(str), return_inverse=True)[1],
    )
    y = np.full(len(train), UNLABELLED_INDEX)
    for setting, sizes in rounds.items():
        for size in sizes:
            rows = select_queries(
                split.X, y, size, categorical=split.categorical, seed=seed, thread_count=1
            ).rows
            y[rows] = truth[rows]
        model = _fit_auto(train, np.flatnonzero(y != UNLABELLED_INDEX), seed)
        result = partial(TrialResult, dataset=source.name, setting=setting, seed=seed)
        yield result(method=method, **_measure_model(model, test))
        if method == CHOSEN:
            classifier = Engine(replace(model.engine.ensemble, novelty=None, novelty_interaction=None))
            yield result(method=WITHOUT_NOVELTY, **_measure_model(replace(model, engine=classifier), test))


def run_random_labels_trial(
    data_directory: Path,
    source: datasets.DatasetSpec,
    setting: str,
    labels: int | None,
    seed: int,
    row_limit: int | None,
) -> Iterator[TrialResult]:
    train, test = datasets.load_train_test_split(data_directory, source, seed, row_limit, row_limit)
    labelled_indices = np.random.default_rng(seed).permutation(len(train))[:labels]
    result = partial(TrialResult, dataset=source.name, setting=setting, seed=seed)
    yield result(method=AUTO_RANDOM, **_measure_model(_fit_auto(train, labelled_indices, seed), test))
    if setting != MORE:
        return
    split = TrainTestSplit.from_rows(train, test)
    split = replace(split, X=split.X[labelled_indices], y=split.y[labelled_indices])
    for method, learner in BASELINE_CLASSIFIERS.items():
        yield result(
            method=method, **TrialModel(learner(random_state=seed, n_jobs=1), split).evaluate_split()
        )


def _fit_auto(train: DeduplicatedRows, labelled_indices: np.ndarray, seed: int) -> fit.FittedModel:
    """Fit as `flowsift train` does, with the other rows unlabelled."""
    labels = np.full(len(train), UNLABELLED, object)
    labels[labelled_indices] = train.labels[labelled_indices]
    return fit.fit_model(replace(train, labels=labels), fit.EstimatorConfig("auto", seed=seed))


def _measure_model(model: fit.FittedModel, test: DeduplicatedRows) -> ModelMeasurements:
    """Predict as `flowsift score` does, so `unknown` is a detection, but an error in accuracy."""
    return {
        "labels": sum(model.label_counts.values()),
        **measure_predictions(test.labels, *model.classify_rows(test)),
    }


def generate_trials(scale: ExperimentScale) -> Iterator[Trial]:
    rounds = scale.select_value(QUICK_ROUNDS, ROUNDS)
    few, more = sum(rounds[FEW]), sum(rounds[FEW]) + sum(rounds[MORE])
    for source in scale.select_value((datasets.WUSTL,), SOURCES):
        for seed in range(scale.select_value(1, 5)):
            trial_arguments: dict[str, Any] = {
                "source": source,
                "seed": seed,
                "row_limit": scale.select_value(QUICK_ROWS, None),
            }
            yield partial(run_active_learning_trial, method=CHOSEN, rounds=rounds, **trial_arguments)
            yield partial(
                run_active_learning_trial,
                method=TWO_ROUNDS,
                rounds={MORE: (few, more - few)},
                **trial_arguments,
            )
            for setting, labels in ((FEW, few), (MORE, more), (ALL, None)):
                yield partial(run_random_labels_trial, setting=setting, labels=labels, **trial_arguments)


def build_summary_table(results: TrialResultSet) -> ReportTable:
    rows = []
    for dataset, dataset_runs in results.filter_by(method=(CHOSEN, AUTO_RANDOM)).group_by("dataset"):
        for setting in (FEW, MORE, ALL):
            for method, runs in dataset_runs.filter_by(setting=setting).group_by("method"):
                selection = "all" if setting == ALL else method.removeprefix("auto, ")
                cells = [format_cell(runs, metric) for metric in METRICS]
                rows.append([dataset, f"{runs.mean_label_count:,}", selection, *cells])
    return ReportTable(["data set", "labels", "selection", *map(format_metric_heading, METRICS)], rows, 3)


def build_gain_table(results: TrialResultSet) -> ReportTable:
    """Tabulate the paired accuracy difference of chosen over random labels, with its 95% margin."""
    rows = []
    for dataset, runs in results.group_by("dataset"):
        cells = []
        for chosen_setting, random_setting in COMPARISONS:
            chosen = runs.filter_by(setting=chosen_setting, method=CHOSEN).list_values("accuracy")
            random = runs.filter_by(setting=random_setting, method=AUTO_RANDOM).list_values("accuracy")
            margin = compute_paired_difference(chosen, random)[1] if len(chosen) > 1 else None
            cells.append(format_metric("accuracy", (chosen - random).mean(), margin))
        rows.append([dataset, *cells])
    counts = {
        setting: results.filter_by(setting=setting, method=CHOSEN).mean_label_count for setting in (FEW, MORE)
    }
    header = [
        f"{counts[chosen]:,} chosen against {counts[random]:,} random" for chosen, random in COMPARISONS
    ]
    return ReportTable(["data set", *header], rows)


def build_sections(results: TrialResultSet) -> Iterator[Section]:
    yield Section(
        "Chosen against random labels",
        [build_summary_table(results)],
        "The learner is auto in every row. Cells are the mean and standard deviation over seeds.",
    )
    yield Section(
        "Gain from choosing labels",
        [build_gain_table(results)],
        "Points of accuracy, with the margin of a 95% interval that is corrected for overlapping splits.",
    )
    yield Section("Every learner", [build_metric_table(results, METRICS, ("dataset", "setting", "method"))])
    yield Section(
        "Learning curves", [build_learning_curves(name, runs) for name, runs in results.group_by("dataset")]
    )


EXPERIMENT = Experiment(
    title="Active learning against random labels",
    description="Ten rounds of 20 suggestions, starting from no labels, then eight rounds of 100, with auto "
    "fitted on the answers. Distinct rows, leak-free 80/20 splits, and the same defaults for "
    "every data set.",
    sources=SOURCES,
    generate_trials=generate_trials,
    build_sections=build_sections,
    list_deviations=lambda scale: [
        "The data set's own labels answer the suggestions, so no answer is mistaken or skipped.",
        *format_row_limit_note(scale.select_value(QUICK_ROWS, None), "each training set and each test set"),
    ],
)
