"""Calibration error and alert severity on real flows: `python -m loadtests.bench_calibration DATA`.

`auto` is trained on an audit, and measured on all flows of a file, of which the audit is at most 1.3%. The
same model is also measured without its calibration, like a model that has no audit.
"""

from dataclasses import replace
from pathlib import Path

import click
import msgspec
import numpy as np

from flowsift.datasets.loading import load_dataset
from flowsift.evaluation.evaluate import evaluate_model
from flowsift.evaluation.formatting import format_percent
from flowsift.evaluation.results import Evaluation
from flowsift.scoring.detector import Detector
from loadtests.bench_intervals import CAPTURE_PATH, draw_audit
from loadtests.tables import format_markdown_table
from training.pipeline.data import TrainingData
from training.pipeline.job import train_method
from training.pipeline.request import TrainingOptions

# Title -> the audited files, and the files on which the model is measured
SOURCES = {
    "IoT-23 34-1": (CAPTURE_PATH, CAPTURE_PATH),
    "UNSW-NB15": ("unsw-nb15/UNSW_NB15_testing-set.csv.gz",) * 2,
    "CIC-IDS2017 corrected": ("cic-ids2017-corrected/*.gz",) * 2,
    "KDDTrain+": ("nsl-kdd/KDDTrain+.txt.gz",) * 2,
    "KDDTrain+, then KDDTest+": ("nsl-kdd/KDDTrain+.txt.gz", "nsl-kdd/KDDTest+.txt.gz"),
}
AUDIT_FLOWS = 300
MAX_POOL_ROWS = 20_000


def format_severities(evaluations: list[Evaluation]) -> str:
    """Format each severity's share of the alerted flows and its precision, pooled over `evaluations`."""
    counts = np.sum(
        [
            [
                (row.flow_count, row.flow_count * (row.precision or 0))
                for row in evaluation.by_severity.values()
            ]
            for evaluation in evaluations
        ],
        axis=0,
    )
    return ", ".join(
        f"{flow_count / counts[:, 0].sum():.1%}"
        + (f" ({attack_count / flow_count:.1%})" if flow_count else "")
        for flow_count, attack_count in counts[::-1]
    )


def measure_source(training_files: list[Path], test_files: list[Path], seed_count: int) -> list[str]:
    dataset = load_dataset(training_files)
    reported_errors, uncalibrated, calibrated = [], [], []
    for seed in range(seed_count):
        rows = draw_audit(dataset.rows, AUDIT_FLOWS, seed)
        rows = rows.take(
            rows.labelled | (np.random.default_rng(seed).random(len(rows)) * len(rows) < MAX_POOL_ROWS)
        )
        bundle = train_method(
            TrainingData(replace(dataset, rows=rows)), TrainingOptions(seed=seed), "auto"
        ).bundle
        assert bundle.manifest.metrics  # an audit always gives an estimate
        reported_errors.append(bundle.manifest.metrics.calibration_error or 0)
        calibrated.append(evaluate_model(Detector(bundle, "audited"), test_files))
        bundle = replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, calibration=None))
        uncalibrated.append(evaluate_model(Detector(bundle, "uncalibrated"), test_files))
    errors = [
        [evaluation.calibration_error or 0 for evaluation in side] for side in (uncalibrated, calibrated)
    ]
    return [
        *(format_percent(float(np.mean(values))) for values in (*errors, reported_errors)),
        *map(format_severities, (uncalibrated, calibrated)),
    ]


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seeds", "seed_count", default=3, show_default=True, type=click.IntRange(1))
def main(data: Path, seed_count: int) -> None:
    rows = [
        [title, *measure_source(sorted(data.glob(training)), sorted(data.glob(test)), seed_count)]
        for title, (training, test) in SOURCES.items()
    ]
    header = ["data", "error of scores", "calibrated", "reported by `train`"]
    click.echo(format_markdown_table([*header, "High, Medium, Low: uncalibrated", "calibrated"], rows))


if __name__ == "__main__":
    main()
