"""Conversion of scikit-learn and XGBoost classifiers to members, and of members to an ensemble."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import check_is_fitted

from flowsift.engine.ensemble import Ensemble
from flowsift.engine.members import LEAF, Member
from flowsift.errors import FlowsiftError
from training.compiling.additive import build_linear_member
from training.compiling.trees import Tree, build_forest_member, get_class_indices
from training.compiling.xgboost_trees import compile_xgboost_member


def to_ensemble(fitted: Any) -> Ensemble:
    if hasattr(fitted, "to_ensemble"):
        return fitted.to_ensemble()
    check_is_fitted(fitted)
    shape = fitted.n_features_in_, len(fitted.classes_)
    if isinstance(fitted, VotingClassifier):
        weights = fitted.weights
        if weights is not None:
            weights = [
                weight
                for (_, model), weight in zip(fitted.estimators, weights, strict=True)
                if model != "drop"
            ]
        return build_voting_ensemble(
            [compile_member(model) for model in fitted.estimators_], *shape, weights, fitted.voting
        )
    return build_voting_ensemble([compile_member(fitted)], *shape)


def build_voting_ensemble(
    members: Sequence[Member],
    n_features: int,
    n_classes: int,
    weights: Sequence[float] | None = None,
    voting: str = "soft",
) -> Ensemble:
    weights = [1.0] * len(members) if weights is None else weights
    return Ensemble(tuple(members), tuple(map(float, weights)), int(n_features), int(n_classes), voting)


def compile_member(
    fitted: Any, features: ArrayLike | None = None, classes: ArrayLike | None = None
) -> Member:
    """Convert a fitted decision tree, forest, XGBoost classifier or logistic regression to a member.

    A learner that is already compiled provides its `member` attribute.
    `features` are the indices of the columns that it was fitted on (default: all). `classes` are the
    ensemble's class indices for the columns of its `predict_proba` (default: all).
    """
    if isinstance(fitted, LogisticRegression):
        return build_linear_member(fitted.coef_.T, fitted.intercept_, features=features, classes=classes)
    if isinstance(fitted, DecisionTreeClassifier):
        member = build_forest_member([Tree.from_sklearn(fitted.tree_)])
    elif isinstance(fitted, RandomForestClassifier | ExtraTreesClassifier):
        member = build_forest_member([Tree.from_sklearn(tree.tree_) for tree in fitted.estimators_])
    elif hasattr(fitted, "member"):
        member = fitted.member
    elif hasattr(fitted, "get_booster"):
        member = compile_xgboost_member(fitted)
    else:
        raise FlowsiftError(
            f"The engine cannot run a {type(fitted).__name__}; "
            "expected a decision tree, a forest, XGBoost, logistic regression, or a VotingClassifier of them."
        )
    feature = member.feature if features is None else np.append(features, LEAF)[member.feature]
    return replace(
        member, feature=feature.astype(np.int32), classes=get_class_indices(classes, len(member.base))
    )
