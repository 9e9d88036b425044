"""STA on KDD Cup 1999, as normal against attack, with tri-training of SVMs as its comparator."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.svm import SVC

from flowsift.datasets.rows import DeduplicatedRows
from flowsift.errors import FlowsiftError
from flowsift.evaluation.metrics import divide_or_none
from flowsift.schema.label_words import BENIGN
from training.experiments import datasets
from training.experiments.report_sections import (
    build_confusion_matrix,
    build_metric_table,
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
from training.experiments.specification import Experiment, ExperimentScale, PublishedMetrics, Trial
from training.experiments.studies.tri_adaboost_sweeps import (
    RATIO_SWEEP,
    SIZE_SWEEP,
    SWEEP_SEED_COUNT,
    SampleSizes,
    build_sweep_sections,
)
from training.experiments.trials import BASELINE_SUFFIX, TrainTestSplit, TrialModel
from training.methods.tri_training import TriTraining
from training.preprocessing.scaling import LinearPreprocessor
from training.report.page import Section

TRAIN, TEST = (replace(source, classes="binary") for source in (datasets.KDD99, datasets.KDD99_TEST))
STA, STA_BASE, ALL_FEATURES, SVMS = (
    "sta",
    "sta" + BASELINE_SUFFIX,
    "sta, all features",
    "tri-training of SVMs",
)
NORMAL_LABELLED, NORMAL_POOL, NORMAL_TEST = 0.75, 0.70, 5 / 6
SEED_COUNT = 30
MAX_LEAK_FREE_TEST_ROWS = 55_000  # the test file has 47,913 distinct normal rows
PAPER_METRICS = ("its_precision", "its_sensitivity", "its_detection_rate", "its_false_positive_rate")


TABLE_6 = SampleSizes(6000, 32_000, 12_000)
TABLE_7 = (SampleSizes(450, 4500, 45_000), SampleSizes(250, 2500, 25_000), SampleSizes(50, 500, 5000))
TABLE_8 = SampleSizes(4000, 10_000, 30_000)


def draw_disjoint_samples(
    rows: DeduplicatedRows, parts: list[tuple[int, float]], rng: np.random.Generator
) -> np.ndarray:
    """Disjoint samples, one after another, each given as its size and its share of normal rows."""
    is_normal = np.concatenate(
        [rng.permutation(np.arange(size) < round(size * normal_fraction)) for size, normal_fraction in parts]
    )
    indices = np.empty(len(is_normal), np.intp)
    for mask, members in [(is_normal, rows.labels == BENIGN), (~is_normal, rows.labels != BENIGN)]:
        if mask.sum() > members.sum():
            raise FlowsiftError(
                f"the sample needs {mask.sum():,} rows of one class, but the KDD Cup 1999 files have "
                f"{members.sum():,}; use the complete files"
            )
        indices[mask] = rng.choice(np.flatnonzero(members), mask.sum(), replace=False)
    return indices


def build_sampled_split(data_directory: Path, sizes: SampleSizes, protocol: str, seed: int) -> TrainTestSplit:
    """The labelled rows come first."""
    load = datasets.load_as_published if protocol == PAPER_PROTOCOL else datasets.load_rows
    train, test, rng = load(data_directory, TRAIN), load(data_directory, TEST), np.random.default_rng(seed)
    train = train.take(
        draw_disjoint_samples(train, [(sizes.labelled, NORMAL_LABELLED), (sizes.pool, NORMAL_POOL)], rng)
    )
    if protocol == LEAK_FREE_PROTOCOL:
        test = test.take(np.flatnonzero(~np.isin(test.row_hashes, train.row_hashes)))
        sizes = sizes._replace(test=min(sizes.test, MAX_LEAK_FREE_TEST_ROWS))
    return TrainTestSplit.from_rows(
        train, test.take(draw_disjoint_samples(test, [(sizes.test, NORMAL_TEST)], rng))
    )


def run_trial(
    data_directory: Path, sizes: SampleSizes, methods: list[str], protocol: str, seed: int
) -> Iterator[TrialResult]:
    split = build_sampled_split(data_directory, sizes, protocol, seed)
    for method in methods:
        measurements = TrialModel(
            *prepare_estimator(method, split, seed), labelled_indices=np.arange(sizes.labelled)
        ).evaluate_split()
        measurements["metrics"] |= compute_paper_metrics(measurements["confusion"])
        yield TrialResult(
            dataset=TRAIN.name,
            setting=str(sizes),
            method=method,
            protocol=protocol,
            seed=seed,
            **measurements,
        )


def prepare_estimator(method: str, split: TrainTestSplit, seed: int) -> tuple[Any, TrainTestSplit]:
    if method == SVMS:
        preprocessor = LinearPreprocessor(split.X, split.categorical)
        scaled = TrainTestSplit(
            preprocessor.transform(split.X), split.y, preprocessor.transform(split.X_test), split.y_test
        )
        return TriTraining(
            [SVC(kernel=kernel) for kernel in ("linear", "poly", "rbf")], random_state=seed
        ), scaled
    sta = split.create_estimator(STA, seed, **({"n_features": None} if method == ALL_FEATURES else {}))
    return sta.supervised_base() if method == STA_BASE else sta, split


def compute_paper_metrics(confusion: dict[str, Any]) -> dict[str, float | None]:
    """The paper counts normal as the positive class."""
    (true_positive, false_negative), (false_positive, true_negative) = confusion["counts"]
    pairs = [
        (true_positive, false_positive),
        (true_positive, false_negative),
        (true_negative, false_negative),
        (false_positive, true_negative),
    ]
    return {
        name: divide_or_none(part, part + rest)
        for name, (part, rest) in zip(PAPER_METRICS, pairs, strict=True)
    }


def generate_trials(scale: ExperimentScale) -> Iterator[Trial]:
    # The sweeps contain Table 7's sizes.
    plan = {
        TABLE_6: [STA_BASE, STA, ALL_FEATURES],
        TABLE_8: [STA, SVMS],
        **{sizes: [STA_BASE, STA, ALL_FEATURES] for sizes in SIZE_SWEEP + RATIO_SWEEP},
    }
    quick = {SampleSizes(60, 120, 120): [STA_BASE, STA, ALL_FEATURES, SVMS]}
    for protocol in PROTOCOLS:
        for sizes, methods in scale.select_value(quick, plan).items():
            seed_count = SEED_COUNT if sizes in (TABLE_6, *TABLE_7, TABLE_8) else SWEEP_SEED_COUNT
            for seed in range(scale.select_value(2, seed_count)):
                yield partial(run_trial, sizes=sizes, methods=methods, protocol=protocol, seed=seed)


def get_published_metrics() -> Iterator[tuple[tuple[str, str, str], PublishedMetrics]]:
    for sizes, method, percentages in [
        (TABLE_6, STA, (96.99, 98.61, 97.80, 88.91, 7.26)),
        (TABLE_6, ALL_FEATURES, (96.97, 98.57, 97.81, 88.96, 7.42)),
        (TABLE_7[0], STA, (96.59, 98.08, 97.83, 89.13, 9.68)),
        (TABLE_7[1], STA, (96.39, 97.94, 97.73, 88.63, 10.41)),
        (TABLE_7[2], STA, (93.82, 97.35, 95.43, 76.20, 12.07)),
        (TABLE_8, STA, (None, 98.54, None, 89.05, 7.54)),
        (TABLE_8, SVMS, (None, 92.35, None, 97.34, 8.65)),
    ]:
        named = zip(("accuracy", *PAPER_METRICS), percentages, strict=True)
        metrics = {name: value / 100 for name, value in named if value is not None}
        yield (TRAIN.name, str(sizes), method), PublishedMetrics(metrics, sizes.labelled)


def build_sections(results: TrialResultSet) -> Iterator[Section]:
    yield Section("Accuracy", [build_protocol_comparison(results, EXPERIMENT.published)])
    yield from build_sweep_sections(results)
    yield Section(
        "In the paper's terms",
        [
            build_published_comparison(
                results.filter_by(protocol=PAPER_PROTOCOL), EXPERIMENT.published, PAPER_METRICS
            )
        ],
        "By the paper's protocol. It counts normal as the positive class: its detection rate is the share of "
        "alerts that are attacks, and its false positive rate the share of attacks that are missed.",
    )
    standard_metrics = ["detection_rate", "false_alarm_rate", "mcc", "fit_cpu_seconds", "test_cpu_seconds"]
    yield Section(
        "In the usual terms, and time",
        [build_metric_table(results, standard_metrics, ("protocol", "setting", "method"))],
        "In the paper, 18 features instead of all cut the time by 45%.",
    )
    first = results.filter_by(setting=results.items[0].setting)
    yield Section(
        f"Errors with {first.items[0].setting}",
        [
            *(build_roc_curves(f"{p}, first draw", first.filter_by(protocol=p)) for p in PROTOCOLS),
            *(
                build_confusion_matrix(f"{p}, all draws", first.filter_by(protocol=p, method=STA))
                for p in PROTOCOLS
            ),
        ],
        "STA's score is the share of three votes, so its curve has few corners.",
    )


def list_deviations(scale: ExperimentScale) -> list[str]:
    return [
        "Training rows are drawn from the 10% file and test rows from the corrected file. The paper's "
        "protocol keeps duplicates; the leak-free one draws from distinct rows, and tests on none that was "
        "drawn for training.",
        f"Leak-free test sets have at most {MAX_LEAK_FREE_TEST_ROWS:,} rows: few normal rows are distinct.",
        "Our copy of the paper has only the captions of Figures 2 to 7. We vary the label ratio at 2,500 "
        f"unlabelled rows. The sweeps average {SWEEP_SEED_COUNT} draws, not {SEED_COUNT}.",
        "Chi-square ranks the features on each draw's labelled rows. The paper ranked them once.",
        "Rows with a service that only one file has are kept. The paper dropped them.",
        "The paper quotes the SVMs' figures from another study and gives no settings. Ours have a linear, "
        "a polynomial and a radial kernel at scikit-learn's defaults, on compressed and scaled features.",
    ]


EXPERIMENT = Experiment(
    title="Semi-supervised tri-AdaBoost",
    description=f"STA on KDD Cup 1999, normal against attack, over {SEED_COUNT} draws. Normal rows are "
    "75% of the labelled set, 70% of the pool and 83% of the test set. After Tables 6 to 8 and "
    "Figures 2 to 7 of "
    '"Semi-supervised tri-Adaboost algorithm for network intrusion detection".',
    sources=[TRAIN, TEST],
    generate_trials=generate_trials,
    build_sections=build_sections,
    list_deviations=list_deviations,
    published=dict(get_published_metrics()),
)
