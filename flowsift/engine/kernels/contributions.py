"""Per-feature contributions to a member's probability of a class.

For trees, each split on a row's path contributes the change in the mean leaf value (Saabas's method). For an
additive member, each term is its feature's contribution.
"""

from functools import cached_property

import numpy as np
from numpy import uintp

from flowsift.engine.kernels.additive import AdditiveTerms, add_term_contributions
from flowsift.engine.kernels.prefetch import prefetch_element
from flowsift.engine.members import LEAF, AdditiveMember, Member, TreeMember
from flowsift.runtime.jit import as_readonly_array, jit_kernel


class Explainer:
    def __init__(self, member: Member) -> None:
        self.member = member
        self._means: dict[int, np.ndarray] = {}

    def add_contributions(
        self,
        X: np.ndarray,
        scores: np.ndarray,
        target_classes: np.ndarray,
        weight: float,
        contributions: np.ndarray,
    ) -> None:
        """Add the `contributions` to class `target_classes[row]`. `scores` has shape (outputs, rows)."""
        member = self.member
        is_target = member.classes[:, None] == target_classes
        if member.link == "softmax":
            output_weights = weight * _compute_softmax_slopes(
                scores, self._baseline_scores[:, None], is_target
            )
        if isinstance(member, AdditiveMember):
            add_term_contributions(X, self._terms, output_weights, contributions)
            return
        if member.link == "mean":
            output_weights = weight / len(member.root) * is_target
        width = member.values.shape[1]
        in_use = output_weights.any(axis=1).tolist()
        for column in range(width):
            if any(in_use[column : column + len(in_use) - width + 1]):
                means = self._get_node_means(member, column)
                _add_path_contributions(X, *self._arrays, means, output_weights[column:], contributions)

    @cached_property
    def _terms(self) -> AdditiveTerms:
        assert isinstance(self.member, AdditiveMember)
        return AdditiveTerms.from_member(self.member)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        names = "root", "output", "feature", "threshold", "missing_left", "child"
        return tuple(as_readonly_array(getattr(self.member, name)) for name in names)

    @cached_property
    def _baseline_scores(self) -> np.ndarray:
        """The scores with no feature's contribution."""
        member = self.member
        scores = member.base.astype(np.float64)
        if isinstance(member, TreeMember):
            for column in range(member.values.shape[1]):
                np.add.at(scores, member.output + column, self._get_node_means(member, column)[member.root])
        return scores

    def _get_node_means(self, member: TreeMember, column: int) -> np.ndarray:
        if column not in self._means:
            means = np.empty(len(member.feature), np.float32)
            arrays = member.feature, member.child, member.cover, member.values[:, column]
            _compute_node_means(*map(as_readonly_array, arrays), means)
            self._means[column] = means
        return self._means[column]


def _compute_softmax_slopes(scores: np.ndarray, baseline: np.ndarray, is_target: np.ndarray) -> np.ndarray:
    """Return slopes such that sum(slopes * (scores - baseline)) is the change in the target probability.

    1 / p is the sum over classes of exp(class score - target score); each term is linearised by its secant.
    """
    probabilities, baseline_probabilities = _compute_softmax(scores), _compute_softmax(baseline)
    score_deltas = scores - baseline
    relative_deltas = score_deltas - (score_deltas * is_target).sum(axis=0)
    # The secant is symmetric; computing it from the larger endpoint avoids overflow.
    larger_endpoint = np.maximum(
        (baseline_probabilities * is_target).sum(axis=0) * probabilities,
        (probabilities * is_target).sum(axis=0) * baseline_probabilities,
    )
    interval_length = np.maximum(np.abs(relative_deltas), 1e-12)
    secants = larger_endpoint * -np.expm1(-interval_length) / interval_length
    return np.ascontiguousarray(is_target * secants.sum(axis=0) - secants)


def _compute_softmax(scores: np.ndarray) -> np.ndarray:
    exponentials = np.exp(scores - scores.max(axis=0))
    return exponentials / exponentials.sum(axis=0)


@jit_kernel
def _compute_node_means(
    feature: np.ndarray, child: np.ndarray, cover: np.ndarray, values: np.ndarray, means: np.ndarray
) -> None:
    for node in range(len(means) - 1, -1, -1):
        left = child[node]
        if feature[node] == LEAF:
            means[node] = values[left]
        else:
            total_cover = cover[left] + cover[left + 1]
            left_fraction = cover[left] / total_cover if total_cover else 0.5
            means[node] = left_fraction * means[left] + (1 - left_fraction) * means[left + 1]


@jit_kernel
def _add_path_contributions(
    X: np.ndarray,
    root: np.ndarray,
    output: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    missing_left: np.ndarray,
    child: np.ndarray,
    means: np.ndarray,
    output_weights: np.ndarray,
    contributions: np.ndarray,
) -> None:
    rows, nodes = np.empty(len(X), np.uint32), np.empty(len(X), np.uint32)
    for tree in range(len(root)):
        if feature[root[tree]] == LEAF:
            continue
        weights, count = output_weights[output[tree]], 0
        for row in range(len(X)):
            rows[uintp(count)], nodes[uintp(count)] = row, root[tree]
            count += weights[row] != 0
        # Advance all rows one level per pass, so that their cache misses overlap.
        while count:
            for index in range(count):
                row, node = rows[index], nodes[index]
                column = uintp(feature[node])
                x = X[row, column]
                next_node = uintp(
                    child[node] + ((x > threshold[node]) | ((x != x) & (not missing_left[node])))
                )
                contributions[row, column] += weights[row] * (means[next_node] - means[node])
                nodes[index] = next_node
                prefetch_element(feature, next_node)
                prefetch_element(threshold, next_node)
                prefetch_element(child, next_node)
            active_count, count = count, 0
            for index in range(active_count):
                node = nodes[index]
                rows[uintp(count)], nodes[uintp(count)] = rows[index], node
                count += feature[node] != LEAF
