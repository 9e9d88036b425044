"""Conversion of linear models and step tables to an `AdditiveMember`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flowsift.engine.members import MAX_ARRAY_VALUE, AdditiveMember
from training.compiling.trees import get_class_indices


class StepTable(NamedTuple):
    """A piecewise-constant function of one feature."""

    edges: np.ndarray  # float32 upper bounds, ascending; the last two are infinity and NaN
    scores: np.ndarray  # (edges, classes)


def build_linear_member(
    weights: ArrayLike,
    base: ArrayLike,
    *,
    features: ArrayLike | None = None,
    fill: ArrayLike = 0.0,
    low: ArrayLike = -MAX_ARRAY_VALUE / 2,
    high: ArrayLike = MAX_ARRAY_VALUE / 2,
    log: ArrayLike = False,
    centre: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    tables: Mapping[int, np.ndarray] | None = None,
    classes: ArrayLike | None = None,
) -> AdditiveMember:
    """Build the member softmax(base + z @ weights + category scores), where z = (x - centre) / scale.

    `weights` is (features, classes). A missing x becomes `fill`; then x is clipped to `low` and `high`; then,
    where `log`, it becomes sign(x) * log1p(|x|). `tables` maps a column to its (codes, classes) scores;
    higher codes add 0. As in scikit-learn, a single column of scores is the log-odds of the second of two
    classes.
    """
    weights = _expand_binary_scores(weights)
    slope_count = len(weights)
    member = AdditiveMember(
        classes=get_class_indices(classes, weights.shape[1]),
        base=_expand_binary_scores(np.reshape(base, (1, -1)))[0],
        slope_feature=np.asarray(np.arange(slope_count) if features is None else features, np.int32),
        fill=np.full(slope_count, fill, np.float64),
        low=np.full(slope_count, low, np.float64),
        high=np.full(slope_count, high, np.float64),
        log=np.full(slope_count, log, bool),
        centre=np.full(slope_count, centre, np.float64),
        weights=weights / np.reshape(scale, (-1, 1)),
        table_feature=np.empty(0, np.int32),
        edges=np.empty(0, np.float32),
        steps=np.empty((0, weights.shape[1])),
    )
    step_tables = {
        feature: StepTable(terminate_edges(np.arange(len(scores))), np.pad(scores, ((0, 2), (0, 0))))
        for feature, scores in (tables or {}).items()
    }
    return _attach_tables(member, step_tables)


def build_step_table_member(
    tables: Mapping[int, StepTable], base: ArrayLike, classes: ArrayLike | None = None
) -> AdditiveMember:
    """Build the member softmax(base + table scores). `tables` is keyed by feature index."""
    member = build_linear_member(np.empty((0, np.size(base))), base, classes=classes)
    return _attach_tables(member, tables)


def terminate_edges(edges: np.ndarray) -> np.ndarray:
    """Sort and deduplicate `edges`, and append the infinity and NaN that end a step table."""
    return np.append(np.union1d(edges, [np.inf]), np.nan).astype(np.float32)


def _expand_binary_scores(scores: ArrayLike) -> np.ndarray:
    scores = np.array(scores, np.float64, order="C")
    return np.pad(scores, ((0, 0), (1, 0))) if scores.shape[1] == 1 else scores


def _attach_tables(member: AdditiveMember, tables: Mapping[int, StepTable]) -> AdditiveMember:
    """Return `member`, which has no step tables, with `tables` added."""
    return replace(
        member,
        table_feature=np.array(list(tables), np.int32),
        edges=np.concatenate([member.edges, *(table.edges for table in tables.values())]),
        steps=np.concatenate(
            [member.steps, *(_expand_binary_scores(table.scores) for table in tables.values())]
        ),
    )
