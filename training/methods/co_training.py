"""Co-training of two random forests, each on half of the features."""

from collections.abc import Sequence
from math import ceil
from typing import Any, Self

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from flowsift.engine.ensemble import Ensemble
from flowsift.schema.class_indices import UNLABELLED_INDEX
from training.compiling import build_voting_ensemble, compile_member
from training.methods.base import SemiSupervisedClassifier, draw_seed
from training.methods.constraints import (
    FRACTION_CONSTRAINT,
    POSITIVE_CONSTRAINT,
    require_at_least,
)
from training.preprocessing.sampling import sample_rows

# Pool rows scored for each pseudo-label that a round may add.
CANDIDATES_PER_PSEUDO_LABEL = 4
# The first view holds the most important features.
VIEW_WEIGHTS = (2, 1)


class CoTrainingForests(SemiSupervisedClassifier):
    """Two random forests on disjoint halves of the features, which pass each other their surest pool rows.

    A round adds up to `growth` pseudo-labels per labelled row, in the labelled class proportions. The forests
    that pseudo-label have `teacher_trees` trees, and the final two `n_trees`. `labels_` holds, for each of
    `views_`, every row's index into `classes_`, or -1.
    """

    _constraints = frozendict(
        rounds=require_at_least(0),
        confidence=FRACTION_CONSTRAINT,
        growth=POSITIVE_CONSTRAINT,
        n_trees=require_at_least(1),
        teacher_trees=require_at_least(1),
        feature_share=FRACTION_CONSTRAINT,
    )
    _pool_parameter = "rounds"

    def __init__(
        self,
        *,
        rounds: int = 5,
        confidence: float = 0.95,
        growth: float = 0.1,
        n_trees: int = 100,
        teacher_trees: int = 20,
        feature_share: float = 0.3,
        categorical: Sequence[int] = (),
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.rounds = rounds
        self.confidence = confidence
        self.growth = growth
        self.n_trees = n_trees
        self.teacher_trees = teacher_trees
        self.feature_share = feature_share
        self.categorical = categorical
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._prepare_fit(X, y)
        rng = self._create_random_generator()
        seeds = draw_seed(rng), draw_seed(rng)
        is_labelled = y != UNLABELLED_INDEX
        ranking_forest = self._fit_forest(
            X[is_labelled], y[is_labelled], 2 * self.teacher_trees, draw_seed(rng)
        )
        self.views_ = split_views(ranking_forest.feature_importances_)
        self.labels_ = np.array([y, y])
        quotas = [ceil(self.growth * count) for count in np.bincount(y[is_labelled])]
        self.n_iter_, self.stopped_ = 0, "rounds"
        while self.n_iter_ < self.rounds:
            pool = np.flatnonzero((self.labels_ == UNLABELLED_INDEX).all(axis=0))
            if not len(pool) or not self._exchange_pseudo_labels(X, pool, quotas, rng):
                self.stopped_ = "no change" if len(pool) else "no pool"
                break
            self.n_iter_ += 1
        self.forests_ = self._fit_view_forests(X, self.n_trees, seeds)
        return self

    def _exchange_pseudo_labels(
        self, X: np.ndarray, pool: np.ndarray, quotas: list[int], rng: np.random.Generator
    ) -> bool:
        """Run one round, and return whether it added a pseudo-label."""
        # Shuffle, so that file order does not break ties.
        pool = rng.permutation(sample_rows(pool, CANDIDATES_PER_PSEUDO_LABEL * sum(quotas), rng))
        teachers = self._fit_view_forests(X, self.teacher_trees, (draw_seed(rng), draw_seed(rng)))
        # One thread, because summation order changes the rounding, which breaks ties.
        view_probabilities = self._predict_view_probabilities(
            [teacher.set_params(n_jobs=1) for teacher in teachers], X[pool]
        )
        predicted = np.average(view_probabilities, axis=0, weights=VIEW_WEIGHTS).argmax(axis=1)
        for probabilities, student_labels in zip(view_probabilities, self.labels_[::-1], strict=True):
            # A pseudo-label must match the prediction of both forests combined.
            confidence = probabilities[np.arange(len(pool)), predicted]
            confident_rows = np.argsort(-confidence, kind="stable")[: (confidence >= self.confidence).sum()]
            for label, quota in enumerate(quotas):
                student_labels[pool[confident_rows[predicted[confident_rows] == label][:quota]]] = label
        return bool((self.labels_[:, pool] != UNLABELLED_INDEX).any())

    def _fit_view_forests(
        self, X: np.ndarray, n_trees: int, seeds: Sequence[int]
    ) -> list[RandomForestClassifier]:
        return [
            self._fit_forest(
                X[np.ix_(labels != UNLABELLED_INDEX, view)], labels[labels != UNLABELLED_INDEX], n_trees, seed
            )
            for view, labels, seed in zip(self.views_, self.labels_, seeds, strict=True)
        ]

    def _fit_forest(self, X: np.ndarray, y: np.ndarray, n_trees: int, seed: int) -> RandomForestClassifier:
        max_features = max(1, int(self.feature_share * X.shape[1]))
        return RandomForestClassifier(
            n_trees,
            criterion="entropy",
            max_features=max_features,
            random_state=seed,
            n_jobs=self._get_thread_count(),
        ).fit(X, y)

    def _predict_view_probabilities(
        self, forests: list[RandomForestClassifier], X: np.ndarray
    ) -> list[np.ndarray]:
        return [forest.predict_proba(X[:, view]) for forest, view in zip(forests, self.views_, strict=True)]

    def _predict_probabilities(self, X: np.ndarray) -> np.ndarray:
        return np.average(self._predict_view_probabilities(self.forests_, X), axis=0, weights=VIEW_WEIGHTS)

    def to_ensemble(self) -> Ensemble:
        members = [
            compile_member(forest, view) for forest, view in zip(self.forests_, self.views_, strict=True)
        ]
        return build_voting_ensemble(members, self.n_features_in_, len(self.classes_), VIEW_WEIGHTS)


def split_views(importances: np.ndarray) -> list[np.ndarray]:
    """Split features into the top and bottom quarters by importance, and the middle half.

    The top features stay together to preserve their interactions. A single feature is in both views.
    """
    ranked = np.argsort(-importances, kind="stable")
    start = ceil(len(ranked) / 4)
    middle = ranked[start : start + len(ranked) // 2]
    return [np.setdiff1d(ranked, middle), np.sort(middle if len(middle) else ranked)]
