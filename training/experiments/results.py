"""Trial results, and their aggregation over seeds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import msgspec
import numpy as np

from flowsift.evaluation.metrics import ScoreHistogram, compute_metrics
from flowsift.schema.label_words import BENIGN

PAPER_PROTOCOL = "paper's protocol"
LEAK_FREE_PROTOCOL = "leak-free"
PROTOCOLS = (PAPER_PROTOCOL, LEAK_FREE_PROTOCOL)
ROC_POINTS = 60


class Measurements(TypedDict):
    """The fields of a TrialResult that are computed from predictions."""

    metrics: dict[str, Any]
    confusion: Any
    roc: Any


class ModelMeasurements(Measurements):
    labels: int


class TrialResult(msgspec.Struct, kw_only=True):
    """One model on one set of test rows. Results that differ in `seed` alone are repeats."""

    dataset: str
    setting: str
    method: str
    protocol: str = LEAK_FREE_PROTOCOL
    seed: int  # or the number of the fold
    labels: int  # real labels that the method saw, an oracle's answers included
    metrics: dict[str, float | None]
    confusion: dict[str, Any] | None = None
    roc: dict[str, Any] | None = None


def measure_predictions(
    truth: np.ndarray, predicted: np.ndarray, scores: Any = None, **extra_metrics: Any
) -> Measurements:
    """Measure predicted class names, and attack `scores` from 0 to 1, against `truth`."""
    summary = msgspec.to_builtins(compute_metrics(truth, predicted))
    roc = None if scores is None else ScoreHistogram().add(truth != BENIGN, scores).compute_roc(ROC_POINTS)
    metrics = {name: value for name, value in summary.items() if not name.endswith("_interval")}
    del metrics["per_class"]
    # MCC is undefined for a constant prediction. Use 0 (chance), so that it counts in the mean.
    metrics["mcc"] = metrics["mcc"] or 0.0
    confusion = metrics.pop("confusion")
    return {
        "metrics": metrics | {"auc": roc and roc.auc} | extra_metrics,
        "confusion": confusion,
        "roc": msgspec.to_builtins(roc),
    }


@dataclass(frozen=True)
class TrialResultSet:
    """Results in trial order, with filtering and aggregation."""

    items: Sequence[TrialResult]

    def __iter__(self) -> Iterator[TrialResult]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def filter_by(self, **expected: object) -> TrialResultSet:
        """Keep results whose fields equal the `expected` values. A list or tuple matches any of its items."""
        allowed = {
            name: values if isinstance(values, list | tuple) else [values]
            for name, values in expected.items()
        }
        return TrialResultSet(
            [
                result
                for result in self
                if all(getattr(result, name) in values for name, values in allowed.items())
            ]
        )

    def group_by(self, *fields: str) -> Iterable[tuple[Any, TrialResultSet]]:
        """Groups in order of first appearance, keyed by a value, or by a tuple for several fields."""
        groups: dict[Any, list[TrialResult]] = {}
        for result in self:
            key = tuple(getattr(result, name) for name in fields)
            groups.setdefault(key if len(fields) > 1 else key[0], []).append(result)
        return [(key, TrialResultSet(group)) for key, group in groups.items()]

    def list_values(self, metric: str) -> np.ndarray:
        """Return the values of `metric`, omitting undefined ones."""
        return np.array(
            [value for result in self if (value := result.metrics.get(metric)) is not None], dtype=float
        )

    def compute_mean(self, metric: str) -> float | None:
        values = self.list_values(metric)
        return float(values.mean()) if len(values) else None

    def compute_standard_deviation(self, metric: str) -> float | None:
        """The sample standard deviation."""
        values = self.list_values(metric)
        return float(values.std(ddof=1)) if len(values) > 1 else None

    @property
    def mean_label_count(self) -> int:
        return round(np.mean([result.labels for result in self]))
