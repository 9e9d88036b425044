"""STA: tri-training of Discrete, Real and Gentle AdaBoost on the features that chi-square ranks first."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from flowsift.engine.ensemble import Ensemble
from flowsift.schema.class_indices import UNLABELLED_INDEX
from training.compiling import build_voting_ensemble
from training.methods.base import SemiSupervisedClassifier
from training.methods.constraints import allow_none, require_at_least
from training.methods.sta.adaboost import VARIANTS, StumpBoost
from training.methods.sta.chi_square import rank_features
from training.methods.tri_training import TriTraining


class STA(SemiSupervisedClassifier):
    """A majority vote of Discrete, Real and Gentle AdaBoost, which label pool rows for each other.

    Probabilities are vote fractions. `n_features=None` keeps every feature.
    """

    _constraints = frozendict(
        n_features=allow_none(require_at_least(1)),
        boosting_rounds=require_at_least(1),
        rounds=require_at_least(0),
    )
    _pool_parameter = "rounds"

    def __init__(
        self,
        *,
        n_features: int | None = 18,
        boosting_rounds: int = 100,
        rounds: int = 20,
        categorical: Sequence[int] = (),
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_features = n_features
        self.boosting_rounds = boosting_rounds
        self.rounds = rounds
        self.categorical = categorical
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._prepare_fit(X, y)
        is_labelled = y != UNLABELLED_INDEX
        self.features_ = rank_features(X[is_labelled], y[is_labelled], self.categorical)[: self.n_features]
        categorical = np.flatnonzero(np.isin(self.features_, self.categorical)).tolist()
        boosters = [
            StumpBoost(
                variant, rounds=self.boosting_rounds, categorical=categorical, n_jobs=self._get_thread_count()
            )
            for variant in VARIANTS
        ]
        self.committee_ = TriTraining(boosters, rounds=self.rounds, random_state=self.random_state)
        self.committee_.fit(X[:, self.features_], y)
        self.n_iter_, self.stopped_ = self.committee_.n_iter_, self.committee_.stopped_
        return self

    def _predict_probabilities(self, X: np.ndarray) -> np.ndarray:
        return self.committee_.predict_proba(X[:, self.features_])

    def to_ensemble(self) -> Ensemble:
        members = [booster.to_member(self.features_) for booster in self.committee_.learners_]
        return build_voting_ensemble(members, self.n_features_in_, len(self.classes_), voting="hard")
