"""Find the lowest threshold at which the false-alarm rate stays within `max_false_alarms`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import binom
from sklearn.base import clone

from flowsift.datasets.rows import LabelSource
from flowsift.engine import Engine
from flowsift.errors import FlowsiftError
from flowsift.runtime.allocator import release_freed_memory
from flowsift.schema.class_indices import BENIGN_INDEX, UNLABELLED_INDEX
from flowsift.scoring.verdicts import DEFAULT_THRESHOLD, classify_rows
from training.compiling import compile_estimator
from training.splitting.matrix import make_fold_masks

THRESHOLD_EPSILON = 1e-6  # margin above a non-alerting score; exceeds float32 rounding error
SIGNIFICANCE_LEVEL = 0.05  # probability that identically distributed traffic exceeds max_false_alarms
MIN_STABLE_ALARM_COUNT = 25  # this many alarms estimate the rate with a relative error of 20%


class CalibrationError(FlowsiftError):
    """The labels or the model cannot support the requested `max_false_alarms`."""


@dataclass(frozen=True)
class ThresholdCalibration:
    max_false_alarms: float
    threshold: float  # a flow alerts if its score is this or more
    benign_flow_count: int  # held out, including duplicates
    false_alarms: int  # among those, at the threshold

    def describe(self) -> str:
        return (
            f"For at most {_format_percent(self.max_false_alarms)} false alarms, "
            f"with {1 - SIGNIFICANCE_LEVEL:.0%} confidence, "
            f"the threshold is {self.threshold:g}, which {self.false_alarms:,} of {self.benign_flow_count:,} "
            "held-out benign flows reach."
        )


def compute_min_benign_flows(max_false_alarms: float) -> int:
    """Return the smallest sample in which zero alarms show that the rate is below `max_false_alarms`."""
    if not 0 < max_false_alarms < 1:
        raise CalibrationError(
            f"--max-false-alarms is {max_false_alarms}; expected a fraction between 0 and 1, such as 0.01."
        )
    return int(min(math.log(SIGNIFICANCE_LEVEL) / math.log1p(-max_false_alarms), 1e18)) + 1


def count_effective_draws(counts: np.ndarray) -> int:
    """Return Kish's effective sample size for draws of `counts` identical flows each."""
    weights = counts.astype(np.float64)
    return int(weights.sum() ** 2 / max(float(weights @ weights), 1) + 1e-6)


def compute_threshold(
    scores: np.ndarray, max_false_alarms: float, counts: np.ndarray | None = None
) -> ThresholdCalibration:
    """Compute the threshold from the held-out `scores` of independent benign draws of `counts` flows each."""
    scores = np.asarray(scores, np.float64)
    counts = np.ones(len(scores), int) if counts is None else np.asarray(counts)
    _check_sample_size(counts, max_false_alarms)
    flow_count, draw_count = int(counts.sum()), count_effective_draws(counts)
    order = np.argsort(-scores)
    # A rate above max_false_alarms would rarely produce so few alarms in `draw_count` draws.
    allowed_alarm_count = (
        (binom.ppf(SIGNIFICANCE_LEVEL, draw_count, max_false_alarms) - 1) * flow_count / draw_count
    )
    max_non_alerting_score = float(
        scores[order][np.searchsorted(np.cumsum(counts[order]), allowed_alarm_count, "right")]
    )
    if (threshold := max_non_alerting_score + THRESHOLD_EPSILON) > 1:
        max_score_count = counts[scores + THRESHOLD_EPSILON > 1].sum()
        raise CalibrationError(
            f"No threshold keeps false alarms within {_format_percent(max_false_alarms)}: "
            f"{max_score_count:,} of "
            f"{flow_count:,} held-out benign flows get the highest possible score. Check their labels, raise "
            "--max-false-alarms, or use --method auto, whose scores are finer."
        )
    return ThresholdCalibration(
        max_false_alarms, threshold, flow_count, int(counts[scores >= threshold].sum())
    )


def calibrate_threshold(
    estimator: Any,
    X: np.ndarray,
    y: np.ndarray,
    max_false_alarms: float,
    *,
    counts: np.ndarray | None = None,
    times: np.ndarray | None = None,
    seed: int = 0,
    label_sources: np.ndarray | None = None,
    oracle: Callable[[np.ndarray], np.ndarray] | None = None,
    final_engine: Engine | None = None,
) -> ThresholdCalibration:
    """Compute the threshold for `estimator` fitted on all of `X`. `y` is 0 for benign, -1 for unlabelled.

    For each fold of the labelled rows, a clone fitted without it scores its benign rows, until the estimate
    is stable. With `times`, the folds are time ranges, the latest first. `label_sources` holds each row's
    LabelSource. `oracle` takes row indices of `X`. `final_engine` is the model that will use the threshold.
    """
    counts = np.ones(len(y), int) if counts is None else counts
    label_sources = np.full(len(y), LabelSource.COLUMN) if label_sources is None else label_sources
    is_audited = label_sources == LabelSource.AUDIT
    is_eligible = (y == BENIGN_INDEX) & (counts > 0) & (label_sources != LabelSource.CHOSEN)
    all_counts = counts[is_eligible]
    all_counts = np.r_[
        all_counts[~is_audited[is_eligible]], np.ones(all_counts[is_audited[is_eligible]].sum(), int)
    ]
    _check_sample_size(
        all_counts, max_false_alarms, chosen_count=int(counts[y == BENIGN_INDEX].sum() - all_counts.sum())
    )
    # An audit draws single flows. Holding out one draw of a row leaves its other draws in training.
    is_recurring = is_audited & (counts > 1)
    labelled = np.flatnonzero(y != UNLABELLED_INDEX)
    folds = make_fold_masks(
        X[labelled], y[labelled], np.random.default_rng(seed), None if times is None else times[labelled]
    )
    scores, flows_per_draw = np.empty(0), np.empty(0, int)
    for held_out in (labelled[fold] for fold in folds):
        if not len(benign_indices := held_out[is_eligible[held_out]]):
            continue
        training_indices = np.delete(np.arange(len(y)), held_out[~is_recurring[held_out]])
        fold_scores = _score_rows(_fit_fold(estimator, X, y, training_indices, oracle), X[benign_indices])
        if final_engine is not None:
            # Scores shift between fits, which can lift a common row over a threshold set just above it.
            fold_scores = np.maximum(fold_scores, _score_rows(final_engine, X[benign_indices]))
        draw_counts = np.where(is_audited[benign_indices], counts[benign_indices], 1)
        scores = np.append(scores, np.repeat(fold_scores, draw_counts))
        flows_per_draw = np.append(
            flows_per_draw, np.repeat(counts[benign_indices] // draw_counts, draw_counts)
        )
        draw_count = min(count_effective_draws(flows_per_draw), count_effective_draws(all_counts))
        # Folds keep equal rows together, so only all folds together are a uniform sample of an audit.
        if draw_count * max_false_alarms >= MIN_STABLE_ALARM_COUNT and not is_audited.any():
            break
    if not len(scores):
        raise CalibrationError(
            "No benign flow can be held out for --max-false-alarms, because all are identical. "
            "Label at least one different benign flow."
        )
    return compute_threshold(scores, max_false_alarms, flows_per_draw)


def _fit_fold(
    estimator: Any,
    X: np.ndarray,
    y: np.ndarray,
    training_indices: np.ndarray,
    oracle: Callable[[np.ndarray], np.ndarray] | None,
) -> Engine:
    release_freed_memory()
    fit_parameters = (
        {"oracle": lambda query_indices: oracle(training_indices[query_indices])} if oracle else {}
    )
    return compile_estimator(clone(estimator).fit(X[training_indices], y[training_indices], **fit_parameters))


def _score_rows(engine: Engine, X: np.ndarray) -> np.ndarray:
    return classify_rows(engine, X, DEFAULT_THRESHOLD)[1]


def _check_sample_size(counts: np.ndarray, max_false_alarms: float, chosen_count: int = 0) -> None:
    """`counts` holds the flow count of each benign draw; `chosen_count` flows were not sampled at random."""
    flow_count, draw_count = int(counts.sum()), count_effective_draws(counts)
    if draw_count >= (required_count := compute_min_benign_flows(max_false_alarms)):
        return
    message = (
        f"Too few benign flows to support --max-false-alarms {max_false_alarms:g}: it needs at least "
        f"{required_count:,} labelled benign, and there are {flow_count:,}."
    )
    if draw_count < flow_count:
        message += (
            f" Duplicates are not independent (one row has {counts.max():,}), "
            f"so the effective sample size is {draw_count:,}."
        )
    if chosen_count:
        message += f" Another {chosen_count:,} do not count: they were chosen, not drawn at random."
    raise CalibrationError(
        f"{message} Label a random sample from `flowsift suggest --audit`, or raise the budget."
    )


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:.4g}%"
