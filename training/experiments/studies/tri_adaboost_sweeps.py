"""The sample sizes of the tri-AdaBoost study, and the curves of the paper's Figures 2 to 7."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from training.experiments.report_sections import ALERT_METRICS, build_learning_curves, build_metric_table
from training.experiments.results import TrialResultSet
from training.report.page import ReportBlock, Section

SWEEP_SEED_COUNT = 5
# The paper's three curves, then the two rates in their usual meaning.
CURVE_METRICS = {
    "accuracy": "accuracy",
    "its_detection_rate": "the paper's detection rate",
    "its_false_positive_rate": "the paper's false positive rate",
    "detection_rate": "attacks detected",
    "false_alarm_rate": "false alarms",
}


class SampleSizes(NamedTuple):
    labelled: int
    pool: int
    test: int

    def __str__(self) -> str:
        return f"{self.labelled:,} + {self.pool:,} rows"


SIZE_SWEEP = tuple(SampleSizes(test // 100, test // 10, test) for test in range(5000, 65_001, 10_000))
RATIO_SWEEP = tuple(SampleSizes(25 * percent, 2500, 25_000) for percent in (10, 20, 30, 40))
SWEEPS: Mapping[str, tuple[Sequence[SampleSizes], str]] = {
    "Data size (Figures 2 to 4)": (SIZE_SWEEP, "labels, with ten times as many unlabelled rows"),
    "Label ratio (Figures 5 to 7)": (RATIO_SWEEP, "labels, with 2,500 unlabelled rows"),
}


def build_sweep_sections(results: TrialResultSet) -> Iterator[Section]:
    results = results.filter_by(seed=list(range(SWEEP_SEED_COUNT)))
    for title, (sweep, x_label) in SWEEPS.items():
        in_order = [result for sizes in sweep for result in results.filter_by(setting=str(sizes))]
        for protocol, runs in TrialResultSet(in_order).group_by("protocol"):
            blocks: list[ReportBlock] = [
                replace(build_learning_curves(name, runs, metric), x_label=x_label, y_label=name)
                for metric, name in CURVE_METRICS.items()
            ]
            blocks.append(build_metric_table(runs, ["accuracy", *ALERT_METRICS], ("setting", "method")))
            yield Section(f"{title}, {protocol}", blocks)
