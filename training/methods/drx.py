"""DRX: a decision tree, a random forest and XGBoost vote."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from flowsift.engine.ensemble import Ensemble
from flowsift.schema.class_indices import UNLABELLED_INDEX
from training.compiling import build_voting_ensemble, compile_member
from training.methods.base import SemiSupervisedClassifier, compute_vote_fractions, draw_seed
from training.methods.constraints import require_at_least, require_one_of
from training.preprocessing.oversampling import oversample_minority_classes


class DRX(SemiSupervisedClassifier):
    """A vote of a decision tree, a random forest and XGBoost, fitted after SMOTE.

    Unlabelled rows are ignored. `smote_rows` bounds the synthetic rows; 0 disables SMOTE.
    Under hard voting, probabilities are vote fractions.
    """

    _constraints = frozendict(
        voting=require_one_of("soft", "hard"),
        n_trees=require_at_least(1),
        boosting_rounds=require_at_least(1),
        smote_rows=require_at_least(0),
    )

    def __init__(
        self,
        *,
        voting: str = "soft",
        n_trees: int = 100,
        boosting_rounds: int = 100,
        smote_rows: int = 25_000,
        categorical: Sequence[int] = (),
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.voting = voting
        self.n_trees = n_trees
        self.boosting_rounds = boosting_rounds
        self.smote_rows = smote_rows
        self.categorical = categorical
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._prepare_fit(X, y)
        is_labelled = y != UNLABELLED_INDEX
        seed, thread_count = draw_seed(self._create_random_generator()), self._get_thread_count()
        X, y = oversample_minority_classes(
            X[is_labelled], y[is_labelled], categorical=self.categorical, max_rows=self.smote_rows, seed=seed
        )
        self.n_synthetic_ = len(y) - int(is_labelled.sum())
        self.tree_ = DecisionTreeClassifier(random_state=seed).fit(X, y)
        self.forest_ = RandomForestClassifier(self.n_trees, random_state=seed, n_jobs=thread_count).fit(X, y)
        self.booster_ = XGBClassifier(
            n_estimators=self.boosting_rounds, random_state=seed, n_jobs=thread_count
        )
        self.booster_.fit(X, y)
        return self

    def _predict_probabilities(self, X: np.ndarray) -> np.ndarray:
        probabilities = np.array(
            [estimator.predict_proba(X) for estimator in (self.tree_, self.forest_, self.booster_)]
        )
        if self.voting == "hard":
            return compute_vote_fractions(list(probabilities.argmax(axis=2)), len(self.classes_))
        return probabilities.mean(axis=0)

    def to_ensemble(self) -> Ensemble:
        members = [compile_member(estimator) for estimator in (self.tree_, self.forest_, self.booster_)]
        return build_voting_ensemble(members, self.n_features_in_, len(self.classes_), voting=self.voting)
