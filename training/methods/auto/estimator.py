"""The `auto` estimator."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from flowsift.engine.ensemble import Ensemble
from flowsift.engine.members import LEAF, TreeMember
from flowsift.engine.novelty import Novelty
from flowsift.schema.class_indices import BENIGN_INDEX, UNLABELLED_INDEX
from training.compiling import build_voting_ensemble, compile_member
from training.methods.auto.baseline import (
    MIN_BASELINE_ROWS,
    MIN_BENIGN_LABELS,
    compute_alert_rate,
    count_distinct_rows,
    remove_outliers,
    select_baseline_rows,
)
from training.methods.auto.novelty import compute_interaction, fit_novelty
from training.methods.base import FitError, SemiSupervisedClassifier, draw_seed
from training.methods.base_learners import BASE_LEARNERS
from training.methods.constraints import ParameterConstraint, require_one_of
from training.preprocessing.sampling import sample_rows
from training.preprocessing.transforms import QuantileTransform
from training.splitting.labels import compute_stratified_order
from training.splitting.matrix import make_fold_masks

# Weights in the order of BASE_LEARNERS. The first blend is the default. Each has at least two learners:
# cross-validation cannot measure recall on unlabelled attack classes, and blends detect more of those.
CANDIDATE_BLENDS = np.array([[2, 1, 2], [1, 0, 1], [3, 0, 1], [1, 0, 3], [0, 1, 1], [0, 1, 3]])
MIN_STANDARD_ERRORS = 2.0  # by which a blend must improve on the default
CV_TREE_FRACTION = 0.4
TARGET_VALIDATION_ROWS = 2_500
# Per fold. Beyond these sizes, the candidate blends differ too little to justify the time.
MAX_CV_TRAINING_ROWS = 10_000
MAX_CV_TEST_ROWS = 15_000
NOVELTY_REQUIREMENT = (
    f"needs {MIN_BASELINE_ROWS} distinct rows labelled benign, or {MIN_BENIGN_LABELS} and enough similar "
    "unlabelled rows"
)


class _OutOfFoldPredictions(NamedTuple):
    y: np.ndarray
    probabilities: np.ndarray  # (learners, rows, classes)


class Auto(SemiSupervisedClassifier):
    """A soft vote of extra trees, a random forest and boosted trees, weighted by cross-validation.

    If `novelty` is true and there are enough benign rows (label 0), the compiled model includes a novelty
    detector. It does not affect `predict_proba`. If every label is 0, the model has that detector alone.

    Unlabelled rows that appear benign join the detector's baseline, and all of them contribute to the feature
    quantiles from which the extra trees draw thresholds. `use_pool=False` ignores them. `contamination` is
    the fraction of the baseline that may be attacks; that many outliers are removed from it.

    After fitting, `weights_` maps each learner to its voting weight, `novelty_` is the novelty member or
    None, `alert_rate_` is the fraction of benign rows that it may flag, and `description_` summarises them.
    """

    _constraints = frozendict(
        novelty=require_one_of(True, False),
        use_pool=require_one_of(True, False),
        contamination=ParameterConstraint(
            "a number from 0 to 0.2", lambda value: isinstance(value, Real) and 0 <= float(value) <= 0.2
        ),
    )

    def __init__(
        self,
        *,
        novelty: bool = True,
        use_pool: bool = True,
        contamination: float = 0.0,
        categorical: Sequence[int] = (),
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.novelty = novelty
        self.use_pool = use_pool
        self.contamination = contamination
        self.categorical = categorical
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._prepare_fit(X, y, min_classes=1)
        rng, is_labelled = self._create_random_generator(), y != UNLABELLED_INDEX
        if not self.use_pool:
            X, y, is_labelled = X[is_labelled], y[is_labelled], is_labelled[is_labelled]
        self.weights_, self.learners_ = dict[str, float](), list[Any]()
        classifier_description = "A baseline of benign traffic, fitted without attack labels."
        if len(self.classes_) > 1:
            quantiles = QuantileTransform(X, rng)
            classifier_description = self._fit_learners(X[is_labelled], y[is_labelled], quantiles, rng)
        novelty_description = self._fit_novelty(X, y, rng)
        if not self.learners_ and self.novelty_ is None:
            raise FitError(
                "y has one class only; expected two, or the benign class with novelty, which "
                f"{NOVELTY_REQUIREMENT}."
            )
        self.description_ = f"{classifier_description} {novelty_description}"
        return self

    def to_ensemble(self) -> Ensemble:
        check_is_fitted(self)
        shape = self.n_features_in_, len(self.classes_)
        if self.learners_:
            members = [compile_member(learner) for learner in self.learners_]
            ensemble = build_voting_ensemble(members, *shape, list(self.weights_.values()))
        else:
            ensemble = build_voting_ensemble([_build_single_class_member()], *shape)
        if self.novelty_ is None:
            return ensemble
        interaction = compute_interaction(self.alert_rate_)
        return replace(ensemble, novelty=self.novelty_, novelty_interaction=interaction)

    def supervised_base(self) -> Auto:
        return clone(self).set_params(use_pool=False)

    def _predict_probabilities(self, X: np.ndarray) -> np.ndarray:
        if not self.learners_:
            return np.ones((len(X), 1))
        probabilities = [learner.predict_proba(X) for learner in self.learners_]
        blended = np.average(probabilities, axis=0, weights=list(self.weights_.values()))
        return blended / blended.sum(axis=1, keepdims=True)

    def _fit_learners(
        self, X: np.ndarray, y: np.ndarray, quantiles: QuantileTransform, rng: np.random.Generator
    ) -> str:
        """Set `weights_` and `learners_` from labelled rows, and return their description."""
        seed = draw_seed(rng)
        out_of_fold = self._cross_validate(X, y, quantiles, rng)
        blend = _select_blend(out_of_fold)
        self.weights_ = {
            name: float(weight) for name, weight in zip(BASE_LEARNERS, blend, strict=True) if weight
        }
        self.learners_ = [
            BASE_LEARNERS[name](X, y, quantiles, 1.0, seed, self._get_thread_count())
            for name in self.weights_
        ]
        weight_list = ", ".join(f"{name} ({weight:.0%})" for name, weight in self.weights_.items())
        weight_source = f"Cross-validation on {len(out_of_fold.y):,} of them chose the weights."
        if len(out_of_fold.y) < 2:
            weight_source = "They are too few to cross-validate, so the weights are the usual ones."
        return f"A weighted vote of {weight_list}, fitted on all {len(y):,} labelled rows. {weight_source}"

    def _fit_novelty(self, X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> str:
        """Set `novelty_` and `alert_rate_`, and return their description."""
        self.novelty_: Novelty | None = None
        self.alert_rate_ = 0.0
        if not self.novelty:
            return "The novelty signal is turned off."
        is_benign_class, is_unlabelled = self.classes_ == BENIGN_INDEX, y == UNLABELLED_INDEX
        is_benign = is_benign_class[y] & ~is_unlabelled

        def predict_benign(rows: np.ndarray) -> np.ndarray:
            return self._predict_probabilities(rows) @ is_benign_class > 0.5

        baseline = X[select_baseline_rows(X, is_benign, is_unlabelled, predict_benign, self.categorical, rng)]
        if count_distinct_rows(baseline) < MIN_BASELINE_ROWS:
            return (
                f"There is no novelty signal, which {NOVELTY_REQUIREMENT}, "
                "so it may miss attacks unlike those labelled."
            )
        label_count = int(is_benign.sum())
        pool_count = len(baseline) - label_count
        if self.contamination:
            baseline = remove_outliers(baseline, self.contamination, self.categorical, rng)
        self.alert_rate_ = compute_alert_rate(label_count, bool(self.learners_), self.contamination)
        self.novelty_ = fit_novelty(baseline, self.categorical, self.alert_rate_, rng)
        pool = f" and {pool_count:,} unlabelled rows that appear benign" if pool_count else ""
        return (
            f"A flow unlike all {label_count:,} rows labelled benign{pool} alerts as unknown. So can a "
            "benign service that is new to the network: label some of its flows and train again."
        )

    def _cross_validate(
        self, X: np.ndarray, y: np.ndarray, quantiles: QuantileTransform, rng: np.random.Generator
    ) -> _OutOfFoldPredictions:
        """Predict successive folds with smaller learners, up to TARGET_VALIDATION_ROWS rows."""
        y_true, probabilities = np.empty(0, int), np.empty((len(BASE_LEARNERS), 0, len(self.classes_)))
        for is_test in make_fold_masks(X, y, rng):
            training_rows = np.flatnonzero(~is_test)
            if len(training_rows) > MAX_CV_TRAINING_ROWS:
                order = compute_stratified_order(y[training_rows], draw_seed(rng))
                training_rows = training_rows[order[:MAX_CV_TRAINING_ROWS]]
            test_rows = sample_rows(np.flatnonzero(is_test), MAX_CV_TEST_ROWS, rng)
            arguments = (
                X[training_rows],
                y[training_rows],
                quantiles,
                CV_TREE_FRACTION,
                draw_seed(rng),
                self._get_thread_count(),
            )
            fold_probabilities = [
                fit_learner(*arguments).predict_proba(X[test_rows]) for fit_learner in BASE_LEARNERS.values()
            ]
            y_true, probabilities = (
                np.append(y_true, y[test_rows]),
                np.append(probabilities, fold_probabilities, axis=1),
            )
            if len(y_true) >= TARGET_VALIDATION_ROWS:
                break
        return _OutOfFoldPredictions(y_true, probabilities)


def _build_single_class_member() -> TreeMember:
    """Return one leaf that gives class 0 the probability 1, since an ensemble needs a member."""
    arrays = {name: np.zeros([1] * len(axes), dtype) for name, (dtype, *axes) in TreeMember.ARRAYS.items()}
    arrays["feature"][:], arrays["values"][:], arrays["cover"][:] = LEAF, 1, 1
    return TreeMember(link="mean", **arrays)


def _select_blend(out_of_fold: _OutOfFoldPredictions) -> np.ndarray:
    """Return the blend whose Brier score gain over the default has the highest lower confidence bound."""
    blends = CANDIDATE_BLENDS / CANDIDATE_BLENDS.sum(axis=1, keepdims=True)
    if len(out_of_fold.y) < 2:
        return blends[0]
    y_true = np.eye(out_of_fold.probabilities.shape[2])[out_of_fold.y]
    losses = np.array(
        [((np.tensordot(b, out_of_fold.probabilities, 1) - y_true) ** 2).sum(axis=1) for b in blends]
    )
    gains = losses[0] - losses
    gain_lower_bounds = gains.mean(axis=1) - MIN_STANDARD_ERRORS * gains.std(axis=1, ddof=1) / np.sqrt(
        len(y_true)
    )
    return blends[gain_lower_bounds.argmax()]
