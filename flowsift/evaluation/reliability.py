"""The expected calibration error, from sums that can be accumulated by batch and merged."""

import numpy as np
from numpy.typing import ArrayLike

PROBABILITY_BINS = 10


class ReliabilityHistogram:
    """By tenth of probability: the flow count, and the predicted minus the actual number of attacks."""

    def __init__(self) -> None:
        self.sums = np.zeros((2, PROBABILITY_BINS))

    def add(
        self, is_attack: ArrayLike, probabilities: ArrayLike, weights: np.ndarray | int = 1
    ) -> ReliabilityHistogram:
        """`weights` holds each row's duplicate count."""
        probabilities = np.asarray(probabilities, np.float64)
        bins = np.minimum(probabilities * PROBABILITY_BINS, PROBABILITY_BINS - 1).astype(np.intp)
        for sums, values in zip(
            self.sums, (np.ones(len(bins)), probabilities - np.asarray(is_attack)), strict=True
        ):
            sums += np.bincount(bins, values * weights, PROBABILITY_BINS)
        return self

    def compute_error(self) -> float | None:
        """Return the mean over flows of the gap between their bin's mean probability and its attack rate."""
        flow_count, total_gap = np.abs(self.sums).sum(axis=1).tolist()
        return total_gap / flow_count if flow_count else None
