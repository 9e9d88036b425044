"""Compare a compiled model with the estimator that it was compiled from."""

from typing import Any

import numpy as np

from flowsift.engine import Engine
from flowsift.errors import FlowsiftError
from training.compiling.estimators import build_voting_ensemble

MAX_SAMPLE_ROWS = 2_000
PROBABILITY_TOLERANCE = 1e-4  # ten times the float32 rounding error that the engine's tests allow


def verify_engine(engine: Engine, estimator: Any, X: np.ndarray) -> None:
    """Raise FlowsiftError if `engine` and `estimator` give different probabilities on a sample of `X`."""
    sample = X[np.random.default_rng(0).choice(len(X), min(len(X), MAX_SAMPLE_ROWS), replace=False)]
    errors = np.abs(engine.predict_proba(sample) - estimator.predict_proba(sample)).max(axis=1)
    mismatched = ~(errors <= PROBABILITY_TOLERANCE)  # true for NaN
    if mismatched.any() and engine.ensemble.voting == "hard":
        mismatched &= ~_find_tied_rows(engine, sample)
    if mismatched.any():
        raise FlowsiftError(
            f"The compiled model differs from its {type(estimator).__name__} estimator on "
            f"{mismatched.sum():,} of {len(sample):,} sampled rows, by up to {errors[mismatched].max():.2g} "
            f"in probability; expected at most {PROBABILITY_TOLERANCE:g}. The model is not stored. "
            "Install the scikit-learn and XGBoost versions in constraints.txt."
        )


def _find_tied_rows(engine: Engine, X: np.ndarray) -> np.ndarray:
    """Mask of the rows on which rounding decides a member's vote, because its two best classes tie."""
    ensemble, tied = engine.ensemble, np.zeros(len(X), bool)
    for member in ensemble.members:
        member_engine = Engine(build_voting_ensemble([member], ensemble.n_features, ensemble.n_classes))
        probabilities = np.sort(member_engine.predict_proba(X), axis=1)
        tied |= probabilities[:, -1] - probabilities[:, -2] <= PROBABILITY_TOLERANCE
    return tied
