"""Statistical tests over repeats, and the sample sizes that a claim needs."""

import math
import warnings

import numpy as np
from scipy import stats
from statsmodels.stats.proportion import samplesize_confint_proportion
from statsmodels.stats.weightstats import ztest

SIGNIFICANCE_TESTS = ("corrected t", "paired t", "Z", "Wilcoxon", "ANOVA", "Friedman")
HOLDOUT_TEST_FRACTION = 0.2


def run_significance_tests(
    first: np.ndarray, second: np.ndarray, test_fraction: float
) -> dict[str, float | None]:
    """p-values for two families of classifiers, each given as scores of classifiers by folds.

    The t, Z and Wilcoxon tests compare the families' means, fold by fold. ANOVA and Friedman ask whether all
    the classifiers are alike. Only the corrected t-test accounts for overlapping training sets; each fold
    tests on `test_fraction` of the rows. None where the scores do not vary enough for a test.
    """
    means, classifiers = (first.mean(axis=0), second.mean(axis=0)), (*first, *second)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        differences = means[0] - means[1]
        t_statistic = differences.mean() / _compute_corrected_standard_error(differences, test_fraction)
        p_values = [
            2 * stats.t.sf(abs(t_statistic), len(differences) - 1),
            stats.ttest_rel(*means).pvalue,
            ztest(*means)[1],
            stats.wilcoxon(*means).pvalue,
            stats.f_oneway(*classifiers).pvalue,
            stats.friedmanchisquare(*classifiers).pvalue,
        ]
    return {
        name: None if np.isnan(p_value) else float(p_value)
        for name, p_value in zip(SIGNIFICANCE_TESTS, p_values, strict=True)
    }


def format_p_value(p_value: float | None) -> str:
    return "-" if p_value is None else "<0.0001" if p_value < 0.0001 else f"{p_value:.4f}"


def compute_paired_difference(
    first: np.ndarray, second: np.ndarray, test_fraction: float = HOLDOUT_TEST_FRACTION
) -> tuple[float, float]:
    """The mean of first - second over splits of one data set, and half its corrected 95% t interval."""
    differences = first - second
    standard_error = _compute_corrected_standard_error(differences, test_fraction)
    return float(differences.mean()), float(stats.t.ppf(0.975, len(differences) - 1) * standard_error)


def _compute_corrected_standard_error(differences: np.ndarray, test_fraction: float) -> float:
    """Nadeau and Bengio (2003): splits share rows, so test rows / training rows is added to 1 / splits."""
    return np.sqrt(differences.var(ddof=1) * (1 / len(differences) + test_fraction / (1 - test_fraction)))


def compute_sample_size(proportion: float, margin: float) -> int:
    """The sample that estimates a proportion to within `margin`, at 95% confidence: z²p(1 - p) / margin²."""
    return math.ceil(samplesize_confint_proportion(proportion, margin))
