"""Ranking features by the chi-square statistic of their contingency table with the class."""

from collections.abc import Sequence
from math import isqrt

import numpy as np
from scipy.stats.contingency import chi2_contingency, crosstab

from training.preprocessing.binning import BinMapper

MAX_BINS = 32


def compute_chi_square(X: np.ndarray, y: np.ndarray, categorical: Sequence[int] = ()) -> np.ndarray:
    """Return each column's statistic minus its expected value under independence."""
    bins = BinMapper.fit(X, categorical, max_bins=min(MAX_BINS, max(2, isqrt(len(y))))).transform(X)
    tests = [chi2_contingency(crosstab(column, y).count, correction=False) for column in bins]
    return np.array([test.statistic - test.dof for test in tests])


def rank_features(X: np.ndarray, y: np.ndarray, categorical: Sequence[int] = ()) -> np.ndarray:
    """Return the column indices in descending order of the statistic."""
    return np.argsort(-compute_chi_square(X, y, categorical), kind="stable")
