"""Estimate class probabilities of unlabelled rows from the labels given so far."""

import numpy as np

from training.methods.base import draw_seed
from training.methods.base_learners import fit_boosted_trees, fit_extra_trees
from training.preprocessing.sampling import sample_rows
from training.preprocessing.transforms import QuantileTransform

MAX_ROWS = 4_000
TREE_FRACTION = 0.35


class Committee:
    """Reduced-size versions of the extra-trees and boosted-trees learners of `auto`."""

    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        quantiles: QuantileTransform,
        rng: np.random.Generator,
        thread_count: int,
    ) -> None:
        self.classes, y = np.unique(y, return_inverse=True)
        rows = np.arange(len(y))
        if len(y) > MAX_ROWS:
            rows_per_class = max(MAX_ROWS // len(self.classes), 1)
            rows = np.concatenate(
                [
                    sample_rows(rows[y == class_index], rows_per_class, rng)
                    for class_index in range(len(self.classes))
                ]
            )
        X, y = X[rows], y[rows]
        learner_arguments = quantiles, TREE_FRACTION, draw_seed(rng), thread_count
        self._forest, self._booster = (
            fit_extra_trees(X, y, *learner_arguments),
            fit_boosted_trees(X, y, *learner_arguments),
        )

    def predict_probabilities(self, X: np.ndarray) -> np.ndarray:
        return (self._forest.predict_proba(X) + self._booster.predict_proba(X)) / 2

    def compute_feature_importance(self) -> np.ndarray:
        """Return impurity importances plus a floor, since undiscovered classes may differ in any feature."""
        importance = self._forest.feature_importances_
        return importance + 0.1 / len(importance)
