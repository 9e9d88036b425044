"""Fit the novelty member on benign rows, and map its costs to scores by their held-out tail probability."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from flowsift.engine.novelty import Novelty
from training.methods.auto.mixture import fit_clusters
from training.preprocessing.sampling import sample_rows
from training.splitting.matrix import make_fold_masks

MAX_ROWS = 30_000
MAX_IN_SAMPLE_ROWS = 10_000
DRIFT_MARGIN = 2.0  # in multiples of the difference between held-out and in-sample costs

# Tail probabilities that are estimated empirically.
TAIL_RATES = np.array([1, 0.5, 0.2, 0.1, 0.05, 0.03, 0.02, 0.01, 0.005, 0.002, 0.001])
# Beyond them, a step of cost divides the tail probability by 10, later by less to keep scores below 1.
EXTRAPOLATED_STEPS = np.array([0.5, 1, 1.5, 2, 3, 5, 10, 30, 100])
EXTRAPOLATED_DECADES = np.array([0.5, 1, 1.5, 2, 3, 4, 5, 6, 7])
# A cost of tail probability t multiplies the odds of an attack by (1 + ODDS_ONSET_RATE / t) ** ODDS_EXPONENT.
ODDS_ONSET_RATE = 0.03
ODDS_EXPONENT = 0.6


def fit_novelty(
    X_benign: np.ndarray, categorical: Sequence[int], alert_rate: float, rng: np.random.Generator
) -> Novelty:
    """Fit a member that scores at most about `alert_rate` of new benign rows 0.5 or more."""
    X_benign = sample_rows(X_benign, MAX_ROWS, rng)
    clusters = fit_clusters(X_benign, categorical, rng)
    held_out_costs = compute_held_out_costs(X_benign, categorical, rng)
    in_sample_costs = clusters.compute_cost(sample_rows(X_benign, MAX_IN_SAMPLE_ROWS, rng))
    return calibrate_novelty(clusters, held_out_costs, in_sample_costs, alert_rate)


def compute_held_out_costs(
    X_benign: np.ndarray, categorical: Sequence[int], rng: np.random.Generator
) -> np.ndarray:
    """Return each contiguous fold's costs under clusters fitted on the other folds.

    Logs are chronological and traffic is bursty. Random folds would leak each burst into training and
    underestimate the cost of future benign traffic.
    """
    fold_masks = make_fold_masks(X_benign, np.zeros(len(X_benign)), rng, times=np.arange(len(X_benign)))
    costs = [
        fit_clusters(X_benign[~is_test], categorical, rng).compute_cost(X_benign[is_test])
        for is_test in fold_masks
    ]
    return np.concatenate([np.empty(0), *costs])


def calibrate_novelty(
    clusters: Novelty, held_out_costs: np.ndarray, in_sample_costs: np.ndarray, alert_rate: float
) -> Novelty:
    """Fit the cost-to-score mapping, in which a cost of tail probability `alert_rate` scores 0.5."""
    rates = TAIL_RATES[TAIL_RATES * (len(held_out_costs) + 1) >= 1]
    held_out, in_sample = (
        np.quantile(costs, 1 - rates, method="higher") for costs in (held_out_costs, in_sample_costs)
    )
    # Traffic that differs between the folds of a log differs more on another day. The margin is small
    # for a large, stationary sample. Its limit keeps the knots below the cost of an extreme outlier.
    max_margins = np.maximum(clusters.cap.sum() + clusters.base.min() - held_out, 0) / 2
    knots = np.maximum.accumulate(held_out + np.clip(DRIFT_MARGIN * (held_out - in_sample), 0, max_margins))
    step = max(float(np.diff(np.interp([-0.1, -0.01], -rates, knots))[0]), 1.0)
    knots = np.append(knots, knots[-1] + step * EXTRAPOLATED_STEPS)
    rates = np.append(rates, rates[-1] * 10**-EXTRAPOLATED_DECADES)
    odds = _compute_odds_gain(rates) / compute_interaction(alert_rate)
    # Tied costs take the lowest score.
    knots, first_indices = np.unique(knots, return_index=True)
    return replace(clusters, cost_knots=knots, score_knots=(odds / (1 + odds))[first_indices])


def compute_interaction(alert_rate: float) -> float:
    """Return the `Ensemble.novelty_interaction` that applies the odds factor to the classifier's odds."""
    return float(_compute_odds_gain(np.array(alert_rate)))


def _compute_odds_gain(tail_rates: np.ndarray) -> np.ndarray:
    return (1 + ODDS_ONSET_RATE / tail_rates) ** ODDS_EXPONENT - 1
