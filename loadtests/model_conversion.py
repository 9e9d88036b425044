"""Rebuild an `Ensemble` of trees for scikit-learn with XGBoost, and for ONNX Runtime."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.preprocessing import LabelEncoder
from sklearn.tree import DecisionTreeClassifier
from sklearn.tree._tree import NODE_DTYPE
from sklearn.tree._tree import Tree as SklearnTree
from xgboost import XGBClassifier
lazy from onnx import TensorProto, helper, numpy_helper  # an optional dependency

from flowsift.engine.ensemble import Ensemble
from flowsift.engine.members import LEAF, TreeMember
from training.compiling import Tree


def convert_to_sklearn(ensemble: Ensemble) -> VotingClassifier:
    """Return a VotingClassifier that can be unpickled without flowsift."""
    # Estimators are fitted on one row per class, and their trees then replaced.
    X, y = np.zeros((ensemble.n_classes, ensemble.n_features)), np.arange(ensemble.n_classes)
    members = {
        f"member{index}": (_build_forest if member.link == "mean" else _build_booster)(member, X, y)
        for index, member in enumerate(_get_tree_members(ensemble))
    }
    estimator = VotingClassifier(list(members.items()), voting="soft", weights=ensemble.weights)
    estimator.estimators_, estimator.named_estimators_ = list(members.values()), members
    estimator.le_, estimator.classes_ = LabelEncoder().fit(y), y
    return estimator


def _get_tree_members(ensemble: Ensemble) -> list[TreeMember]:
    members = [member for member in ensemble.members if isinstance(member, TreeMember)]
    if ensemble.voting != "soft" or len(members) < len(ensemble.members):
        raise ValueError(
            f"ensemble has {ensemble.voting} voting or other members; expected a soft vote of trees"
        )
    return members


def _unpack_trees(member: TreeMember) -> Iterator[Tree]:
    """Yield the trees, in level order. Each output's first tree includes that output's base."""
    base = member.base.copy()
    for output, (start, stop) in zip(member.output, pairwise([*member.root, None]), strict=True):
        nodes = slice(start, stop)
        child, is_leaf = member.child[nodes], member.feature[nodes] == LEAF
        left, right = (np.where(is_leaf, -1, child + side - start) for side in (0, 1))
        values = (member.values[child * is_leaf] + base[output]) * is_leaf[:, None]
        base[output] = 0
        splits = member.feature[nodes].clip(0), member.threshold[nodes], member.missing_left[nodes]
        yield Tree(left, right, *splits, values, member.cover[nodes])


def _reorder_depth_first(tree: Tree) -> Tree:
    """Use scikit-learn's own node order, which has better cache locality."""
    order, stack, left_children = [], [0], tree.left.tolist()
    while stack:
        order.append(node := stack.pop())
        if (left := left_children[node]) >= 0:
            stack += [left + 1, left]
    tree, positions = Tree(*(array[order] for array in tree)), np.append(np.argsort(order), -1)
    return tree._replace(left=positions[tree.left], right=positions[tree.right])


def _build_forest(member: TreeMember, X: np.ndarray, y: np.ndarray) -> Any:
    estimators = []
    for tree in map(_reorder_depth_first, _unpack_trees(member)):
        nodes = np.zeros(len(tree.left), NODE_DTYPE)
        nodes["left_child"], nodes["right_child"], nodes["feature"] = tree.left, tree.right, tree.feature
        nodes["threshold"], nodes["missing_go_to_left"] = tree.threshold, tree.missing_left
        nodes["weighted_n_node_samples"] = nodes["n_node_samples"] = tree.cover
        estimator = DecisionTreeClassifier().fit(X, y)
        estimator.tree_ = SklearnTree(*estimator.tree_.__reduce__()[1])
        values = tree.values[:, None].astype(np.float64)
        estimator.tree_.__setstate__(
            {"max_depth": 0, "node_count": len(nodes), "nodes": nodes, "values": values}
        )
        estimators.append(estimator)
    if len(estimators) == 1:
        return estimators[0]
    forest = RandomForestClassifier(1).fit(X, y).set_params(n_estimators=len(estimators))
    forest.estimators_ = estimators
    return forest


def _build_booster(member: TreeMember, X: np.ndarray, y: np.ndarray) -> XGBClassifier:
    trees_per_round = len(y) if len(y) > 2 else 1
    estimator = XGBClassifier(n_estimators=len(member.root) // trees_per_round, n_jobs=1).fit(X, y)
    document = json.loads(estimator.get_booster().save_raw("json"))
    # The balanced fit has equal base scores, which do not change the probabilities.
    targets = document["learner"]["gradient_booster"]["model"]["trees"]
    for target, tree in zip(targets, _unpack_trees(member), strict=True):
        splits, parents = np.flatnonzero(tree.left >= 0), np.full(len(tree.left), 2**31 - 1)
        parents[tree.left[splits]] = parents[tree.right[splits]] = splits
        conditions = np.where(
            tree.left < 0, tree.values[:, 0], np.nextafter(tree.threshold, np.finfo(np.float32).max)
        )
        arrays = {
            "left_children": tree.left,
            "right_children": tree.right,
            "parents": parents,
            "split_indices": tree.feature,
            "split_conditions": conditions,
            "split_type": 0 * parents,
            "default_left": tree.missing_left.astype(int),
            "sum_hessian": tree.cover,
            "base_weights": tree.values[:, 0],
            "loss_changes": 0 * tree.cover,
        }
        target |= {name: array.tolist() for name, array in arrays.items()}
        target["tree_param"]["num_nodes"] = str(len(parents))
    estimator.get_booster().load_model(bytearray(json.dumps(document).encode()))
    return estimator


def convert_to_onnx(ensemble: Ensemble) -> bytes:
    """Return a graph from `X` to `probabilities`. Leaves list only non-zero values, which is fastest."""
    nodes, constants, members = [], [], _get_tree_members(ensemble)
    for index, (member, weight) in enumerate(zip(members, ensemble.weights, strict=True)):
        trees = np.repeat(np.arange(len(member.root)), np.diff(member.root, append=len(member.feature)))
        node_ids, is_split = np.arange(len(trees)) - member.root[trees], member.feature != LEAF
        left_ids, leaves = member.child - member.root[trees], np.flatnonzero(~is_split)
        values = member.values[member.child[leaves]]
        leaf_indices, columns = np.nonzero(values)
        target_nodes = leaves[leaf_indices]
        attributes = {
            "base_values": member.base,
            "nodes_treeids": trees,
            "nodes_nodeids": node_ids,
            "nodes_modes": np.where(is_split, "BRANCH_LEQ", "LEAF"),
            "nodes_featureids": member.feature * is_split,
            "nodes_values": member.threshold,
            "nodes_missing_value_tracks_true": member.missing_left.astype(int),
            "nodes_truenodeids": left_ids * is_split,
            "nodes_falsenodeids": (left_ids + 1) * is_split,
            "target_treeids": trees[target_nodes],
            "target_nodeids": node_ids[target_nodes],
            "target_ids": member.output[trees[target_nodes]] + columns,
            "target_weights": values[leaf_indices, columns],
        }
        tree_node = helper.make_node(
            "TreeEnsembleRegressor",
            ["X"],
            [f"member{index}"],
            domain="ai.onnx.ml",
            n_targets=ensemble.n_classes,
            aggregate_function="AVERAGE" if member.link == "mean" else "SUM",
            post_transform="NONE" if member.link == "mean" else "SOFTMAX",
            **{name: array.tolist() for name, array in attributes.items()},
        )
        fraction = np.array(weight / sum(ensemble.weights), np.float32)
        constants.append(numpy_helper.from_array(fraction, f"weight{index}"))
        nodes += [tree_node, helper.make_node("Mul", [f"member{index}", f"weight{index}"], [f"vote{index}"])]
    nodes.append(
        helper.make_node("Sum", [f"vote{index}" for index in range(len(members))], ["probabilities"])
    )
    inputs = [helper.make_tensor_value_info("X", TensorProto.FLOAT, [None, ensemble.n_features])]
    outputs = [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [None, ensemble.n_classes])]
    graph = helper.make_graph(nodes, "model", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model_gen_version(graph, opset_imports=opsets).SerializeToString()
