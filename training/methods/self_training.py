"""Self-training of a logistic regression."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from flowsift.engine.ensemble import Ensemble
from flowsift.schema.class_indices import UNLABELLED_INDEX
from training.compiling import build_voting_ensemble
from training.methods.base import SemiSupervisedClassifier
from training.methods.constraints import (
    FRACTION_CONSTRAINT,
    POSITIVE_CONSTRAINT,
    require_at_least,
)
from training.preprocessing.sampling import sample_rows
from training.preprocessing.scaling import LinearPreprocessor


class SelfTrainingLogistic(SemiSupervisedClassifier):
    """Logistic regression that learns from its own confident predictions too.

    Each round, pool rows predicted with at least `confidence` take that label and the model is refitted.
    At most `pool_rows` of the pool are used, and together they weigh at most `pool_weight` times the
    labelled rows. `transduction_` holds each row's index into `classes_`, or -1.
    """

    _constraints = frozendict(
        confidence=FRACTION_CONSTRAINT,
        rounds=require_at_least(0),
        C=POSITIVE_CONSTRAINT,
        pool_rows=require_at_least(1),
        pool_weight=POSITIVE_CONSTRAINT,
    )
    _pool_parameter = "rounds"

    def __init__(
        self,
        *,
        confidence: float = 0.8,
        rounds: int = 10,
        C: float = 3.0,
        pool_rows: int = 10_000,
        pool_weight: float = 1.0,
        categorical: Sequence[int] = (),
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.confidence = confidence
        self.rounds = rounds
        self.C = C
        self.pool_rows = pool_rows
        self.pool_weight = pool_weight
        self.categorical = categorical
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._prepare_fit(X, y)
        labelled_rows = np.flatnonzero(y != UNLABELLED_INDEX)
        pool = sample_rows(
            np.flatnonzero(y == UNLABELLED_INDEX),
            self.pool_rows if self.rounds else 0,
            self._create_random_generator(),
        )
        rows = np.r_[labelled_rows, pool]
        self.inputs_ = LinearPreprocessor(X[labelled_rows], self.categorical)
        weights = np.ones(len(rows))
        weights[len(labelled_rows) :] = min(1, self.pool_weight * len(labelled_rows) / max(len(pool), 1))
        # One thread: the order of BLAS's sums would otherwise change the model.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            y[rows] = self._self_train(self.inputs_.transform(X[rows]), y[rows], weights)
        self.transduction_ = y
        return self

    def _self_train(self, inputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        self.model_ = LogisticRegression(alpha=1 / self.C, max_iter=300, warm_start=True)
        self.n_iter_ = 0
        while True:
            is_labelled, unlabelled_rows = y != UNLABELLED_INDEX, np.flatnonzero(y == UNLABELLED_INDEX)
            self.model_.fit(inputs[is_labelled], y[is_labelled], sample_weight=weights[is_labelled])
            if self.n_iter_ == self.rounds or not len(unlabelled_rows):
                self.stopped_ = "rounds" if self.n_iter_ == self.rounds else "no pool"
                return y
            probabilities = self.model_.predict_proba(inputs[unlabelled_rows])
            is_confident = probabilities.max(axis=1) >= self.confidence
            if not is_confident.any():
                self.stopped_ = "no change"
                return y
            y[unlabelled_rows[is_confident]] = probabilities[is_confident].argmax(axis=1)
            self.n_iter_ += 1

    def _predict_probabilities(self, X: np.ndarray) -> np.ndarray:
        return self.model_.predict_proba(self.inputs_.transform(X))

    def to_ensemble(self) -> Ensemble:
        member = self.inputs_.to_member(self.model_.coef_.T, self.model_.intercept_)
        return build_voting_ensemble([member], self.n_features_in_, len(self.classes_))
