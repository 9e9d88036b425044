"""Calibrate a model's scores on the out-of-fold scores of an audit (Platt scaling)."""

from typing import NamedTuple

import msgspec
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from flowsift.evaluation.reliability import ReliabilityHistogram
from flowsift.models.score_calibration import ScoreCalibration, compute_log_odds

MIN_FLOWS_PER_SIDE = 10  # benign and attack
FOLD_COUNT = 5
# The precision of a Gaussian prior around the identity mapping. An audit often has no misclassified flow,
# and the likelihood alone would then make the slope infinite.
PRIOR_PRECISION = 2.0
BOUNDS = ((0.1, 10.0), (-20.0, 20.0))  # of the slope and the intercept


class HeldOutScores(NamedTuple):
    is_attack: np.ndarray
    scores: np.ndarray
    flow_counts: np.ndarray

    def compute_calibration_error(self) -> float | None:
        return ReliabilityHistogram().add(*self).compute_error()


def calibrate_scores(audit: HeldOutScores, seed: int) -> tuple[ScoreCalibration | None, float | None]:
    """Return the calibration and its out-of-fold error; for a small audit, None and the scores' error."""
    is_attack, scores = (np.repeat(values, audit.flow_counts) for values in (audit.is_attack, audit.scores))
    uncalibrated_error = audit.compute_calibration_error()
    if min(is_attack.sum(), (~is_attack).sum()) < MIN_FLOWS_PER_SIDE:
        return None, uncalibrated_error
    folds, reliability = (
        np.random.default_rng(seed).permutation(len(scores)) % FOLD_COUNT,
        ReliabilityHistogram(),
    )
    for is_test in folds == np.arange(FOLD_COUNT)[:, None]:
        calibration = _fit_calibration(is_attack[~is_test], scores[~is_test])
        reliability.add(is_attack[is_test], calibration.compute_probabilities(scores[is_test]))
    calibration = msgspec.structs.replace(
        _fit_calibration(is_attack, scores), uncalibrated_error=uncalibrated_error
    )
    return calibration, reliability.compute_error()


def _fit_calibration(is_attack: np.ndarray, scores: np.ndarray) -> ScoreCalibration:
    inputs, identity = np.column_stack([compute_log_odds(scores), np.ones(len(scores))]), np.array([1.0, 0.0])

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        margins, offset = inputs @ parameters, parameters - identity
        loss = (np.logaddexp(0, margins) - is_attack * margins).sum() + PRIOR_PRECISION / 2 * offset @ offset
        return loss, (expit(margins) - is_attack) @ inputs + PRIOR_PRECISION * offset

    slope, intercept = minimize(compute_loss, identity, jac=True, bounds=BOUNDS).x.round(4).tolist()
    return ScoreCalibration(slope=slope, intercept=intercept, flow_count=len(scores))
