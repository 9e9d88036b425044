"""Tri-training (Zhou and Li, 2005) of any three classifiers."""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil, floor
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from flowsift.schema.class_indices import UNLABELLED_INDEX
from training.methods.base import FitError, SemiSupervisedClassifier, compute_vote_fractions
from training.methods.constraints import require_at_least
from training.preprocessing.sampling import sample_rows


def count_accepted_pseudo_labels(
    error: Fraction, previous_error: Fraction, previous_size: int, agreed: int
) -> int:
    """Return how many of `agreed` pseudo-labels to accept so that the expected error count decreases."""
    if error >= previous_error:
        return 0
    break_even = error / (previous_error - error)
    previous_size = previous_size or floor(break_even + 1)
    if previous_size >= agreed:
        return 0
    if error * agreed < previous_error * previous_size:
        return agreed
    return ceil(previous_error * previous_size / error - 1) if previous_size > break_even else 0


def compute_joint_error(first: np.ndarray, second: np.ndarray, y_labelled: np.ndarray) -> Fraction:
    """Return the error rate of two learners on the rows where they agree.

    Zero errors count as 0.5, because an error rate of 0 would accept any number of pseudo-labels.
    """
    is_agreed = first == second
    error_count = int((first != y_labelled)[is_agreed].sum())
    return Fraction(max(2 * error_count, 1), max(2 * int(is_agreed.sum()), 1))


class TriTraining(SemiSupervisedClassifier):
    """Refit each learner with the pool rows on which the other two agree; predict by majority vote.

    `learners` are three unfitted classifiers. With `bootstrap`, each starts from its own resample of the
    labelled rows, which identical learners need for diversity.
    """

    _constraints = frozendict(rounds=require_at_least(0))
    _pool_parameter = "rounds"
    categorical = ()

    def __init__(
        self, learners: Sequence[Any], *, bootstrap: bool = False, rounds: int = 20, random_state: Any = None
    ) -> None:
        self.learners = learners
        self.bootstrap = bootstrap
        self.rounds = rounds
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        if len(self.learners) != 3:
            raise FitError(f"learners must hold 3 classifiers, not {len(self.learners)}.")
        X, y = self._prepare_fit(X, y)
        rng = self._create_random_generator()
        is_labelled = y != UNLABELLED_INDEX
        X_labelled, y_labelled, X_pool = X[is_labelled], y[is_labelled], X[~is_labelled]
        initial_rows = [self._sample_initial_rows(y_labelled, rng) for _ in self.learners]
        self.learners_ = [
            clone(learner).fit(X_labelled[rows], y_labelled[rows])
            for learner, rows in zip(self.learners, initial_rows, strict=True)
        ]
        self.pseudo_labels_ = [0, 0, 0]
        self.n_iter_ = 0
        errors = [Fraction(1, 2)] * 3
        while (
            self.n_iter_ < self.rounds
            and len(X_pool)
            and self._run_iteration(X_labelled, y_labelled, X_pool, errors, rng)
        ):
            self.n_iter_ += 1
        self.stopped_ = "rounds" if self.n_iter_ == self.rounds else "no change" if len(X_pool) else "no pool"
        return self

    def _sample_initial_rows(self, y_labelled: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self.bootstrap:
            return np.arange(len(y_labelled))
        # Stratified, so that every resample contains every class.
        class_rows = [np.flatnonzero(y_labelled == label) for label in range(len(self.classes_))]
        return np.concatenate([rng.choice(rows, len(rows)) for rows in class_rows])

    def _run_iteration(
        self,
        X_labelled: np.ndarray,
        y_labelled: np.ndarray,
        X_pool: np.ndarray,
        errors: list[Fraction],
        rng: np.random.Generator,
    ) -> bool:
        """Run one round, and return whether any learner was refitted."""
        labelled_predictions = [learner.predict(X_labelled) for learner in self.learners_]
        current_errors = [
            compute_joint_error(labelled_predictions[i - 1], labelled_predictions[i - 2], y_labelled)
            for i in range(3)
        ]
        if all(error >= previous for error, previous in zip(current_errors, errors, strict=True)):
            return False
        pool_predictions = [learner.predict(X_pool) for learner in self.learners_]
        changed = False
        for i, learner in enumerate(self.learners_):
            agreed = np.flatnonzero(pool_predictions[i - 1] == pool_predictions[i - 2])
            if count := count_accepted_pseudo_labels(
                current_errors[i], errors[i], self.pseudo_labels_[i], len(agreed)
            ):
                rows = sample_rows(agreed, count, rng)
                learner.fit(
                    np.vstack([X_labelled, X_pool[rows]]),
                    np.concatenate([y_labelled, pool_predictions[i - 1][rows]]),
                )
                errors[i], self.pseudo_labels_[i], changed = current_errors[i], count, True
        return changed

    def _predict_probabilities(self, X: np.ndarray) -> np.ndarray:
        return compute_vote_fractions([learner.predict(X) for learner in self.learners_], len(self.classes_))
