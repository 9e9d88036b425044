"""Conversion of decision stumps to an `AdditiveMember`, for a custom estimator's `to_ensemble()`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flowsift.engine.members import AdditiveMember
from flowsift.features.encoder import CATEGORY_CODES
from training.compiling.additive import StepTable, build_step_table_member, terminate_edges
from training.compiling.trees import round_thresholds_down


class Stump(NamedTuple):
    """Adds the per-class scores `left` or `right`, depending on one feature."""

    feature: int
    left: np.ndarray
    right: np.ndarray
    threshold: float = np.inf  # x <= threshold goes left
    missing_left: bool = False
    categories: np.ndarray | None = None  # the codes that go left; overrides `threshold`


def build_stumps_member(
    stumps: Iterable[Stump], base: ArrayLike, classes: ArrayLike | None = None
) -> AdditiveMember:
    """Build the member softmax(base + the stumps' scores), with one step table per feature."""
    by_feature = defaultdict(list)
    for stump in stumps:
        by_feature[stump.feature].append(stump)
    tables = {feature: _sum_stumps(by_feature[feature]) for feature in sorted(by_feature)}
    return build_step_table_member(tables, base, classes)


def _sum_stumps(stumps: list[Stump]) -> StepTable:
    thresholds = round_thresholds_down([stump.threshold for stump in stumps])
    has_categories = any(stump.categories is not None for stump in stumps)
    edges = terminate_edges(np.append(thresholds, np.arange(CATEGORY_CODES if has_categories else 0)))
    scores = np.zeros((len(edges), np.size(stumps[0].left)))
    for stump, threshold in zip(stumps, thresholds, strict=True):
        # An edge is the inclusive upper bound of its step, so it takes the same branch as the whole step.
        goes_left = edges <= threshold if stump.categories is None else np.isin(edges, stump.categories)
        goes_left[-1] = stump.missing_left
        scores += np.where(goes_left[:, None], stump.left, stump.right)
    return StepTable(edges, scores)
