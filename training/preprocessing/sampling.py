"""Row subsampling."""

import numpy as np

DISTRIBUTION_SAMPLE_ROWS = 30_000  # enough to estimate feature quantiles and moments


def sample_rows(rows: np.ndarray, max_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Sample at most `max_rows` of `rows` without replacement, preserving their order."""
    return rows if len(rows) <= max_rows else rows[np.sort(rng.choice(len(rows), max_rows, replace=False))]
