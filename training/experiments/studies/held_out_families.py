"""`auto` against a default random forest and isolation forest, on attack families absent from training."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.metrics import roc_curve

from flowsift.datasets.rows import DeduplicatedRows
from flowsift.schema.label_words import BENIGN
from training.experiments import datasets
from training.experiments.report_sections import build_metric_table
from training.experiments.results import TrialResult, TrialResultSet
from training.experiments.specification import Experiment, ExperimentScale, Trial
from training.experiments.trials import TrainTestSplit
from training.pipeline import fit
from training.preprocessing.sampling import sample_rows
from training.report.page import ReportTable, Section
from training.splitting.rows import split_holdout

SOURCES = (datasets.NSL_KDD_TRAIN, datasets.UNSW, replace(datasets.IDS2017_CORRECTED, classes="family"))
SEEDS = (1, 2, 3)  # the defaults were tuned on the split of seed 0
TEST_FRACTION = 0.4
FAMILY_ROWS = (60, 2_000)
BENIGN_ROWS_PER_FAMILY_ROW = 3
FALSE_ALARM_RATES = (0.01, 0.03)
AUTO, FOREST, ISOLATION_FOREST = "auto", "random forest", "isolation forest"
BETTER_PEER = "the better forest for each family"


def run_held_out_trial(
    data_directory: Path,
    source: datasets.DatasetSpec,
    seed: int,
    row_limit: int | None,
    family_limit: int | None,
) -> Iterator[TrialResult]:
    """Train without each family in turn. Test on that family, the other families and benign rows."""
    rows = datasets.load_rows(data_directory, source)
    all_train, test = (
        _sample_classes(rows.take(indices), row_limit, seed)
        for indices in split_holdout(rows, TEST_FRACTION, seed)
    )
    families = sorted(set(test.labels) - {BENIGN})
    for held_out in families[:family_limit]:
        train = all_train.take(all_train.labels != held_out)
        for method, scores in _compute_scores(train, test, seed).items():
            metrics: dict[str, float | None] = {}
            for rate in FALSE_ALARM_RATES:
                missed = {
                    family: compute_miss_rate(
                        scores[test.labels == BENIGN], scores[test.labels == family], rate
                    )
                    for family in families
                }
                metrics[_name_metric("unseen", rate)] = missed.pop(held_out)
                metrics[_name_metric("known", rate)] = float(np.mean(list(missed.values())))
            yield TrialResult(
                dataset=source.name,
                setting=held_out,
                method=method,
                seed=seed,
                labels=len(train),
                metrics=metrics,
            )


def compute_miss_rate(benign_scores: np.ndarray, attack_scores: np.ndarray, false_alarm_rate: float) -> float:
    """Read the ROC curve at `false_alarm_rate`. Interpolation breaks tied scores at random."""
    is_attack = np.repeat([False, True], [len(benign_scores), len(attack_scores)])
    false_alarm_rates, detection_rates, _ = roc_curve(is_attack, np.append(benign_scores, attack_scores))
    return 1 - float(np.interp(false_alarm_rate, false_alarm_rates, detection_rates))


def _sample_classes(rows: DeduplicatedRows, row_limit: int | None, seed: int) -> DeduplicatedRows:
    if row_limit is None:
        return rows
    rng = np.random.default_rng(seed)
    samples = [
        sample_rows(
            np.flatnonzero(rows.labels == name),
            row_limit * (BENIGN_ROWS_PER_FAMILY_ROW if name == BENIGN else 1),
            rng,
        )
        for name in sorted(set(rows.labels))
    ]
    return rows.take(np.sort(np.concatenate(samples)))


def _compute_scores(train: DeduplicatedRows, test: DeduplicatedRows, seed: int) -> dict[str, np.ndarray]:
    split = TrainTestSplit.from_rows(train, test)
    forest = RandomForestClassifier(random_state=seed).fit(split.X, split.y)
    isolation_forest = IsolationForest(random_state=seed).fit(split.X[split.y == BENIGN])
    return {
        AUTO: fit.fit_model(train, fit.EstimatorConfig("auto", seed=seed)).classify_rows(test)[1],
        FOREST: 1 - forest.predict_proba(split.X_test)[:, list(forest.classes_).index(BENIGN)],
        ISOLATION_FOREST: -isolation_forest.score_samples(split.X_test),
    }


def _name_metric(attack_kind: str, false_alarm_rate: float) -> str:
    return f"{attack_kind}_missed_at_{false_alarm_rate:.0%}"


def generate_trials(scale: ExperimentScale) -> Iterator[Trial]:
    for seed in scale.select_value(SEEDS[:1], SEEDS):
        for source in scale.select_value(SOURCES[1:2], SOURCES):
            yield partial(
                run_held_out_trial,
                source=source,
                seed=seed,
                row_limit=scale.select_row_limit(*FAMILY_ROWS),
                family_limit=scale.select_value(1, None),
            )


def build_summary_table(results: TrialResultSet, metric: str) -> ReportTable:
    """Tabulate the mean of `metric` over the families, with its range over the seeds."""
    rows = []
    for name, runs in [*results.group_by("dataset"), ("all families", results)]:
        by_method = {
            method: np.array([group.list_values(metric) for _, group in method_runs.group_by("seed")])
            for method, method_runs in runs.group_by("method")
        }
        by_method[BETTER_PEER] = np.minimum(by_method[FOREST], by_method[ISOLATION_FOREST])
        seed_means = [100 * values.mean(axis=1) for values in by_method.values()]
        rows.append(
            [name, *(f"{means.mean():.1f} ({means.min():.1f} to {means.max():.1f})" for means in seed_means)]
        )
    return ReportTable(["data set", AUTO, FOREST, ISOLATION_FOREST, BETTER_PEER], rows)


def build_sections(results: TrialResultSet) -> Iterator[Section]:
    for rate in FALSE_ALARM_RATES:
        for attack_kind in ("unseen", "known"):
            yield Section(
                f"Missed {attack_kind} attacks at {rate:.0%} false alarms",
                [build_summary_table(results, _name_metric(attack_kind, rate))],
                "Percent, as the mean over families, with its range over seeds.",
            )
    metrics = [_name_metric("unseen", rate) for rate in FALSE_ALARM_RATES]
    yield Section("Every held-out family", [build_metric_table(results, metrics)])


def list_deviations(scale: ExperimentScale) -> list[str]:
    notes = ["Miss rates are read from each test set's ROC curve, so no method's own threshold is evaluated."]
    if row_limit := scale.select_row_limit(*FAMILY_ROWS):
        notes.append(
            f"To save time, each side of a split has at most {row_limit:,} rows of a family "
            f"and {BENIGN_ROWS_PER_FAMILY_ROW * row_limit:,} benign rows."
        )
    return notes


EXPERIMENT = Experiment(
    title="Held-out attack families",
    description="Each attack family is removed from training in turn. auto and a default random forest get "
    "every other label; a default isolation forest gets the benign rows.",
    sources=SOURCES,
    generate_trials=generate_trials,
    build_sections=build_sections,
    list_deviations=list_deviations,
)
