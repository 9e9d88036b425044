"""Three methods at decreasing label fractions, each against its supervised base."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from flowsift.datasets.rows import DeduplicatedRows
from flowsift.schema.label_words import UNLABELLED
from training.experiments.datasets import (
    DDOS2019_CSV,
    TIME_COLUMN,
    UNSW,
    DatasetSpec,
    load_as_published,
    load_train_test_split,
    sample_stratified,
)
from training.experiments.report_sections import (
    build_confusion_matrix,
    build_learning_curves,
    build_protocol_comparison,
    build_published_comparison,
    build_roc_curves,
)
from training.experiments.results import (
    LEAK_FREE_PROTOCOL,
    PAPER_PROTOCOL,
    PROTOCOLS,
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
from training.experiments.studies.label_fractions_published import (
    AVERAGED_METRICS,
    COLUMNS,
    DDOS2019_FIGURES,
    UNSW_BASELINE_FIGURES,
    UNSW_FIGURES,
)
from training.experiments.trials import (
    BASELINE_SUFFIX,
    TrainTestSplit,
    compare_with_baseline,
    make_tuning_splits,
    tune_estimator,
)
from training.report.page import Section
from training.splitting.labels import compute_stratified_order, make_shuffled_folds

GRIDS: dict[str, dict[str, list[Any]]] = {
    "entropy-dt": {"min_leaf": [1, 3, 10]},
    "self-training-lr": {"C": [3.0, 30.0]},
    "co-training-rf": {"growth": [0.1, 0.03]},
}
QUICK_PARAMETERS = {
    "entropy-dt": {"rounds": 2},
    "self-training-lr": {"rounds": 1},
    "co-training-rf": {"rounds": 1, "n_trees": 5},
}
LEAKS = {UNSW: (), DDOS2019_CSV: (TIME_COLUMN, "src_port")}
FRACTIONS = (0.01, 0.05, 0.1, 0.5, 1)
PAPERS_BUDGET = 2060
BUDGET = f"{PAPERS_BUDGET:,} labels"
TRAIN_ROWS, TUNING_ROWS = (300, 10_000), (60, 400)


def split_dataset(
    data_directory: Path, source: DatasetSpec, protocol: str, seed: int, row_limit: int | None
) -> tuple[DeduplicatedRows, DeduplicatedRows]:
    if protocol == LEAK_FREE_PROTOCOL:
        return load_train_test_split(data_directory, source, seed, row_limit)
    rows = load_as_published(data_directory, source, LEAKS[source])
    train, test = make_shuffled_folds(rows.labels, 5, seed)[0]
    return sample_stratified(rows.take(train), row_limit, seed), rows.take(test)


def add_averaged_metrics(result: TrialResult) -> TrialResult:
    """Add the macro and weighted averages of scikit-learn's classification report, which the paper prints."""
    assert result.confusion
    counts = np.array(result.confusion["counts"])
    truth, predicted = counts.nonzero()
    averages = [
        precision_recall_fscore_support(
            truth, predicted, sample_weight=counts[truth, predicted], average=average, zero_division=0
        )[:3]
        for average in ("macro", "weighted")
    ]
    result.metrics |= dict(zip(AVERAGED_METRICS, np.ravel(averages).tolist(), strict=True))
    return result


def run_fraction_trial(
    data_directory: Path,
    source: DatasetSpec,
    method: str,
    fraction: float,
    protocol: str,
    seed: int,
    row_limit: int | None,
    tuning_row_limit: int | None,
    **parameters: int,
) -> Iterator[TrialResult]:
    train, test = split_dataset(data_directory, source, protocol, seed, row_limit)
    label_count = max(round(fraction * len(train)), len(set(train.labels)))
    labelled_indices, pool = np.split(compute_stratified_order(train.labels, seed), [label_count])
    visible = train.labels.copy()
    visible[pool] = UNLABELLED
    tuning = replace(train, labels=visible).take(
        np.r_[labelled_indices[:tuning_row_limit], pool[:tuning_row_limit]]
    )
    split = TrainTestSplit.from_rows(train, test)
    estimator = tune_estimator(
        split.create_estimator(method, seed, **parameters), GRIDS[method], make_tuning_splits(tuning, seed)
    )
    row = {"dataset": source.name, "setting": f"{fraction:.0%} labelled", "protocol": protocol}
    return map(
        add_averaged_metrics, compare_with_baseline(estimator, split, label_count, method, seed, **row)
    )


def run_budget_trial(
    data_directory: Path, method: str, protocol: str, seed: int, row_limit: int | None, **parameters: int
) -> Iterator[TrialResult]:
    """Use the paper's total label count and the method's default parameters."""
    split = TrainTestSplit.from_rows(*split_dataset(data_directory, UNSW, protocol, seed, row_limit))
    estimator = split.create_estimator(method, seed, **parameters)
    answers = estimator.rounds * estimator.questions if method == "entropy-dt" else 0
    row = {"dataset": UNSW.name, "setting": BUDGET, "protocol": protocol}
    results = compare_with_baseline(estimator, split, PAPERS_BUDGET - answers, method, seed, **row)
    return map(add_averaged_metrics, results)


def generate_trials(scale: ExperimentScale) -> Iterator[Trial]:
    def generate_variants(seed_count: int) -> Iterator[dict[str, Any]]:
        for protocol, method, seed in product(
            (LEAK_FREE_PROTOCOL, PAPER_PROTOCOL), GRIDS, range(scale.select_value(1, seed_count))
        ):
            yield {
                "method": method,
                "protocol": protocol,
                "seed": seed,
                **scale.select_value(QUICK_PARAMETERS[method], {}),
            }

    for variant in generate_variants(seed_count=5):
        yield partial(run_budget_trial, row_limit=scale.select_value(2300, None), **variant)
    for source, fraction in product(LEAKS, scale.select_value((0.2,), FRACTIONS)):
        for variant in generate_variants(seed_count=3):
            variant |= {
                "row_limit": scale.select_row_limit(*TRAIN_ROWS),
                "tuning_row_limit": scale.select_row_limit(*TUNING_ROWS),
            }
            yield partial(run_fraction_trial, source=source, fraction=fraction, **variant)


def get_published_metrics() -> Iterator[tuple[tuple[str, str, str], PublishedMetrics]]:
    for source, labels_per_percent, suffix, figures in [
        (UNSW, PAPERS_BUDGET, "", UNSW_FIGURES),
        (UNSW, PAPERS_BUDGET, BASELINE_SUFFIX, UNSW_BASELINE_FIGURES),
        (DDOS2019_CSV, 563_000, "", DDOS2019_FIGURES),
    ]:
        for (method, percent), values in figures.items():
            published = PublishedMetrics(
                dict(zip(COLUMNS, values, strict=True)), percent * labels_per_percent
            )
            yield (source.name, f"{percent}% labelled", method + suffix), published
            if published.labels == PAPERS_BUDGET:
                yield (source.name, BUDGET, method + suffix), published


def build_sections(results: TrialResultSet) -> Iterator[Section]:
    budget = results.filter_by(setting=BUDGET)
    yield Section(
        f"UNSW-NB15 with {BUDGET}",
        [build_protocol_comparison(budget, EXPERIMENT.published)],
        "Ten classes, default settings, every training row in the pool, five seeds.",
    )
    for dataset, runs in TrialResultSet([r for r in results if r.setting != BUDGET]).group_by("dataset"):
        curves = [
            build_learning_curves(protocol, runs.filter_by(protocol=protocol)) for protocol in PROTOCOLS
        ]
        yield Section(
            f"{dataset} by share of labels", [*curves, build_protocol_comparison(runs, EXPERIMENT.published)]
        )
    for protocol, runs in results.group_by("protocol"):
        yield Section(
            f"Precision, recall and F1, {protocol}",
            [build_published_comparison(runs, EXPERIMENT.published, AVERAGED_METRICS)],
            "Averages over the classes. A class that is never predicted has a precision of 0.",
        )
    leak_free = budget.filter_by(protocol=LEAK_FREE_PROTOCOL, method=list(GRIDS))
    yield Section(
        f"Errors on UNSW-NB15 with {BUDGET}, leak-free",
        [
            build_roc_curves("Attack against benign, first seed", leak_free),
            *(
                build_confusion_matrix(f"{method}, all seeds", runs)
                for method, runs in leak_free.group_by("method")
            ),
        ],
    )


def list_deviations(scale: ExperimentScale) -> list[str]:
    return [
        "The paper's protocol is read as a stratified 80/20 split that keeps duplicates, and on CIC-DDoS2019 "
        "the timestamp and source port as features.",
        "The paper had all 70 million flows of CIC-DDoS2019 and, probably, both partitions of UNSW-NB15, "
        "so its 1% is far more labels. Its counts of labels are our inference.",
        "entropy-dt's answers come on top of the share of labels, and within the 2,060. "
        "Its base gets as many further labels at random.",
        "The paper names no grid. Ours, searched by two-fold cross-validation on the labelled rows: "
        + "; ".join(f"{method} {name} {values}" for method in GRIDS for name, values in GRIDS[method].items())
        + ".",
        "Logistic regression gets compressed and scaled features under both protocols.",
        *format_row_limit_note(
            scale.select_row_limit(*TRAIN_ROWS), "the training set that shares of labels are taken from"
        ),
        *format_row_limit_note(
            scale.select_row_limit(*TUNING_ROWS), "each of the grid search's labelled set and pool"
        ),
    ]


EXPERIMENT = Experiment(
    title="Label fractions",
    description="A decision tree that asks an oracle, self-training and co-training, with 1% to 100% of the "
    "labels. "
    'After "Semi-Supervised Learning for Intrusion Detection in Large Computer Networks".',
    sources=list(LEAKS),
    generate_trials=generate_trials,
    build_sections=build_sections,
    list_deviations=list_deviations,
    published=dict(get_published_metrics()),
)
