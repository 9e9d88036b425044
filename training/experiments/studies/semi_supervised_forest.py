"""The semi-supervised random forest on KDD Cup 1999: equal classes, half of each labelled."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier

from flowsift.datasets.rows import DeduplicatedRows
from training.experiments.datasets import (
    KDD99,
    load_as_published,
    load_train_test_split,
)
from training.experiments.report_sections import (
    build_confusion_matrix,
    build_metric_table,
    build_protocol_comparison,
    build_roc_curves,
)
from training.experiments.results import (
    LEAK_FREE_PROTOCOL,
    PAPER_PROTOCOL,
    PROTOCOLS,
    TrialResult,
    TrialResultSet,
)
from training.experiments.specification import Experiment, ExperimentScale, Trial
from training.experiments.trials import BASELINE_SUFFIX, TrainTestSplit, TrialModel, compare_with_baseline
from training.methods.ladder.estimator import MISSING_EXTRA_MESSAGE, LadderNetwork, is_ladder_extra_installed
from training.report.page import Section
from training.splitting.labels import compute_stratified_order, make_shuffled_folds

logger = logging.getLogger(__name__)

SOURCE = replace(KDD99, classes="fine")
PAPERS_CLASSES = {10: 16, 1000: 9, 3000: 6, 5000: 6}  # by rows per class
TEST_ROWS = 500
SEED_COUNT = 3
LADDER = "ladder network"
QUICK_LADDER_PARAMETERS = {"hidden_layer_sizes": (8,), "steps": 20}


def sample_each_class(
    rows: DeduplicatedRows, classes: list[str], row_limit: int, seed: int
) -> DeduplicatedRows:
    """At most `row_limit` random rows of each of `classes`."""
    order = np.random.default_rng(seed).permutation(len(rows))
    labels = rows.labels[order]
    return rows.take(np.concatenate([order[labels == name][:row_limit] for name in classes]))


def build_sampled_split(
    data_directory: Path, size: int, protocol: str, seed: int
) -> tuple[TrainTestSplit, dict[str, Any]]:
    """Return a split of the largest classes, as many as the paper has, and its results' common fields."""
    flows = load_as_published(data_directory, SOURCE)
    classes = [name for name, _ in Counter(flows.labels).most_common(PAPERS_CLASSES[size])]
    if protocol == PAPER_PROTOCOL:
        train, test = map(flows.take, make_shuffled_folds(flows.labels, 5, seed)[0])
    else:
        train, test = load_train_test_split(data_directory, SOURCE, seed)
    split = TrainTestSplit.from_rows(
        sample_each_class(train, classes, size, seed), sample_each_class(test, classes, TEST_ROWS, seed)
    )
    setting = f"{size:,} rows of {len(classes)} classes"
    return split, {"dataset": SOURCE.name, "setting": setting, "protocol": protocol, "seed": seed}


def run_trial(
    data_directory: Path, size: int, protocol: str, seed: int, ladder_parameters: dict[str, Any] | None
) -> Iterator[TrialResult]:
    """`ladder_parameters` is None to omit the ladder network."""
    split, row = build_sampled_split(data_directory, size, protocol, seed)
    labelled_indices = compute_stratified_order(split.y, seed)[: len(split.y) // 2]
    for labels, indices in [("the same", labelled_indices), ("all", np.arange(len(split.y)))]:
        forest = TrialModel(
            RandomForestClassifier(random_state=seed), replace(split, X=split.X[indices], y=split.y[indices])
        )
        yield TrialResult(method=f"random forest, {labels} labels", **row, **forest.evaluate_split())
    # A one-tree fit keeps Numba's compilation out of the timed fit.
    TrialModel(split.create_estimator("ssrf", seed, n_trees=1), split, labelled_indices)
    yield from compare_with_baseline(
        split.create_estimator("ssrf", seed), split, len(labelled_indices), "ssrf", **row
    )
    if ladder_parameters is not None:
        ladder = LadderNetwork(categorical=split.categorical, random_state=seed, **ladder_parameters)
        for method, estimator in [(LADDER + BASELINE_SUFFIX, ladder.supervised_base()), (LADDER, ladder)]:
            # A one-step fit keeps JAX's compilation out of the timed fit.
            TrialModel(clone(estimator).set_params(steps=1), split, labelled_indices)
            model = TrialModel(estimator, split, labelled_indices, read_cpu_time=time.process_time)
            yield TrialResult(method=method, **row, **model.evaluate_split())


def generate_trials(scale: ExperimentScale) -> Iterator[Trial]:
    if not (has_ladder := is_ladder_extra_installed()):
        logger.warning(f"{MISSING_EXTRA_MESSAGE} Only the forests are compared.")
    for size in scale.select_value([10], list(PAPERS_CLASSES)):
        for protocol in PROTOCOLS:
            # A quick run compiles for one protocol only: compilation takes most of its time.
            is_included = has_ladder and scale.select_value(protocol == LEAK_FREE_PROTOCOL, True)
            parameters = scale.select_value(QUICK_LADDER_PARAMETERS, {}) if is_included else None
            for seed in range(scale.select_value(1, SEED_COUNT)):
                yield partial(
                    run_trial, size=size, protocol=protocol, seed=seed, ladder_parameters=parameters
                )


def build_sections(results: TrialResultSet) -> Iterator[Section]:
    yield Section(
        "Accuracy", [build_protocol_comparison(results, {})], "Our copy of the paper has lost its tables."
    )
    leak_free = results.filter_by(protocol=LEAK_FREE_PROTOCOL)
    yield Section(
        "Macro-F1 and time, leak-free", [build_metric_table(leak_free, ["macro_f1", "fit_cpu_seconds"])]
    )
    smallest_setting = leak_free.filter_by(setting=results.items[0].setting)
    yield Section(
        f"Errors with {smallest_setting.items[0].setting}, leak-free",
        [
            build_roc_curves("Attack against benign, first seed", smallest_setting),
            build_confusion_matrix("ssrf, all seeds", smallest_setting.filter_by(method="ssrf")),
        ],
    )


def list_deviations(scale: ExperimentScale) -> list[str]:
    return [
        "The paper's 16, 9, 6 and 6 classes match the complete KDD Cup 1999 file. We take as many of the 10% "
        "file's largest classes. Only three have more than 2,203 rows, and only two more than 968 distinct "
        "ones; a smaller class gives all its training rows, so there are fewer labels than in the paper.",
        "Classes change with the size, so the sizes make no learning curve.",
        f"The paper does not say what it tests on. We test on up to {TEST_ROWS} rows of each class, from a "
        "held-out 20%. The paper's protocol keeps duplicates.",
        "ssrf splits along the axes, with Silverman's bandwidth.",
        "The paper gives no architecture for its ladder network. Ours follows Rasmus et al. (2015), with "
        "smaller layers. Its base is the same network without the denoising cost. Its time excludes "
        "compilation."
        if is_ladder_extra_installed()
        else MISSING_EXTRA_MESSAGE,
    ]


EXPERIMENT = Experiment(
    title="Semi-supervised random forest",
    description="ssrf on KDD Cup 1999 with 10 to 5,000 rows of each class, half of them labelled, beside "
    "supervised forests and a ladder network. "
    'After "Semi-supervised Random Forest for Intrusion Detection".',
    sources=[SOURCE],
    generate_trials=generate_trials,
    build_sections=build_sections,
    list_deviations=list_deviations,
)
