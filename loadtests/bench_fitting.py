"""Compare single-threaded fit times with baseline libraries: python -m loadtests.bench_fitting DATA"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import click
import numpy as np
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.semi_supervised import SelfTrainingClassifier
from sslearn.wrapper import CoTraining, TriTraining
from threadpoolctl import threadpool_limits

from flowsift.schema.class_indices import UNLABELLED_INDEX
from loadtests.tables import describe_hardware, format_markdown_table
from training.experiments.datasets import NSL_KDD_TRAIN, load_train_test_split
from training.experiments.trials import TrainTestSplit
from training.splitting.labels import compute_stratified_order

LABEL_FRACTION = 0.01
# Each fit repeats for at least this long, and the median is reported.
MIN_TOTAL_FIT_SECONDS = 3


class FitMeasurement(NamedTuple):
    seconds: float
    accuracy: float


class BenchmarkCase:
    def __init__(self, split: TrainTestSplit) -> None:
        self.split = split
        self.class_names, self.true_labels = np.unique(split.y.astype(str), return_inverse=True)
        self.y = self.true_labels.copy()
        self.y[compute_stratified_order(split.y, 0)[round(LABEL_FRACTION * len(self.y)) :]] = UNLABELLED_INDEX

    def measure_method(self, method: str, **parameters: Any) -> tuple[Any, FitMeasurement]:
        estimator = self.split.create_estimator(method, 0, **parameters)
        # Load the compiled kernels first, as the baselines' imports are also untimed.
        clone(estimator).fit(
            self.split.X[:500], np.where(np.arange(500) < 250, self.true_labels[:500], UNLABELLED_INDEX)
        )
        return estimator, self.measure_fit(estimator, self.y)

    def measure_fit(
        self, estimator: Any, y: np.ndarray, columns: Any = slice(None), **options: Any
    ) -> FitMeasurement:
        """Return the median CPU time of `fit` and the test accuracy."""
        durations: list[float] = []
        while sum(durations) < MIN_TOTAL_FIT_SECONDS:
            start_time = time.process_time()
            estimator.fit(self.split.X[:, columns], y, **options)
            durations.append(time.process_time() - start_time)
        predicted = self.class_names[estimator.predict(self.split.X_test[:, columns])]
        return FitMeasurement(median(durations), float((predicted == self.split.y_test).mean()))

    def generate_table_rows(self) -> Iterator[list[str]]:
        sta, measurement = self.measure_method("sta")
        stump_count = sta.boosting_rounds * len(sta.features_)
        baseline = TriTraining(AdaBoostClassifier(n_estimators=stump_count, random_state=0), random_state=0)
        baseline_measurement = self.measure_fit(baseline, self.y, sta.features_)
        yield _format_row(
            f"`sta`, {stump_count:,} stumps per booster",
            "sslearn tri-training of AdaBoost",
            measurement,
            baseline_measurement,
        )

        forests, measurement = self.measure_method("co-training-rf")
        forest = clone(forests.forests_[0])
        baseline = CoTraining(
            forest, max_iterations=forests.rounds, threshold=forests.confidence, random_state=0
        )
        baseline_measurement = self.measure_fit(baseline, self.y, features=forests.views_)
        yield _format_row("`co-training-rf`", "sslearn co-training", measurement, baseline_measurement)

        logistic, measurement = self.measure_method("self-training-lr")
        regression = LogisticRegression(alpha=1 / logistic.C, max_iter=logistic.model_.max_iter)
        self_training = SelfTrainingClassifier(
            regression, threshold=logistic.confidence, max_iter=logistic.rounds
        )
        baseline_measurement = self.measure_fit(
            make_pipeline(FunctionTransformer(logistic.inputs_.transform), self_training), self.y
        )
        yield _format_row(
            "`self-training-lr`", "scikit-learn self-training", measurement, baseline_measurement
        )
        _, measurement = self.measure_method("self-training-lr", pool_rows=len(self.y))
        yield _format_row(
            "`self-training-lr`, whole pool", "scikit-learn self-training", measurement, baseline_measurement
        )

        _, measurement = self.measure_method("ssrf")
        baseline_measurement = self.measure_fit(RandomForestClassifier(random_state=0), self.true_labels)
        yield _format_row(
            "`ssrf`", "scikit-learn forest, every row labelled", measurement, baseline_measurement
        )
        _, measurement = self.measure_method("ssrf", pool_rows=len(self.y))
        yield _format_row(
            "`ssrf`, whole pool", "scikit-learn forest, every row labelled", measurement, baseline_measurement
        )


def _format_row(
    method: str, baseline: str, measurement: FitMeasurement, baseline_measurement: FitMeasurement
) -> list[str]:
    durations = (
        f"{measurement.seconds:.2f}",
        f"{baseline_measurement.seconds:.2f}",
        f"{baseline_measurement.seconds / measurement.seconds:.1f}x",
    )
    return [
        method,
        baseline,
        *durations,
        f"{measurement.accuracy:.2%}",
        f"{baseline_measurement.accuracy:.2%}",
    ]


def measure_train_all_methods(path: Path) -> str:
    options = ["--method", "all", "--label-fraction", str(LABEL_FRACTION)]
    with tempfile.TemporaryDirectory() as store_directory:
        start_time = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "flowsift", "train", path.resolve(), "--name", "bench", *options],
            env=os.environ | {"BENTOML_HOME": store_directory, "FLOWSIFT_THREADS": "1"},
            stdout=sys.stderr,
            check=True,
        )
        seconds = time.perf_counter() - start_time
    peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return (
        f"`flowsift train {path.name} {' '.join(options)}`: {seconds:.0f} s, {peak_bytes / 1e6:.0f} MB peak."
    )


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    # Run first, because a child process inherits its parent's ru_maxrss.
    command_summary = measure_train_all_methods(NSL_KDD_TRAIN.list_files(data)[0])
    with threadpool_limits(1):
        rows = list(
            BenchmarkCase(
                TrainTestSplit.from_rows(*load_train_test_split(data, NSL_KDD_TRAIN, seed=0))
            ).generate_table_rows()
        )
    header = [
        "method",
        "baseline",
        "CPU seconds",
        "baseline seconds",
        "speed-up",
        "accuracy",
        "baseline accuracy",
    ]
    print(
        format_markdown_table(header, rows),
        command_summary,
        describe_hardware("scikit-learn", "sslearn", "numba"),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
