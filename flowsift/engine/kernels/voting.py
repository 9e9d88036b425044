"""Combine the members' scores into the ensemble's probabilities."""

import math
from typing import NamedTuple

import numpy as np
from numpy import uintp

from flowsift.engine.ensemble import Ensemble
from flowsift.engine.kernels.compilation import disable_allocation
from flowsift.runtime.jit import jit_kernel


class VotingSpec(NamedTuple):
    """Voting parameters. Member i's outputs are the score rows from `bounds[i]` to `bounds[i + 1]`."""

    bounds: np.ndarray
    classes: np.ndarray
    weights: np.ndarray
    softmax: np.ndarray
    hard: bool

    @classmethod
    def from_ensemble(cls, ensemble: Ensemble) -> VotingSpec:
        members = ensemble.members
        return cls(
            bounds=np.cumsum([0] + [len(member.classes) for member in members]),
            classes=np.concatenate([member.classes for member in members]),
            weights=np.array(ensemble.weights, np.float64),
            softmax=np.array([member.link == "softmax" for member in members]),
            hard=ensemble.voting == "hard",
        )


@disable_allocation
@jit_kernel
def count_votes(scores: np.ndarray, spec: VotingSpec, probabilities: np.ndarray) -> None:
    """Accumulate `probabilities` (rows, classes) from `scores` (outputs, rows), which is overwritten."""
    total_weight = 0.0
    for member in range(len(spec.weights)):
        member_scores = scores[spec.bounds[member] : spec.bounds[member + 1]]
        classes, weight = spec.classes[spec.bounds[member] :], spec.weights[member]
        total_weight += weight
        for row in range(len(probabilities)):
            if spec.hard or spec.softmax[member]:
                best_output, max_score = 0, member_scores[0, row]
                for output in range(len(member_scores)):
                    if member_scores[output, row] > max_score:
                        best_output, max_score = output, member_scores[output, row]
                if spec.hard:
                    probabilities[row, uintp(classes[best_output])] += weight
                    continue
                for output in range(len(member_scores)):
                    member_scores[output, row] = math.exp(member_scores[output, row] - max_score)
            # A forest's scores sum to its tree count, so normalising also averages the trees.
            total = 0.0
            for output in range(len(member_scores)):
                total += member_scores[output, row]
            for output in range(len(member_scores)):
                probabilities[row, uintp(classes[output])] += weight * (member_scores[output, row] / total)
    # Dividing last keeps a tied vote at exactly one half, and a unanimous one at 1.
    for row in range(len(probabilities)):
        for column in range(probabilities.shape[1]):
            probabilities[row, column] /= total_weight
