"""Attacks and traffic that no label covers: NSL-KDD's test file, and another day of a network."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from flowsift.datasets.rows import DeduplicatedRows
from flowsift.engine import Engine
from flowsift.features.encoder import FeatureEncoder
from flowsift.schema.class_indices import UNLABELLED_INDEX
from flowsift.schema.class_names import UNKNOWN
from flowsift.schema.label_words import ATTACK, BENIGN, UNLABELLED
from training.active_learning.query_strategy import select_queries
from training.experiments import datasets
from training.experiments.report_sections import format_metric_heading
from training.experiments.results import TrialResult, TrialResultSet, measure_predictions
from training.experiments.specification import Experiment, ExperimentScale, Trial, format_row_limit_note
from training.pipeline import fit
from training.pipeline.request import ASSUMED_CONTAMINATION
from training.preprocessing.sampling import sample_rows
from training.report.page import ReportTable, Section

CTU_40 = datasets.DatasetSpec("CTU 40", ("zeek/ctu-normal-40.conn.log.labeled",))
CTU_42 = datasets.DatasetSpec("CTU 42", ("zeek/ctu-normal-42.conn.log.labeled",))
TRANSFERS = {
    "KDDTrain+ to KDDTest+": (datasets.NSL_KDD_TRAIN, datasets.NSL_KDD_TEST),
    "CTU day 40 to day 42": (CTU_40, CTU_42),
    "CTU day 42 to day 40": (CTU_42, CTU_40),
}
METRICS = ("accuracy", "detection_rate", "false_alarm_rate")
MAX_FALSE_ALARMS = 0.01
QUERY_ROUNDS = (20,) * 10
HIDDEN_ATTACK_FRACTION = 0.01
QUICK_ROWS = 800

# Each model's setting, its label count, and the model.
type ModelVariants = Iterator[tuple[str, int, fit.FittedModel]]


def fit_on_all_labels(train: DeduplicatedRows, seed: int) -> ModelVariants:
    """A budget changes only the threshold, and novelty only adds a member, so one fit serves all three."""
    model = fit.fit_model(train, fit.EstimatorConfig("auto", seed=seed, max_false_alarms=MAX_FALSE_ALARMS))
    yield "all labels, without novelty", len(train), _remove_novelty(model)
    yield "all labels", len(train), replace(model, calibration=None)
    yield f"all labels, --max-false-alarms {MAX_FALSE_ALARMS}", len(train), model


def fit_on_chosen_labels(train: DeduplicatedRows, seed: int) -> ModelVariants:
    """Answer each round's queries from the data set's labels. The other rows stay unlabelled."""
    encoder = FeatureEncoder.fit(train.features)
    X, y = encoder.transform(train.features), np.full(len(train), UNLABELLED_INDEX)
    truth = np.unique(train.labels.astype(str), return_inverse=True)[1]
    for size in QUERY_ROUNDS:
        rows = select_queries(X, y, size, categorical=encoder.categorical, seed=seed, thread_count=1).rows
        y[rows] = truth[rows]
    labelled = replace(train, labels=np.where(y == UNLABELLED_INDEX, UNLABELLED, train.labels))
    model = fit.fit_model(labelled, fit.EstimatorConfig("auto", seed=seed))
    label_count = int(labelled.labelled.sum())
    yield "chosen labels, without novelty", label_count, _remove_novelty(model)
    yield "chosen labels", label_count, model


def fit_without_attack_labels(train: DeduplicatedRows, seed: int) -> ModelVariants:
    """Fit on the benign rows, and as `--assume-benign` does on those with a few attacks among them."""
    benign, attacks = np.flatnonzero(train.labels == BENIGN), np.flatnonzero(train.labels != BENIGN)
    yield (
        "benign labels only",
        len(benign),
        fit.fit_model(train.take(benign), fit.EstimatorConfig("auto", seed=seed)),
    )
    config = fit.EstimatorConfig("auto", {"contamination": ASSUMED_CONTAMINATION}, seed)
    for fraction in (0, HIDDEN_ATTACK_FRACTION):
        hidden = sample_rows(attacks, round(fraction * len(benign)), np.random.default_rng(seed))
        log = train.take(np.union1d(benign, hidden))
        model = fit.fit_model(replace(log, labels=np.full(len(log), BENIGN, object)), config)
        yield f"--assume-benign, {fraction:.0%} attacks", 0, model


LABEL_SCENARIOS: Mapping[str, Callable[[DeduplicatedRows, int], ModelVariants]] = frozendict(
    chosen=fit_on_chosen_labels, benign=fit_without_attack_labels, all=fit_on_all_labels
)


def run_transfer_trial(
    data_directory: Path, name: str, scenario: str, seed: int, row_limit: int | None
) -> Iterator[TrialResult]:
    """Train on one file and test on every flow of another, including duplicates."""
    source, target = TRANSFERS[name]
    train = datasets.sample_stratified(datasets.load_rows(data_directory, source), row_limit, seed)
    test = datasets.sample_stratified(datasets.load_as_published(data_directory, target), row_limit, seed)
    for setting, label_count, model in LABEL_SCENARIOS[scenario](train, seed):
        predicted, scores = model.classify_rows(test)
        measurements = measure_predictions(
            _to_binary_labels(test.labels), _to_binary_labels(predicted), scores
        )
        yield TrialResult(
            dataset=name, setting=setting, method="auto", seed=seed, labels=label_count, **measurements
        )


def _remove_novelty(model: fit.FittedModel) -> fit.FittedModel:
    return replace(model, calibration=None, engine=Engine(replace(model.engine.ensemble, novelty=None)))


def _to_binary_labels(names: np.ndarray) -> np.ndarray:
    return np.where(names == BENIGN, BENIGN, ATTACK)


def generate_trials(scale: ExperimentScale) -> Iterator[Trial]:
    row_limit = scale.select_value(QUICK_ROWS, None)
    for scenario in LABEL_SCENARIOS:
        for name in scale.select_value(list(TRANSFERS)[:1], list(TRANSFERS)):
            for seed in range(scale.select_value(1, 3)):
                yield partial(
                    run_transfer_trial, name=name, scenario=scenario, seed=seed, row_limit=row_limit
                )


def _format_range(fractions: np.ndarray) -> str:
    return f"{100 * fractions.mean():.1f} ({100 * fractions.min():.1f} to {100 * fractions.max():.1f})"


def build_sections(results: TrialResultSet) -> Iterator[Section]:
    for name, transfer_results in results.group_by("dataset"):
        rows = [
            [
                setting,
                f"{runs.mean_label_count:,}",
                *(_format_range(runs.list_values(metric)) for metric in METRICS),
            ]
            for setting, runs in transfer_results.group_by("setting")
        ]
        yield Section(
            name,
            [ReportTable(["trained with", "labels", *map(format_metric_heading, METRICS)], rows)],
            f"Attack against benign; `{UNKNOWN}` is an alert. Cells are the mean and range over seeds. "
            "The threshold comes from the training file alone.",
        )


EXPERIMENT = Experiment(
    title="Attacks never seen",
    description="auto with 200 chosen labels, without attack labels and with all labels, trained on one file "
    "and scored on another.",
    sources=tuple(source for pair in TRANSFERS.values() for source in pair),
    generate_trials=generate_trials,
    build_sections=build_sections,
    list_deviations=lambda scale: format_row_limit_note(
        scale.select_value(QUICK_ROWS, None), "each file of a pair"
    ),
)
