"""The fitted form of the sampled tree learners."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from flowsift.engine.members import TreeMember
from flowsift.runtime.jit import as_readonly_array
from training.methods.sampled_trees.kernels.prediction import add_leaf_values


@dataclass(frozen=True)
class TreeModel:
    """Trees that are stored as the engine's arrays, an eighth of the size of scikit-learn's nodes."""

    member: TreeMember

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        member = self.member
        scores = np.tile(member.base.astype(np.float64), (len(X), 1))
        splits = member.feature, member.threshold, member.missing_left, member.child
        arrays = X.astype(np.float32, copy=False), member.root, member.output, *splits, member.values
        add_leaf_values(*map(as_readonly_array, arrays), scores)
        return softmax(scores, axis=1) if member.link == "softmax" else scores / len(member.root)
