"""The base class of all methods: input validation, label encoding and parameter validation."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from flowsift.errors import FlowsiftError
from flowsift.features.encoder import CATEGORY_CODES
from flowsift.schema.class_indices import UNLABELLED_INDEX
from training.methods.constraints import (
    N_JOBS_CONSTRAINT,
    RANDOM_STATE_CONSTRAINT,
    ParameterConstraint,
    allow_none,
)


class FitError(FlowsiftError, ValueError):
    """Invalid hyperparameters or training data. A ValueError, as scikit-learn expects."""


_COMMON_CONSTRAINTS = frozendict(
    n_jobs=allow_none(N_JOBS_CONSTRAINT), random_state=allow_none(RANDOM_STATE_CONSTRAINT)
)


class SemiSupervisedClassifier(ClassifierMixin, BaseEstimator):
    """A classifier over a float32 matrix in which NaN is missing and `categorical` columns hold codes.

    `n_jobs` follows scikit-learn: None is one thread and -1 every core. It never changes the model.
    """

    categorical: Sequence[int]
    random_state: Any
    n_jobs: int | None

    _constraints: ClassVar[Mapping[str, ParameterConstraint]] = frozendict()
    # The hyperparameter that, when 0, excludes unlabelled rows from fitting.
    _pool_parameter: ClassVar[str | None] = None

    def check_parameters(self) -> None:
        for name, constraint in {**_COMMON_CONSTRAINTS, **self._constraints}.items():
            if not constraint.is_satisfied_by(value := getattr(self, name, None)):
                raise FitError(f"{name} must be {constraint.description}, not {value!r}.")

    def supervised_base(self) -> SemiSupervisedClassifier | None:
        """Return an unfitted clone that ignores unlabelled rows, or None for a supervised method."""
        return clone(self).set_params(**{self._pool_parameter: 0}) if self._pool_parameter else None

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._predict_probabilities(
            validate_data(self, X, reset=False, dtype=np.float32, order="C", ensure_all_finite="allow-nan")
        )

    def predict(self, X: Any) -> np.ndarray:
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _predict_probabilities(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _prepare_fit(self, X: Any, y: Any, min_classes: int = 2) -> tuple[np.ndarray, np.ndarray]:
        """Set `classes_`; return the matrix and each row's index into `classes_`, -1 if unlabelled."""
        self.check_parameters()
        X, y = validate_data(self, X, y, dtype=np.float32, order="C", ensure_all_finite="allow-nan")
        if not all(isinstance(j, Integral) and 0 <= int(j) < X.shape[1] for j in self.categorical):
            raise FitError(
                f"categorical must list column indices from 0 to {X.shape[1] - 1}, not {self.categorical!r}."
            )
        category_codes = X[:, list(self.categorical)]
        is_invalid = category_codes != np.clip(np.floor(category_codes), 0, CATEGORY_CODES - 1)
        if is_invalid.any():
            raise FitError(
                f"The categorical columns of X must hold integer codes from 0 to {CATEGORY_CODES - 1}, "
                f"not {category_codes[is_invalid][0]}."
            )
        is_labelled = y != UNLABELLED_INDEX
        if is_labelled.any():
            check_classification_targets(y[is_labelled])
        class_indices = np.full(len(y), UNLABELLED_INDEX)
        self.classes_, class_indices[is_labelled] = np.unique(y[is_labelled], return_inverse=True)
        if len(self.classes_) < min_classes:
            found = "one class only" if is_labelled.any() else "no labels"
            raise FitError(f"y has {found}; expected labelled rows of at least {min_classes} classes.")
        return X, class_indices

    def _create_random_generator(self) -> np.random.Generator:
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))

    def _get_thread_count(self) -> int:
        return int(effective_n_jobs(self.n_jobs or 1))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31 - 1))


def compute_vote_fractions(votes: Sequence[np.ndarray], n_classes: int) -> np.ndarray:
    """Return the fraction of votes per row and class. `votes` holds each classifier's class indices."""
    return np.mean([np.eye(n_classes)[vote] for vote in votes], axis=0)
