"""Conversion of XGBoost classifiers to tree members."""

import json
from typing import Any

import numpy as np

from flowsift.engine.members import TreeMember
from flowsift.errors import FlowsiftError
from training.compiling.trees import Tree, build_tree_member


def compile_xgboost_member(fitted: Any) -> TreeMember:
    booster = fitted.get_booster()
    if (best_iteration := booster.attr("best_iteration")) is not None:
        booster = booster[: int(best_iteration) + 1]
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective, model = learner["objective"]["name"], learner["gradient_booster"].get("model", {})
    is_supported = (
        learner["gradient_booster"]["name"] == "gbtree"
        and objective in ("binary:logistic", "multi:softprob", "multi:softmax")
        and learner["learner_model_param"]["num_target"] == "1"
        and np.isnan(fitted.missing)
        and all(
            not any(tree["split_type"]) and int(tree["tree_param"]["size_leaf_vector"]) < 2
            for tree in model["trees"]
        )
    )
    if not is_supported:
        raise FlowsiftError(
            "The engine cannot run this XGBoost model. Fit it with the default booster, objective, "
            "multi_strategy and missing value, and without categorical splits."
        )
    base = np.array(json.loads(learner["learner_model_param"]["base_score"]), np.float32).ravel()
    output = np.array(model["tree_info"])
    if objective == "binary:logistic":
        base, output = np.array([0, -np.log(1 / base[0] - 1)]), output + 1
    # A model fitted with dropout scales each tree's leaves by its entry in `weight_drop`.
    weights = model.get("weight_drop", [1.0] * len(output))
    trees = [_convert_tree(tree, weight) for tree, weight in zip(model["trees"], weights, strict=True)]
    return build_tree_member(trees, "softmax", np.broadcast_to(base, fitted.n_classes_).copy(), output)


def _convert_tree(tree: dict[str, Any], weight: float) -> Tree:
    # A split's threshold (XGBoost tests x < threshold), or a leaf's value.
    split_conditions = np.array(tree["split_conditions"], np.float32)
    return Tree(
        left=np.array(tree["left_children"]),
        right=np.array(tree["right_children"]),
        feature=np.array(tree["split_indices"]),
        threshold=np.nextafter(split_conditions, np.float32(-np.inf)),
        missing_left=np.array(tree["default_left"]),
        values=split_conditions[:, None] * np.float32(weight),
        cover=np.array(tree["sum_hessian"]),
    )
