"""Time a prediction function. Baseline environments import this, so it depends only on NumPy."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

PredictFunction = Callable[[np.ndarray], np.ndarray]


@dataclass
class LocalEngine:
    predict: PredictFunction

    def time_calls(self, batches: list[np.ndarray], first_index: int, seconds: float) -> list[float]:
        """Cycle through `batches` from `first_index` for `seconds`; return the CPU time of each call."""
        durations: list[float] = []
        deadline = time.process_time() + seconds
        while (start := time.process_time()) < deadline:
            self.predict(batches[(first_index + len(durations)) % len(batches)])
            durations.append(time.process_time() - start)
        return durations
