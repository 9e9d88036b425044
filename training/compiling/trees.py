"""Conversion of decision trees to a `TreeMember`."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flowsift.engine.members import LEAF, TreeMember

HASH_MULTIPLIER = 0x9E3779B97F4A7C15


class Tree(NamedTuple):
    """One entry per node, in any order but with the root first. A leaf has `left < 0`."""

    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray  # x <= threshold goes left
    missing_left: np.ndarray
    values: np.ndarray  # (nodes, outputs); only the leaves' rows are read
    cover: np.ndarray  # the training weight that reached the node

    @classmethod
    def from_sklearn(cls, tree: Any) -> Tree:
        """Convert a fitted decision tree's `tree_`."""
        splits = tree.children_left, tree.children_right, tree.feature, tree.threshold
        return cls(*splits, tree.missing_go_to_left, tree.value[:, 0], tree.weighted_n_node_samples)


def round_thresholds_down(thresholds: ArrayLike) -> np.ndarray:
    """Return float32 thresholds that are equivalent to `thresholds` for float32 `x <= threshold`."""
    exact = np.asarray(thresholds, np.float64)
    with np.errstate(over="ignore"):
        nearest = exact.astype(np.float32)
        return np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def get_class_indices(classes: ArrayLike | None, output_count: int) -> np.ndarray:
    return np.asarray(np.arange(output_count) if classes is None else classes, np.int32)


def build_forest_member(trees: Sequence[Tree], classes: ArrayLike | None = None) -> TreeMember:
    """Build a member that averages the trees' normalised leaf values. `classes` is as in `compile_member`."""
    output_count = trees[0].values.shape[1]
    return build_tree_member(
        map(_normalise_values, trees), "mean", np.zeros(output_count), np.zeros(len(trees)), classes
    )


def build_tree_member(
    trees: Iterable[Tree], link: str, base: ArrayLike, output: ArrayLike, classes: ArrayLike | None = None
) -> TreeMember:
    """Pack `trees` one at a time, because a copy of a whole forest can take gigabytes."""
    packed = [_pack_tree(tree) for tree in trees]
    root = np.cumsum([0] + [len(tree["child"]) for tree in packed[:-1]])
    values, rows = _deduplicate_rows(np.concatenate([tree.pop("values") for tree in packed]))
    first_row = 0
    for tree, start in zip(packed, root, strict=True):
        child, is_leaf = tree["child"], tree["feature"] == LEAF
        value_rows = child[is_leaf]
        child += start
        child[is_leaf] = rows[first_row + value_rows]
        first_row += value_rows.max() + 1
    return TreeMember(
        link=link,
        classes=get_class_indices(classes, np.size(base)),
        base=np.asarray(base, np.float32),
        root=root.astype(np.int32),
        output=np.asarray(output, np.int32),
        values=values,
        **{name: np.concatenate([tree.pop(name) for tree in packed]) for name in list(packed[0])},
    )


def _normalise_values(tree: Tree) -> Tree:
    totals = tree.values.sum(axis=1, keepdims=True)
    return tree._replace(values=tree.values / np.where(totals > 0, totals, 1))


def _pack_tree(tree: Tree) -> dict[str, np.ndarray]:
    """Return the `TreeMember` arrays of one tree, with its nodes in level order."""
    children = np.column_stack([tree.left, tree.right])
    levels = [np.array([0])]
    while len(splits := levels[-1][tree.left[levels[-1]] >= 0]):
        levels.append(children[splits].ravel())
    order = np.concatenate(levels)
    is_leaf = tree.left[order] < 0
    child = (2 * np.cumsum(~is_leaf) - 1).astype(np.int32)
    values, child[is_leaf] = _deduplicate_rows(np.ascontiguousarray(tree.values[order[is_leaf]], np.float32))
    return {
        "feature": np.where(is_leaf, LEAF, tree.feature[order]).astype(np.int32),
        "threshold": round_thresholds_down(np.where(is_leaf, 0, tree.threshold[order])),
        "missing_left": tree.missing_left[order].astype(bool) & ~is_leaf,
        "child": child,
        "cover": tree.cover[order].astype(np.float32),
        "values": values,
    }


def _deduplicate_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows and each row's index into them. Pure leaves share a row."""
    # Sorting by a hash is several times faster than sorting rows. A collision only leaves a duplicate.
    multipliers = np.cumprod(np.full(values.shape[1], HASH_MULTIPLIER, np.uint64))
    order = np.argsort(values.view(np.uint32) @ multipliers, kind="stable")
    sorted_rows = values.view(f"V{values[0].nbytes}").ravel()[order]
    is_first = np.append(True, sorted_rows[1:] != sorted_rows[:-1])
    inverse = np.empty(len(values), np.intp)
    inverse[order] = np.cumsum(is_first) - 1
    return values[order[is_first]], inverse
