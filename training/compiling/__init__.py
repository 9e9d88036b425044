"""Compile fitted estimators to the engine's plain arrays.

A custom estimator implements `to_ensemble()` with the helpers exported here.
"""

from training.compiling.additive import build_linear_member
from training.compiling.engine import compile_estimator
from training.compiling.estimators import build_voting_ensemble, compile_member, to_ensemble
from training.compiling.stumps import Stump, build_stumps_member
from training.compiling.trees import Tree, build_forest_member

__all__ = [
    "Stump",
    "Tree",
    "build_forest_member",
    "build_linear_member",
    "build_stumps_member",
    "build_voting_ensemble",
    "compile_estimator",
    "compile_member",
    "to_ensemble",
]
