"""Verdicts, and the decision rule that derives them from the engine's probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from flowsift.engine import Engine
from flowsift.models.refinement import ScoreRefinement
from flowsift.models.score_calibration import ScoreCalibration
from flowsift.schema.batch import FlowBatch
from flowsift.scoring.reasons import Reason

DEFAULT_THRESHOLD = 0.5
NO_VERDICT = -1


def classify_rows(
    engine: Engine,
    matrix: np.ndarray,
    threshold: float = DEFAULT_THRESHOLD,
    threads: int | None = None,
    refinement: ScoreRefinement | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's class index and score. The index after the model's classes means `unknown`."""
    probabilities = engine.predict_proba(matrix, threads=threads)
    score = 1 - probabilities[:, 0]
    if refinement:
        score = refinement.refine_scores(matrix, score)
    # Round before the comparison, so that the reported score is the one that met the threshold.
    score = score.round(6).clip(0, 1) + 0.0
    if probabilities.shape[1] > 1:
        label = (probabilities[:, 1:].argmax(axis=1) + 1) * (score >= threshold)
    else:
        label = np.zeros(len(score), np.intp)
    interaction = engine.ensemble.novelty_interaction
    # A novel finding keeps its built-in score.
    novelty = None if refinement else engine.novelty(matrix, threads, score if interaction is None else None)
    if novelty is not None:
        if interaction is None:
            score = novelty.round(6)  # already the higher of the two scores
        else:  # the sum of odds that `Ensemble` defines, in probabilities
            score = (1 - (1 - score) * (1 - novelty) / (1 + (interaction - 1) * score * novelty)).round(6)
        label[(label == 0) & (score >= threshold)] = probabilities.shape[1]
    return label, score


@dataclass(frozen=True)
class VerdictBatch:
    """The result of scoring `flows`, with one entry per record. `serialization` converts it for output."""

    model: str  # NAME:VERSION
    classes: tuple[str, ...]  # the model's classes, then `unknown`
    label: np.ndarray  # index into `classes`; NO_VERDICT for a rejected or skipped record
    score: np.ndarray  # NaN for a rejected or skipped record
    flows: FlowBatch
    matrix: np.ndarray  # the encoded features
    # Usually a `reasons.Explainer`. Reasons cost more than verdicts, so they are computed on demand.
    explain: Callable[[FlowBatch, np.ndarray, np.ndarray, np.ndarray], list[list[Reason]]]
    calibration: ScoreCalibration | None = None

    def __len__(self) -> int:
        return len(self.label)

    @property
    def attack(self) -> np.ndarray:
        return self.label > 0

    def compute_probabilities(self, rows: np.ndarray) -> np.ndarray:
        """Return the probability of an attack for each of `rows`. Without a calibration, it is the score."""
        scores = self.score[rows]
        return self.calibration.compute_probabilities(scores) if self.calibration else scores

    def compute_reasons(self, rows: Sequence[int] | np.ndarray) -> list[list[Reason]]:
        """Return the reasons for each of `rows`, which must have verdicts."""
        rows = np.asarray(rows, np.intp)
        return self.explain(self.flows, rows, self.matrix[rows], self.label[rows])
