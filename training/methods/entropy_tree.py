"""A decision tree that queries an oracle for the labels of the pool rows of highest entropy."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from scipy.stats import entropy
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit
from sklearn.tree import DecisionTreeClassifier

from flowsift.engine.ensemble import Ensemble
from flowsift.schema.class_indices import UNLABELLED_INDEX
from training.compiling import Tree, build_forest_member, build_voting_ensemble
from training.methods.base import FitError, SemiSupervisedClassifier, draw_seed
from training.methods.constraints import (
    POSITIVE_CONSTRAINT,
    allow_none,
    require_at_least,
)
from training.preprocessing.sampling import sample_rows

type Oracle = Callable[[np.ndarray], Any]
SMOOTHING_CANDIDATES = (3, 10, 25, 50, 100)
FOLD_COUNT = 5
# Cross-validation stops after the fold that reaches this many rows.
TARGET_VALIDATION_ROWS = 2_000


class EntropyTree(SemiSupervisedClassifier):
    """A decision tree that asks for the labels of the pool rows that it is least sure of.

    Each of `rounds` rounds samples `candidates` pool rows, queries the `questions` of highest entropy and
    refits. `smoothing` is as in `compute_smoothed_probabilities`; None selects it by cross-validation.

    After fitting, `asked_` holds the queried row indices and `n_answers_` the number that the oracle
    labelled. Without an oracle the tree is fitted on `y` alone, and `questions_` holds the first round's
    queries.
    """

    _constraints = frozendict(
        rounds=require_at_least(0),
        questions=require_at_least(1),
        candidates=require_at_least(1),
        min_leaf=require_at_least(1),
        smoothing=allow_none(POSITIVE_CONSTRAINT),
    )
    _pool_parameter = "rounds"

    def __init__(
        self,
        *,
        rounds: int = 10,
        questions: int = 20,
        candidates: int = 100,
        min_leaf: int = 1,
        smoothing: float | None = None,
        categorical: Sequence[int] = (),
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.rounds = rounds
        self.questions = questions
        self.candidates = candidates
        self.min_leaf = min_leaf
        self.smoothing = smoothing
        self.categorical = categorical
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, oracle: Oracle | None = None) -> Self:
        """`oracle` takes row indices of X and returns their labels, -1 where it has no answer."""
        X, class_indices = self._prepare_fit(X, y)
        rng = self._create_random_generator()
        seed = draw_seed(rng)
        labelled_rows = np.flatnonzero(class_indices != UNLABELLED_INDEX)
        labels = self.classes_[class_indices[labelled_rows]]
        pool = np.flatnonzero(class_indices == UNLABELLED_INDEX)
        self.asked_ = self.questions_ = pool[:0].copy()
        self.n_iter_ = self.n_answers_ = 0
        self.tree_ = DecisionTreeClassifier(
            criterion="entropy", min_samples_leaf=self.min_leaf, random_state=seed
        )
        self.smoothing_ = self.smoothing or select_smoothing(
            self.tree_, X[labelled_rows], class_indices[labelled_rows], rng
        )
        self._fit_tree(X[labelled_rows], labels)
        while oracle is not None and self.n_iter_ < self.rounds and len(pool):
            rows = self._select_queries(X, pool, rng)
            answers = np.asarray(oracle(rows))
            if answers.shape != rows.shape:
                raise FitError(
                    f"oracle returned shape {answers.shape}; expected {rows.shape}, one label for each row."
                )
            is_answered = answers != UNLABELLED_INDEX
            labelled_rows, labels = (
                np.r_[labelled_rows, rows[is_answered]],
                np.r_[labels, answers[is_answered]],
            )
            pool = pool[~np.isin(pool, rows)]
            self.asked_ = np.r_[self.asked_, rows]
            self.n_answers_ += int(is_answered.sum())
            self.n_iter_ += 1
            self._fit_tree(X[labelled_rows], labels)
        self.stopped_ = "rounds" if self.n_iter_ == self.rounds else "no oracle" if len(pool) else "no pool"
        if self.stopped_ == "no oracle":
            self.questions_ = self._select_queries(X, pool, rng)
        return self

    def _fit_tree(self, X: np.ndarray, labels: np.ndarray) -> None:
        # The oracle may return a class that is not in the initial labels.
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        self.tree_.fit(X, class_indices)
        self.shares_ = compute_smoothed_probabilities(self.tree_, self.smoothing_)

    def _select_queries(self, X: np.ndarray, pool: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Select rows by descending entropy, round-robin over leaves, since a leaf's rows all tie."""
        # Subsample, or every query would fall in the same region of irreducible class overlap.
        pool = rng.permutation(sample_rows(pool, max(self.candidates, self.questions), rng))
        leaves = self.tree_.apply(X[pool])
        leaf_order = np.argsort(leaves, kind="stable")
        leaves = leaves[leaf_order]
        rank_in_leaf = np.arange(len(pool)) - leaves.searchsorted(leaves)
        entropies = entropy(self.shares_, axis=1)[leaves]
        return pool[leaf_order[np.lexsort((-entropies, rank_in_leaf))[: self.questions]]]

    def _predict_probabilities(self, X: np.ndarray) -> np.ndarray:
        return self.shares_[self.tree_.apply(X)]

    def to_ensemble(self) -> Ensemble:
        tree = Tree.from_sklearn(self.tree_.tree_)._replace(values=self.shares_)
        return build_voting_ensemble([build_forest_member([tree])], self.n_features_in_, len(self.classes_))


def compute_smoothed_probabilities(tree: DecisionTreeClassifier, smoothing: float) -> np.ndarray:
    """Return each node's class probabilities under hierarchical shrinkage.

    The difference between a child and its parent of n rows is scaled by n / (n + smoothing), so a pure leaf
    split from a small mixed node keeps a high entropy.
    """
    nodes = tree.tree_
    raw_probabilities = nodes.value[:, 0]
    probabilities = raw_probabilities.copy()
    shrinkage = nodes.n_node_samples / (nodes.n_node_samples + smoothing)
    for parent in np.flatnonzero(nodes.children_left >= 0):
        for child in (nodes.children_left[parent], nodes.children_right[parent]):
            probabilities[child] = probabilities[parent] + shrinkage[parent] * (
                raw_probabilities[child] - raw_probabilities[parent]
            )
    return probabilities.clip(0, 1)


def select_smoothing(
    tree: DecisionTreeClassifier, X: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> float:
    """Return the smoothing with the lowest cross-validation loss."""
    folds = PredefinedSplit(rng.permutation(len(y)) % FOLD_COUNT)
    losses, validated_count = np.zeros(len(SMOOTHING_CANDIDATES)), 0
    for train, test in folds.split():
        fold_tree = clone(tree).fit(X[train], y[train])
        leaves, one_hot = fold_tree.apply(X[test]), y[test, None] == fold_tree.classes_
        for index, smoothing in enumerate(SMOOTHING_CANDIDATES):
            probabilities = compute_smoothed_probabilities(fold_tree, smoothing)[leaves]
            # The error count alone is too coarse to rank the candidates, so the Brier loss is added.
            error_count = (fold_tree.classes_[probabilities.argmax(axis=1)] != y[test]).sum()
            losses[index] += error_count + ((probabilities - one_hot) ** 2).sum() / 4
        validated_count += len(test)
        if validated_count >= TARGET_VALIDATION_ROWS:
            break
    return SMOOTHING_CANDIDATES[losses.argmin()]
