"""Coverage of audit intervals and the false-alarm budget: `python -m loadtests.bench_intervals DATA`."""

import contextlib
import io
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from flowsift.datasets.loading import Dataset, load_dataset
from flowsift.datasets.rows import DeduplicatedRows, LabelSource
from flowsift.engine import Engine
from flowsift.evaluation.metrics import compute_metrics
from flowsift.schema.class_names import UNKNOWN
from flowsift.schema.label_words import BENIGN, UNLABELLED
from flowsift.scoring.verdicts import classify_rows
from loadtests.tables import format_markdown_table
from training.pipeline.data import TrainingData
from training.pipeline.fit import EstimatorConfig, fit_model
from training.pipeline.job import train_method
from training.pipeline.request import TrainingOptions
from training.pipeline.threshold_calibration import CalibrationError

CAPTURE_PATH = "zeek/iot23_capture-34-1.conn.log.labeled.gz"
METRICS = ("accuracy", "detection_rate", "false_alarm_rate")
BUDGET = 0.05


def draw_audit(population: DeduplicatedRows, flow_count: int, seed: int) -> DeduplicatedRows:
    """Label `flow_count` uniformly random flows; the other flows form the unlabelled pool."""
    sampled_counts = np.random.default_rng(seed).multivariate_hypergeometric(population.counts, flow_count)
    audit = replace(
        population, counts=sampled_counts, label_sources=np.full(len(population), LabelSource.AUDIT, np.int8)
    )
    pool = replace(
        population,
        counts=population.counts - sampled_counts,
        labels=np.full(len(population), UNLABELLED, object),
    )
    return DeduplicatedRows.concat(
        [audit.take(audit.counts > 0), pool.take(pool.counts > 0)]
    ).deduplicate_rows()


def check_audit_intervals(dataset: Dataset, method: str, flow_count: int, seed: int) -> list[bool]:
    """For each of METRICS, whether the audit's interval contains the stored model's value on all flows."""
    rows = dataset.rows
    with contextlib.redirect_stderr(io.StringIO()):
        bundle = train_method(
            TrainingData(replace(dataset, rows=draw_audit(rows, flow_count, seed))),
            TrainingOptions(seed=seed),
            method,
        ).bundle
    manifest = bundle.manifest
    codes, _ = classify_rows(
        Engine(bundle.ensemble), manifest.encoder.transform(rows.features), manifest.threshold
    )
    actual = compute_metrics(rows.labels, np.array([*manifest.classes, UNKNOWN], object)[codes], rows.counts)
    intervals = {name: getattr(manifest.metrics, f"{name}_interval") for name in METRICS}
    return [low <= getattr(actual, name) <= high for name, (low, high) in intervals.items()]


def check_budget(
    training: DeduplicatedRows, test: DeduplicatedRows, method: str, seed: int
) -> tuple[bool, bool]:
    """Whether BUDGET is rejected, and whether it is accepted and then exceeded on `test`."""
    try:
        model = fit_model(training, EstimatorConfig(method, seed=seed, max_false_alarms=BUDGET))
    except CalibrationError:
        return True, False
    summary = compute_metrics(test.labels, model.classify_rows(test)[0], test.counts)
    return False, (summary.false_alarm_rate or 0) > BUDGET


def split_rows(rows: DeduplicatedRows, seed: int) -> tuple[DeduplicatedRows, DeduplicatedRows]:
    """Return a random half of the distinct rows with their duplicates, and the other half's benign rows."""
    selected = np.random.default_rng(seed).random(len(rows)) < 0.5
    return rows.take(selected), rows.take(~selected & (rows.labels == BENIGN))


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
def main(data: Path) -> None:
    dataset, table = load_dataset([data / CAPTURE_PATH]), []
    for method, seed_count in [("entropy-dt", 200), ("auto", 8)]:
        seeds, rows = range(seed_count), dataset.rows
        coverage_results = [check_audit_intervals(dataset, method, 200, seed) for seed in seeds]
        audit_results = [check_budget(draw_audit(rows, 2000, seed), rows, method, seed) for seed in seeds]
        split_results = [check_budget(*split_rows(rows, seed), method, seed) for seed in seeds]
        totals = np.hstack([coverage_results, audit_results, split_results]).sum(axis=0)
        table.append([method, str(seed_count), *map(str, totals)])
    outcomes = [
        f"{sample} budget {outcome}" for sample in ("audit", "column") for outcome in ("rejected", "exceeded")
    ]
    click.echo(
        format_markdown_table(["method", "seeds", *(f"{name} covered" for name in METRICS), *outcomes], table)
    )


if __name__ == "__main__":
    main()
