"""Discrete, Real and Gentle AdaBoost, the base learners of STA."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator, ClassifierMixin

from flowsift.engine.members import AdditiveMember
from training.compiling.additive import StepTable, build_step_table_member
from training.methods.sta import kernels
from training.preprocessing.binning import MISSING_BIN, BinMapper

VARIANTS = frozendict(discrete=kernels.DISCRETE, real=kernels.REAL, gentle=kernels.GENTLE)


class StumpBoost(ClassifierMixin, BaseEstimator):
    """AdaBoost whose weak learner is the mean of every feature's best stump.

    With more than two classes, boosting is one-vs-rest and the class of largest margin is predicted.
    `margins_` is (features, bins, classes).
    """

    def __init__(
        self, variant: str = "real", *, rounds: int = 100, categorical: Sequence[int] = (), n_jobs: int = 1
    ) -> None:
        self.variant = variant
        self.rounds = rounds
        self.categorical = categorical
        self.n_jobs = n_jobs

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.classes_ = np.unique(y)
        self.bins_ = BinMapper.fit(X, self.categorical)
        bins = self.bins_.transform(X)
        is_category = np.isin(np.arange(X.shape[1]), self.categorical)
        is_binary = len(self.classes_) == 2
        tables = Parallel(1 if is_binary else self.n_jobs, prefer="threads")(
            delayed(kernels.fit_boosted_stumps)(
                VARIANTS[self.variant], bins, is_category, (y == label).astype(np.uint8), int(self.rounds)
            )
            for label in self.classes_[1 if is_binary else 0 :]
        )
        self.margins_ = np.stack([-tables[0], *tables] if is_binary else tables, axis=2)
        return self

    def compute_margins(self, X: np.ndarray) -> np.ndarray:
        total = np.zeros((len(X), len(self.classes_)))
        for table, bins in zip(self.margins_, self.bins_.transform(X), strict=True):
            total += table.take(bins, axis=0)
        return total

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[self.compute_margins(X).argmax(axis=1)]

    def to_member(self, features: np.ndarray) -> AdditiveMember:
        """Compile to step tables. `features` are the indices of the columns that were fitted on."""
        tables = {
            int(feature): StepTable(
                edges=np.append(thresholds, [np.inf, np.nan]).astype(np.float32),
                scores=margins[np.r_[: len(thresholds) + 1, MISSING_BIN]],
            )
            for feature, thresholds, margins in zip(
                features, self.bins_.thresholds, self.margins_, strict=True
            )
        }
        return build_step_table_member(tables, np.zeros(len(self.classes_)))
