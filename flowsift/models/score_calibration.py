"""The mapping from a model's score to the probability of an attack. Field names are stored keys."""

from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import ArrayLike

# A vote of 100 trees cannot distinguish scores closer to 0 or 1 than this.
SCORE_MARGIN = 0.001


class ScoreCalibration(msgspec.Struct, frozen=True, kw_only=True):
    """A logistic function of the score's log odds, fitted on an audit. It never changes a verdict."""

    slope: Annotated[float, msgspec.Meta(gt=0, le=100)]
    intercept: Annotated[float, msgspec.Meta(ge=-100, le=100)]
    flow_count: int = msgspec.field(default=0, name="flows")  # audited
    # The expected calibration error of the scores themselves, on the audit.
    uncalibrated_error: float | None = None

    def compute_probabilities(self, scores: ArrayLike) -> np.ndarray:
        return 0.5 + 0.5 * np.tanh((self.slope * compute_log_odds(scores) + self.intercept) / 2)


def compute_log_odds(scores: ArrayLike) -> np.ndarray:
    clipped = np.clip(np.asarray(scores, np.float64), SCORE_MARGIN, 1 - SCORE_MARGIN)
    return np.log(clipped / (1 - clipped))
