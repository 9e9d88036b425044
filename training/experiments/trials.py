"""Steps that trials share: splitting, hiding labels, tuning, fitting and testing."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from flowsift.datasets.rows import DeduplicatedRows
from flowsift.features.encoder import FeatureEncoder
from flowsift.schema import class_names
from flowsift.schema.class_indices import UNLABELLED_INDEX
from training.experiments.results import ModelMeasurements, TrialResult, measure_predictions
from training.methods.registry import make_estimator
from training.pipeline.grid_search import search_grid
from training.preprocessing.oversampling import oversample_minority_classes
from training.splitting.labels import compute_stratified_order, make_shuffled_folds
from training.splitting.rows import make_stratified_folds

BASELINE_SUFFIX = ", supervised base"
TUNING_FOLDS = 2


@dataclass(frozen=True)
class TrainTestSplit:
    """Feature matrices and class names for training and testing."""

    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    categorical: tuple[int, ...] = ()

    @classmethod
    def from_rows(cls, train: DeduplicatedRows, test: DeduplicatedRows) -> TrainTestSplit:
        encoder = FeatureEncoder.fit(train.features)
        X, X_test = encoder.transform(train.features), encoder.transform(test.features)
        return cls(X, train.labels, X_test, test.labels, encoder.categorical)

    def select_rows(self, train: np.ndarray, test: np.ndarray) -> TrainTestSplit:
        """Build a split from the training rows at indices `train` and `test`."""
        return TrainTestSplit(self.X[train], self.y[train], self.X[test], self.y[test], self.categorical)

    def oversample_training_rows(self, smote_rows: int, seed: int) -> TrainTestSplit:
        X, y = oversample_minority_classes(
            self.X, self.y, categorical=self.categorical, max_rows=smote_rows, seed=seed
        )
        return replace(self, X=X, y=y)

    def create_estimator(self, method: str, seed: int, **parameters: Any) -> Any:
        return make_estimator(method, categorical=self.categorical, random_state=seed, **parameters)


def make_leaky_split(
    rows: DeduplicatedRows, fold_count: int, fold: int, seed: int, smote_rows: int
) -> TrainTestSplit:
    """Apply SMOTE before splitting, which leaks test rows into the training rows."""
    oversampled = TrainTestSplit.from_rows(rows, rows).oversample_training_rows(smote_rows, seed)
    return oversampled.select_rows(*make_shuffled_folds(oversampled.y, fold_count, seed)[fold])


class TrialModel:
    """An estimator fitted on a split's training rows, with only the labels at `labelled_indices` visible.

    An active learner's oracle answers from the hidden labels, and its answers count in `label_count`.
    `read_cpu_time` times the fit; an estimator that computes on other threads needs `time.process_time`.
    """

    def __init__(
        self,
        estimator: Any,
        split: TrainTestSplit,
        labelled_indices: np.ndarray | None = None,
        read_cpu_time: Callable[[], float] = time.thread_time,
    ) -> None:
        self.estimator, self.split = estimator, split
        labelled = np.flatnonzero(split.y != class_names.UNLABELLED)
        truth = np.full(len(split.y), UNLABELLED_INDEX)
        self.class_names, truth[labelled] = np.unique(split.y[labelled].astype(str), return_inverse=True)
        visible_indices = labelled if labelled_indices is None else labelled_indices
        y = np.full(len(truth), UNLABELLED_INDEX)
        y[visible_indices] = truth[visible_indices]
        oracle = {"oracle": truth.take} if has_fit_parameter(estimator, "oracle") else {}
        start_time, start_cpu_time = time.perf_counter(), read_cpu_time()
        estimator.fit(split.X, y, **oracle)
        self.fit_seconds, self.fit_cpu_seconds = (
            time.perf_counter() - start_time,
            read_cpu_time() - start_cpu_time,
        )
        self.label_count = len(visible_indices) + getattr(estimator, "n_answers_", 0)

    def evaluate_split(self, on_training_rows: bool = False) -> ModelMeasurements:
        """Predict the most probable class of each row, and measure the predictions."""
        split = self.split
        X, truth = (split.X, split.y) if on_training_rows else (split.X_test, split.y_test)
        start_cpu_time = time.thread_time()
        probabilities = self._predict_probabilities(X)
        seconds = {
            "fit_seconds": self.fit_seconds,
            "fit_cpu_seconds": self.fit_cpu_seconds,
            "test_cpu_seconds": time.thread_time() - start_cpu_time,
        }
        estimator_classes = self.class_names[self.estimator.classes_]
        scores = probabilities[:, estimator_classes != class_names.BENIGN].sum(axis=1)
        return {
            "labels": self.label_count,
            **measure_predictions(truth, estimator_classes[probabilities.argmax(axis=1)], scores, **seconds),
        }

    def _predict_probabilities(self, X: np.ndarray) -> np.ndarray:
        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(X)
        # Map the binary decision margin monotonically to 0..1.
        positive_scores = 0.5 + np.arctan(self.estimator.decision_function(X)) / np.pi
        return np.column_stack([1 - positive_scores, positive_scores])


def compare_with_baseline(
    estimator: Any, split: TrainTestSplit, label_count: int, method: str, seed: int, **row: Any
) -> Iterator[TrialResult]:
    """Evaluate `estimator` on a stratified sample of `label_count` labels, and then its supervised base.

    The base gets the same labels, plus one random label for each answer of the oracle.
    """
    order = compute_stratified_order(split.y, seed)
    model = TrialModel(estimator, split, order[:label_count])
    baseline = TrialModel(estimator.supervised_base(), split, order[: model.label_count])
    yield TrialResult(method=method + BASELINE_SUFFIX, seed=seed, **row, **baseline.evaluate_split())
    yield TrialResult(method=method, seed=seed, **row, **model.evaluate_split())


def make_tuning_splits(rows: DeduplicatedRows, seed: int) -> list[TrainTestSplit]:
    """Make leak-free inner folds. Unlabelled rows are in every training fold."""
    return [
        TrainTestSplit.from_rows(*map(rows.take, sides))
        for sides in make_stratified_folds(rows, TUNING_FOLDS, seed)
    ]


def tune_estimator(
    estimator: Any, grid: Mapping[str, Sequence[Any]], splits: Sequence[TrainTestSplit]
) -> Any:
    """Return an unfitted clone with the parameters from `grid` that maximise accuracy on `splits`."""

    def compute_total_accuracy(parameters: dict[str, Any]) -> float:
        models = (TrialModel(clone(estimator).set_params(**parameters), split) for split in splits)
        return sum(model.evaluate_split()["metrics"]["accuracy"] for model in models)

    return clone(estimator).set_params(**search_grid(grid, compute_total_accuracy))
