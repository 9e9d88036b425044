"""`Engine` scores feature matrices with an ensemble."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowsift.engine.ensemble import Ensemble
from flowsift.engine.feature_matrix import to_feature_matrix
from flowsift.engine.kernels.additive import AdditiveTerms, add_terms
from flowsift.engine.kernels.block_buffers import BlockBuffers
from flowsift.engine.kernels.compilation import MATRIX_EXAMPLE, specialise_kernel
from flowsift.engine.kernels.contributions import Explainer
from flowsift.engine.kernels.execution_plan import build_execution_plan
from flowsift.engine.kernels.trees import add_tree_scores_by_block, add_tree_scores_by_row
from flowsift.engine.kernels.voting import VotingSpec, count_votes
from flowsift.engine.members import LEAF, AdditiveMember, TreeMember, ValidatedArrays
from flowsift.engine.novelty import Novelty
from flowsift.runtime.cpu_limits import get_cpu_limit
from flowsift.runtime.jit import as_readonly_array

# Smaller batches use scalar traversal, because SIMD traversal costs nearly the same for 1 row as for 256.
MIN_SIMD_ROWS = 32
# Rows per kernel call. It bounds scratch memory and is the minimum amount of work per thread.
CHUNK_ROWS = 2048


class Engine:
    """A thread-safe predictor. A row's result is independent of its batch and of the thread count."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        self._voting_spec = VotingSpec.from_ensemble(ensemble)
        self._outputs = [slice(*bounds) for bounds in pairwise(self._voting_spec.bounds.tolist())]
        member_outputs = list(zip(ensemble.members, self._outputs, strict=True))
        trees = [
            (member, outputs.start) for member, outputs in member_outputs if isinstance(member, TreeMember)
        ]
        self._plan = build_execution_plan(trees, ensemble.n_features) if trees else None
        self._terms = [
            (AdditiveTerms.from_member(member), outputs)
            for member, outputs in member_outputs
            if isinstance(member, AdditiveMember)
        ]
        self._base = np.concatenate([member.base for member in ensemble.members], dtype=np.float64)[:, None]
        self._explainers = [Explainer(member) for member in ensemble.members]

    def predict_proba(self, X: ArrayLike, threads: int | None = None) -> np.ndarray:
        """Return (rows, classes) probabilities, or vote fractions under hard voting.

        `threads` defaults to the CPU limit.
        """
        return _map_chunks(
            self._compute_probabilities, threads, to_feature_matrix(X, self.ensemble.n_features)
        )

    def novelty(
        self, X: ArrayLike, threads: int | None = None, min_scores: np.ndarray | None = None
    ) -> np.ndarray | None:
        """Return each row's novelty score, from 0 to 1, or None if there is no novelty member.

        With `min_scores`, return the higher of each row's two scores, which is faster to compute.
        """
        if (member := self.ensemble.novelty) is None:
            return None
        matrix = to_feature_matrix(X, self.ensemble.n_features)
        if min_scores is None:
            return _map_chunks(member.score, threads, matrix)
        return _map_chunks(member.score, threads, matrix, min_scores)

    def contributions(self, X: ArrayLike, classes: ArrayLike, threads: int | None = None) -> np.ndarray:
        """Return (rows, features) contributions to the probability of each row's entry in `classes`.

        Under soft voting, a row sums to that probability minus a per-class constant. The class index
        `n_classes` selects contributions to the novelty score.
        """
        matrix = as_readonly_array(to_feature_matrix(X, self.ensemble.n_features))
        return _map_chunks(
            self._compute_contributions, threads, matrix, np.broadcast_to(classes, len(matrix))
        )

    def warm_up(self) -> None:
        """Compile, or load from the cache, every kernel that this model uses."""
        X = np.zeros((MIN_SIMD_ROWS, self.ensemble.n_features), np.float32)
        self.predict_proba(X)
        self.predict_proba(X[:1])
        self.novelty(X)
        self.contributions(X[:2], [0, self.ensemble.n_classes])

    def _compute_probabilities(self, X: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(X), self.ensemble.n_classes))
        self._count_votes(self._compute_scores(X), self._voting_spec, probabilities)
        return probabilities

    def _compute_contributions(self, X: np.ndarray, target_classes: np.ndarray) -> np.ndarray:
        ensemble, scores, contributions = self.ensemble, self._compute_scores(X), np.zeros(X.shape)
        for explainer, outputs, weight in zip(self._explainers, self._outputs, ensemble.weights, strict=True):
            weight_fraction = weight / sum(ensemble.weights)
            explainer.add_contributions(X, scores[outputs], target_classes, weight_fraction, contributions)
        if ensemble.novelty is not None and (is_novel := target_classes == ensemble.n_classes).any():
            contributions[is_novel] = ensemble.novelty.contributions(X[is_novel])
        return contributions

    def _compute_scores(self, X: np.ndarray) -> np.ndarray:
        scores = self._base.repeat(len(X), 1)
        if (plan := self._plan) and len(X) < MIN_SIMD_ROWS:
            self._add_tree_scores_by_row(X, plan.scalar, scores)
        elif plan:
            self._add_tree_scores_by_block(X, *plan, BlockBuffers.allocate(plan.simd), scores)
        for terms, outputs in self._terms:
            add_terms(as_readonly_array(X), terms, scores[outputs])
        return scores

    @cached_property
    def _add_tree_scores_by_row(self) -> Callable[..., None]:
        assert self._plan
        return specialise_kernel(add_tree_scores_by_row, MATRIX_EXAMPLE, self._plan.scalar, np.empty((0, 0)))

    @cached_property
    def _add_tree_scores_by_block(self) -> Callable[..., None]:
        assert self._plan
        buffers = BlockBuffers.allocate(self._plan.simd)
        return specialise_kernel(
            add_tree_scores_by_block, MATRIX_EXAMPLE, *self._plan, buffers, np.empty((0, 0))
        )

    @cached_property
    def _count_votes(self) -> Callable[..., None]:
        return specialise_kernel(count_votes, np.empty((0, 0)), self._voting_spec, np.empty((0, 0)))

    def __reduce__(self) -> tuple[type, tuple[Ensemble]]:
        return Engine, (self.ensemble,)


def compile_kernels() -> None:
    """Compile and cache the kernels of every member type without a model, as an image build does."""

    def build_minimal_member(member_type: type[ValidatedArrays], **overrides: Any) -> Any:
        arrays = {
            name: np.zeros([1] * len(axes), dtype) for name, (dtype, *axes) in member_type.ARRAYS.items()
        }
        return member_type(**arrays | overrides)

    leaf = build_minimal_member(
        TreeMember, link="mean", feature=np.array([LEAF], np.int32), values=np.ones((1, 1), np.float32)
    )
    table = build_minimal_member(
        AdditiveMember, edges=np.array([np.inf, np.nan], np.float32), steps=np.zeros((2, 1))
    )
    novelty = build_minimal_member(Novelty, category_feature=np.array([1], np.int32), unit=np.ones(1))
    Engine(Ensemble((leaf, table), (1.0, 1.0), n_features=2, n_classes=1, novelty=novelty)).warm_up()


def _map_chunks(function: Callable[..., np.ndarray], threads: int | None, *arrays: np.ndarray) -> np.ndarray:
    """Apply `function` to corresponding chunks of the rows of `arrays`, and concatenate the results."""
    if (row_count := len(arrays[0])) <= CHUNK_ROWS:
        return function(*arrays)
    chunks = [np.split(array, range(CHUNK_ROWS, row_count, CHUNK_ROWS)) for array in arrays]
    if (threads := threads or get_cpu_limit()) == 1:
        return np.concatenate(list(map(function, *chunks, strict=True)))
    # A per-call executor is cheap relative to the batch, and leaves no threads that a fork would break.
    with ThreadPoolExecutor(threads) as executor:
        return np.concatenate(list(executor.map(function, *chunks)))
