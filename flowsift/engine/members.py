"""The member types of an ensemble, as plain arrays. docs/engine.md describes the format.

Kernels index without bounds checks, so construction rejects arrays that would cause an out-of-bounds access.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from flowsift.errors import BundleError

LEAF = -1
# Above any feature value, yet small enough that sums of stored values stay finite.
MAX_ARRAY_VALUE = 1e31


def require_valid(condition: Any, reason: str) -> None:
    if not condition:
        raise BundleError(f"The model is damaged: {reason}. Retrain it or import an intact copy.")


def require_range(name: str, array: np.ndarray, low: float, high: float) -> None:
    """Require low <= element < high for every element of `array`. NaN is out of range."""
    if array.size and not (low <= array.min() and array.max() < high):
        found = f"{name} ranges from {array.min():g} to {array.max():g}"
        require_valid(False, f"{found}; expected values in [{low:g}, {high:g})")


class ValidatedArrays:
    """A dataclass whose ARRAYS declares each array's dtype and axes. Same-named axes have equal length."""

    ARRAYS: ClassVar[Mapping[str, tuple[str, ...]]]

    def check_arrays(self) -> None:
        lengths: dict[str, int] = {}
        for name, (dtype, *axes) in self.ARRAYS.items():
            array = getattr(self, name)
            found_type = array.dtype if isinstance(array, np.ndarray) else type(array).__name__
            require_valid(
                isinstance(array, np.ndarray) and array.dtype == dtype,
                f"{name} has type {found_type}; expected an array of {dtype}",
            )
            require_valid(array.ndim == len(axes), f"{name} has shape {array.shape}; expected axes {axes}")
            for axis, length in zip(axes, array.shape, strict=True):
                expected = lengths.setdefault(axis, length)
                require_valid(length == expected, f"{name} has {length} {axis}; expected {expected}")

    def check_values(self, *names: str) -> None:
        for name in names:
            require_range(name, getattr(self, name), -MAX_ARRAY_VALUE, MAX_ARRAY_VALUE)


@dataclass(frozen=True, eq=False)
class TreeMember(ValidatedArrays):
    """Decision trees whose leaves add up to one score per output, starting from `base`."""

    link: str  # "mean" divides the scores by the number of trees; "softmax" is for boosting
    classes: np.ndarray  # the ensemble's class index of each output
    base: np.ndarray
    root: np.ndarray  # a tree's nodes run from its root to the next tree's
    output: np.ndarray  # a tree's leaves add to this output and the `width - 1` after it
    feature: np.ndarray  # LEAF at a leaf
    threshold: np.ndarray  # x <= threshold goes left
    missing_left: np.ndarray
    child: np.ndarray  # the left child, with the right one next to it; at a leaf, a row of `values`
    cover: np.ndarray  # training weight that reached the node; it weights the node means of contributions
    values: np.ndarray

    ARRAYS: ClassVar = frozendict(
        {
            "classes": ("int32", "outputs"),
            "base": ("float32", "outputs"),
            "root": ("int32", "trees"),
            "output": ("int32", "trees"),
            "feature": ("int32", "nodes"),
            "threshold": ("float32", "nodes"),
            "missing_left": ("bool", "nodes"),
            "child": ("int32", "nodes"),
            "cover": ("float32", "nodes"),
            "values": ("float32", "values", "width"),
        }
    )

    def __post_init__(self) -> None:
        self.check_arrays()
        self.check_values("base", "values")
        require_valid(
            self.link in ("mean", "softmax"), f"link is {self.link!r}; expected 'mean' or 'softmax'"
        )
        require_valid(not np.isnan(self.threshold).any(), "threshold contains NaN")
        require_range("cover", self.cover, 0, MAX_ARRAY_VALUE)
        width = self.values.shape[1]
        require_valid(width, "values has 0 columns; expected at least 1")
        require_range("output", self.output, 0, len(self.base) - width + 1)
        if self.link == "mean":
            require_range("values", self.values, 0, 1.001)
            require_range("the row sum of values", self.values.sum(axis=1), 0.999, 1.001)
            require_valid(not self.base.any(), "base must be 0 when link is 'mean'")
        self._check_tree_structure()

    def _check_tree_structure(self) -> None:
        bounds = np.append(self.root, len(self.feature))
        require_valid(
            len(self.root) and bounds[0] == 0 and (np.diff(bounds) > 0).all(),
            f"root must increase from 0 and stay below the node count, {len(self.feature)}",
        )
        require_valid(self.feature.min() >= LEAF, f"feature has a value below {LEAF}")
        # Validate tree by tree: for large forests, cache locality makes this faster than whole arrays.
        for start, stop in zip(bounds[:-1].tolist(), bounds[1:].tolist(), strict=True):
            child, is_leaf = self.child[start:stop], self.feature[start:stop] == LEAF
            require_range("child at leaves", child.compress(is_leaf), 0, len(self.values))
            # In level order the k-th split's children are nodes 2k + 1 and 2k + 2.
            splits = np.flatnonzero(~is_leaf)
            left = np.arange(1, 2 * len(splits), 2)
            in_order = (child[splits] == start + left).all() and (splits < left).all()
            require_valid(
                in_order and len(child) == 2 * len(splits) + 1,
                f"nodes {start} to {stop - 1} are not a binary tree in level order",
            )

    def get_used_features(self) -> np.ndarray:
        return self.feature


@dataclass(frozen=True, eq=False)
class AdditiveMember(ValidatedArrays):
    """A softmax over `base` plus terms of one feature each: linear models, and sums of stumps.

    A slope adds `weights * (x - centre)`, after replacing a missing x by `fill`, clipping it to `low` and
    `high`, and, if `log`, taking sign(x) * log1p(|x|). A step table adds the row of `steps` for the first of
    its `edges` that x does not exceed. Its last two edges are infinity and NaN, so that every x has a row.
    """

    classes: np.ndarray
    base: np.ndarray
    slope_feature: np.ndarray
    fill: np.ndarray
    low: np.ndarray
    high: np.ndarray
    log: np.ndarray
    centre: np.ndarray
    weights: np.ndarray
    table_feature: np.ndarray
    edges: np.ndarray  # all tables, concatenated
    steps: np.ndarray

    link: ClassVar = "softmax"
    ARRAYS: ClassVar = frozendict(
        {
            "classes": ("int32", "outputs"),
            "base": ("float64", "outputs"),
            "slope_feature": ("int32", "slopes"),
            "fill": ("float64", "slopes"),
            "low": ("float64", "slopes"),
            "high": ("float64", "slopes"),
            "log": ("bool", "slopes"),
            "centre": ("float64", "slopes"),
            "weights": ("float64", "slopes", "outputs"),
            "table_feature": ("int32", "tables"),
            "edges": ("float32", "steps"),
            "steps": ("float64", "steps", "outputs"),
        }
    )

    def __post_init__(self) -> None:
        self.check_arrays()
        self.check_values("base", "fill", "low", "high", "centre", "weights", "steps")
        require_valid((self.low <= self.high).all(), "low must not exceed high")
        require_range("slope_feature or table_feature", self.get_used_features(), 0, np.inf)
        *tables, remainder = np.split(self.edges, self.get_table_bounds()[1:])
        require_valid(
            len(tables) == len(self.table_feature) and not len(remainder),
            f"edges must hold {len(self.table_feature)} NaN-terminated tables, one per table_feature",
        )
        for edges in tables:
            is_increasing = len(edges) >= 2 and edges[-2] == np.inf and (edges[:-2] < edges[1:-1]).all()
            require_valid(
                is_increasing, "edges must increase within each table and end with infinity and NaN"
            )

    def get_table_bounds(self) -> np.ndarray:
        return np.append(0, np.flatnonzero(np.isnan(self.edges)) + 1)

    def get_used_features(self) -> np.ndarray:
        return np.append(self.slope_feature, self.table_feature)


type Member = TreeMember | AdditiveMember
