"""The novelty member, an anomaly detector for flows. Importing this module does not import Numba."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from flowsift.engine.feature_matrix import to_feature_matrix
from flowsift.engine.members import MAX_ARRAY_VALUE, ValidatedArrays, require_range, require_valid
lazy from flowsift.engine.kernels.compilation import MATRIX_EXAMPLE, specialise_kernel
lazy from flowsift.engine.kernels.novelty import build_cluster_plan, find_nearest_clusters

_NO_COSTS, _NO_TERMS = np.empty(0), np.empty((0, 0), np.float32)


@dataclass(frozen=True, eq=False)
class Novelty(ValidatedArrays):
    """Clusters of benign flows. A flow's cost is its minimum cost over the clusters.

    In a cluster, the cost is `base` plus a term for each feature. A number x becomes
    z = sign(x) * log1p(|x| / unit), clipped to `low` and `high`, and adds `weight * (z - centre) ** 2`,
    up to `cap`; a missing one adds nothing. A category adds its code's row of `code_cost`, or the last row if
    the code has none. The score is interpolated between the points (`cost_knots`, `score_knots`).
    """

    number_feature: np.ndarray
    unit: np.ndarray
    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    weight: np.ndarray
    cap: np.ndarray
    category_feature: np.ndarray
    code_cost: np.ndarray
    base: np.ndarray
    cost_knots: np.ndarray
    score_knots: np.ndarray

    ARRAYS: ClassVar = frozendict(
        {
            "number_feature": ("int32", "numbers"),
            "unit": ("float64", "numbers"),
            "low": ("float32", "numbers"),
            "high": ("float32", "numbers"),
            "centre": ("float32", "numbers", "clusters"),
            "weight": ("float32", "numbers", "clusters"),
            "cap": ("float32", "numbers"),
            "category_feature": ("int32", "categories"),
            "code_cost": ("float32", "categories", "codes", "clusters"),
            "base": ("float32", "clusters"),
            "cost_knots": ("float64", "knots"),
            "score_knots": ("float64", "knots"),
        }
    )

    def __post_init__(self) -> None:
        self.check_arrays()
        self.check_values("low", "high", "centre", "weight", "cap", "code_cost", "base", "cost_knots")
        require_valid(
            len(self.base) and self.code_cost.shape[1],
            f"novelty.code_cost has shape {self.code_cost.shape}; expected at least one code and one cluster",
        )
        features = np.sort(np.append(self.number_feature, self.category_feature))
        require_valid(
            np.array_equal(features, np.arange(len(features))),
            f"novelty.number_feature and category_feature must list each index below {len(features)} once",
        )
        require_range("novelty.unit", self.unit, 1 / MAX_ARRAY_VALUE, MAX_ARRAY_VALUE)
        require_range("novelty.weight", self.weight, 0, np.inf)
        require_range("novelty.cap", self.cap, 0, np.inf)
        require_valid((self.low <= self.high).all(), "novelty.low must not exceed novelty.high")
        require_valid(
            len(self.cost_knots) and (np.diff(self.cost_knots) > 0).all(),
            "novelty.cost_knots must be non-empty and strictly increasing",
        )
        require_valid((np.diff(self.score_knots) >= 0).all(), "novelty.score_knots must be non-decreasing")
        require_range("novelty.score_knots", self.score_knots, 0, np.nextafter(1, 2))

    @property
    def n_features(self) -> int:
        return len(self.number_feature) + len(self.category_feature)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in self.ARRAYS}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Novelty:
        mismatched_names = sorted(set(arrays) ^ set(cls.ARRAYS))
        require_valid(not mismatched_names, f"novelty arrays {mismatched_names} are missing or unexpected")
        return cls(**arrays)

    def compute_cost(self, X: np.ndarray) -> np.ndarray:
        costs = np.empty(len(X))
        self._search_clusters(X, np.zeros(len(X)), costs)
        return costs

    def score(self, X: np.ndarray, min_scores: np.ndarray | None = None) -> np.ndarray:
        """Return scores from 0 to 1. Under 0.1% of benign flows from the training distribution reach 0.5.

        With `min_scores`, return the higher of each row's two scores, which is faster to compute.
        """
        scores = np.zeros(len(X))
        if min_scores is not None:
            scores[:] = min_scores
        self._search_clusters(X, scores)
        return scores

    def contributions(self, X: np.ndarray) -> np.ndarray:
        """Divide each row's score among its features, in proportion to their cost in the nearest cluster."""
        scores, terms = np.zeros(len(X)), np.zeros((len(X), self.n_features), np.float32)
        self._search_clusters(X, scores, np.empty(len(X)), terms)
        totals = terms.sum(axis=1, keepdims=True, dtype=np.float64)
        return terms * scores[:, None] / np.where(totals > 0, totals, 1)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached kernel, which cannot be pickled."""
        return self.to_arrays()

    def _search_clusters(
        self, X: np.ndarray, scores: np.ndarray, costs: np.ndarray = _NO_COSTS, terms: np.ndarray = _NO_TERMS
    ) -> None:
        kernel, plan, n_features = self._search_state
        kernel(to_feature_matrix(X, n_features), plan, scores, costs, terms)

    @cached_property
    def _search_state(self) -> tuple[Callable[..., None], Any, int]:
        plan = build_cluster_plan(self)
        kernel = specialise_kernel(
            find_nearest_clusters, MATRIX_EXAMPLE, plan, _NO_COSTS, _NO_COSTS, _NO_TERMS
        )
        return kernel, plan, self.n_features
