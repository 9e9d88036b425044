"""Detection metrics, computed from counts that can be accumulated by batch and merged."""

import math
from collections import Counter
from collections.abc import Iterable

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from flowsift.evaluation.results import RocCurve
from flowsift.models.metrics_summary import ClassMetrics, ConfusionCounts, Interval, MetricsSummary
from flowsift.schema.label_words import ATTACK, BENIGN
from flowsift.schema.parsing import factorize_column

Z_95 = 1.959963984540054
SCORE_BINS = 20_000
MAX_LOG_ODDS = 20
SKETCH_BUCKETS = 1 << 16  # estimates a sum of squares to within about 0.6%


class ConfusionMatrix:
    """Flow counts by true class and predicted class."""

    def __init__(self, skipped_count: int = 0) -> None:
        """`skipped_count` sampled flows have no label. The intervals allow for any outcome on them."""
        self.skipped_count = skipped_count
        self.counts: Counter[tuple[str, str]] = Counter()
        self._pair_counts: dict[str, float] = {BENIGN: 0, ATTACK: 0}  # ordered pairs within clusters

    def add(
        self,
        truth: ArrayLike,
        predicted: ArrayLike,
        weights: ArrayLike | None = None,
        clustered: bool = False,
    ) -> ConfusionMatrix:
        """Count flows by class name. `weights` holds each row's duplicate count.

        With `clustered`, a row and its duplicates are one draw, which widens the intervals.
        """
        true_names, true_codes = factorize_column(np.asarray(truth))
        predicted_names, predicted_codes = factorize_column(np.asarray(predicted))
        if len(true_codes) != len(predicted_codes):
            raise ValueError(f"truth has {len(true_codes)} entries, but predicted has {len(predicted_codes)}")
        weights = np.ones(len(true_codes)) if weights is None else np.asarray(weights, np.float64)
        cells = np.bincount(true_codes * len(predicted_names) + predicted_codes, weights)
        for cell in np.flatnonzero(cells).tolist():
            row, column = divmod(cell, len(predicted_names))
            self.counts[str(true_names[row]), str(predicted_names[column])] += round(cells[cell])
        if clustered:
            pair_counts = np.bincount(true_codes, weights * (weights - 1))
            for name, pair_count in zip(true_names, pair_counts, strict=True):
                self._pair_counts[_to_binary_class(str(name))] += float(pair_count)
        return self

    def set_duplicates(self, sketch: DuplicateSketch) -> None:
        """Treat the duplicates that `sketch` counted as clusters, which widens the intervals."""
        self._pair_counts = dict(zip((BENIGN, ATTACK), sketch.estimate_pair_counts(), strict=True))

    def to_binary(self) -> ConfusionMatrix:
        """Return a copy with all attack classes merged into one."""
        merged = ConfusionMatrix(self.skipped_count)
        for (truth, predicted), count in self.counts.items():
            merged.counts[_to_binary_class(truth), _to_binary_class(predicted)] += count
        merged._pair_counts = dict(self._pair_counts)
        return merged

    def compute_summary(self) -> MetricsSummary:
        classes = sorted({name for pair in self.counts for name in pair}, key=lambda n: (n != BENIGN, n))
        matrix = [[self.counts[truth, predicted] for predicted in classes] for truth in classes]
        true_counts = [sum(row) for row in matrix]
        predicted_counts = [sum(column) for column in zip(*matrix, strict=True)]
        correct_count = sum(self.counts[name, name] for name in classes)
        per_class = {
            name: ClassMetrics(
                flow_count=true_count,
                predicted_count=predicted_count,
                precision=divide_or_none(self.counts[name, name], predicted_count),
                recall=divide_or_none(self.counts[name, name], true_count),
                f1=divide_or_none(2 * self.counts[name, name], true_count + predicted_count),
                alert_rate=divide_or_none(true_count - self.counts[name, BENIGN], true_count),
            )
            for name, true_count, predicted_count in zip(classes, true_counts, predicted_counts, strict=True)
        }
        f1_scores = [metrics.f1 or 0.0 for metrics in per_class.values() if metrics.flow_count]
        binary, pairs = self.to_binary().counts, self._pair_counts
        true_positives, false_positives = binary[ATTACK, ATTACK], binary[BENIGN, ATTACK]
        attack_count = true_positives + binary[ATTACK, BENIGN]
        benign_count = false_positives + binary[BENIGN, BENIGN]
        flow_count = attack_count + benign_count
        return MetricsSummary(
            flow_count=flow_count,
            benign_count=benign_count,
            attack_count=attack_count,
            accuracy=divide_or_none(correct_count, flow_count),
            accuracy_interval=self._compute_interval(correct_count, flow_count, sum(pairs.values())),
            binary_accuracy=divide_or_none(true_positives + binary[BENIGN, BENIGN], flow_count),
            macro_f1=divide_or_none(sum(f1_scores), len(f1_scores)),
            mcc=_compute_mcc(correct_count, true_counts, predicted_counts),
            detection_rate=divide_or_none(true_positives, attack_count),
            detection_rate_interval=self._compute_interval(true_positives, attack_count, pairs[ATTACK]),
            false_alarm_rate=divide_or_none(false_positives, benign_count),
            false_alarm_rate_interval=self._compute_interval(false_positives, benign_count, pairs[BENIGN]),
            false_alarms_per_10000=divide_or_none(10_000 * false_positives, benign_count),
            alert_precision=divide_or_none(true_positives, true_positives + false_positives),
            per_class=per_class,
            confusion=ConfusionCounts(classes, matrix),
        )

    def _compute_interval(self, successes: int, trials: int, pair_count: float) -> Interval | None:
        scale = trials / (trials + pair_count) if pair_count else 1  # Kish's effective sample size, per flow
        lower, upper = (
            compute_wilson_interval(count * scale, (trials + self.skipped_count) * scale)
            for count in (successes, successes + self.skipped_count)
        )
        return (lower[0], upper[1]) if trials and lower and upper else None


class DuplicateSketch:
    """Count pairs of equal flows, benign and attack, in constant memory (Alon, Matias and Szegedy, 1996)."""

    def __init__(self) -> None:
        self.sums = np.zeros((2, SKETCH_BUCKETS), np.int64)
        self.flow_counts = np.zeros(2, np.int64)

    def add(self, is_attack: np.ndarray, row_hashes: np.ndarray) -> None:
        """`row_hashes` holds a uint64 hash of each flow's features."""
        classes, signs = is_attack.astype(np.intp), np.where(row_hashes >> 63, 1, -1)
        np.add.at(self.sums, (classes, ((row_hashes >> 32) % SKETCH_BUCKETS).astype(np.intp)), signs)
        self.flow_counts += np.bincount(classes, minlength=2)

    def merge(self, other: DuplicateSketch) -> None:
        self.sums += other.sums
        self.flow_counts += other.flow_counts

    def estimate_pair_counts(self) -> list[float]:
        """Return the number of ordered pairs of equal flows among benign flows, and among attacks."""
        return np.maximum(np.square(self.sums, dtype=np.float64).sum(axis=1) - self.flow_counts, 0).tolist()


class ScoreHistogram:
    """Binned scores of benign flows and of attacks, which give a ROC curve in constant memory."""

    def __init__(self) -> None:
        self.counts = np.zeros((2, SCORE_BINS + 1), dtype=np.int64)

    def add(self, is_attack: ArrayLike, scores: ArrayLike) -> ScoreHistogram:
        """Count `scores` in [0, 1]. They concentrate at both ends, so the bins are uniform in log odds."""
        probabilities = np.clip(np.asarray(scores, dtype=np.float64), 0, 1)
        with np.errstate(divide="ignore"):
            scaled_log_odds = (np.log(probabilities / (1 - probabilities)) / MAX_LOG_ODDS).clip(-1, 1)
        bins = ((scaled_log_odds + 1) * (SCORE_BINS / 2)).astype(np.int64)
        cells = np.asarray(is_attack, dtype=np.int64) * (SCORE_BINS + 1) + bins
        self.counts += np.bincount(cells, minlength=self.counts.size).reshape(self.counts.shape)
        return self

    def compute_roc(self, point_count: int = 100) -> RocCurve | None:
        """Return the full curve's area and about `point_count` vertices, or None if a class is empty."""
        if not self.counts.any(axis=1).all():
            return None
        alert_counts = self.counts[:, self.counts.any(axis=0)][:, ::-1].cumsum(axis=1)
        false_alarm_rates, detection_rates = np.pad(alert_counts / alert_counts[:, -1:], ((0, 0), (1, 0)))
        # The cube root keeps more vertices at low false alarm rates, where detectors operate.
        steps = np.floor((np.cbrt(false_alarm_rates) + detection_rates) * point_count / 2)
        selected = np.diff(steps, prepend=-1).astype(bool) | np.diff(steps, append=-1).astype(bool)
        return RocCurve(
            auc=float(np.trapezoid(detection_rates, false_alarm_rates)),
            false_alarm_rate=false_alarm_rates[selected].round(7).tolist(),
            detection_rate=detection_rates[selected].round(7).tolist(),
        )


def compute_metrics(
    truth: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None
) -> MetricsSummary:
    """Compute metrics from arrays of class names. Every name except "benign" is an attack."""
    return ConfusionMatrix().add(truth, predicted, weights).compute_summary()


def is_binary_comparison(model_classes: Iterable[str], true_classes: Iterable[str]) -> bool:
    """Return whether the model or the labels have no attack class other than the generic one."""
    return set(model_classes) <= {BENIGN, ATTACK} or set(true_classes) - {BENIGN} == {ATTACK}


def divide_or_none(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


def compute_wilson_interval(successes: float, trials: float) -> Interval | None:
    """Return Wilson's 95% interval. Unlike the normal approximation, it has width at 0 and at 100%."""
    if not trials:
        return None
    centre = successes + Z_95**2 / 2
    half_width = Z_95 * math.sqrt(successes * (trials - successes) / trials + Z_95**2 / 4)
    low, high = ((centre + sign * half_width) / (trials + Z_95**2) for sign in (-1, 1))
    return low if successes else 0.0, high if successes < trials else 1.0


def widen_intervals(summary: MetricsSummary, other: MetricsSummary) -> MetricsSummary:
    """Extend each interval of `summary` to contain that of `other`, which counts the same flows."""

    def merge_intervals(first: Interval | None, second: Interval | None) -> Interval | None:
        return (min(first[0], second[0]), max(first[1], second[1])) if first and second else first

    return msgspec.structs.replace(
        summary,
        **{
            name: merge_intervals(getattr(summary, name), getattr(other, name))
            for name in ("accuracy_interval", "detection_rate_interval", "false_alarm_rate_interval")
        },
    )


def _to_binary_class(name: str) -> str:
    return BENIGN if name == BENIGN else ATTACK


def _compute_mcc(correct_count: int, true_counts: list[int], predicted_counts: list[int]) -> float | None:
    """Compute the multiclass Matthews correlation in Python integers, which cannot overflow."""
    total = sum(true_counts)
    covariance = correct_count * total - math.sumprod(true_counts, predicted_counts)
    variances = (total**2 - math.sumprod(counts, counts) for counts in (true_counts, predicted_counts))
    return divide_or_none(covariance, math.sqrt(math.prod(variances)))
