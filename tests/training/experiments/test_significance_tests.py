import numpy as np
import pytest

from training.experiments.significance_tests import (
    compute_paired_difference,
    compute_sample_size,
    run_significance_tests,
)


def test_significance_tests_separate_a_difference_from_noise():
    linear, other = np.random.default_rng(1).normal(0.8, 0.01, (2, 5, 10))
    assert min(run_significance_tests(linear, other, 0.1).values()) > 0.05
    apart = run_significance_tests(linear, other + 0.05, 0.1)
    assert len(apart) == 6
    assert max(apart.values()) < 0.01
    assert apart["Wilcoxon"] == 2 / 2**10  # all ten folds on one side


def test_constant_scores_give_no_p_value():
    p_values = run_significance_tests(np.ones((5, 10)), np.ones((5, 10)), 0.1)
    assert [p_values["corrected t"], p_values["paired t"]] == [None, None]


def test_paired_interval_matches_manual_calculation():
    mean, margin = compute_paired_difference(np.array([11, 22, 33]), np.array([10, 20, 30]))
    assert (mean, margin) == pytest.approx((2, 4.303 * (1 / 3 + 20 / 80) ** 0.5), abs=1e-3)


def test_corrected_p_value_is_five_percent_at_the_interval_boundary():
    first, second = np.random.default_rng(0).normal(0.8, 0.01, (2, 5, 10))
    mean, margin = compute_paired_difference(first.mean(axis=0), second.mean(axis=0), 0.1)
    p_values = run_significance_tests(first - mean + margin, second, 0.1)
    assert p_values["corrected t"] == pytest.approx(0.05)
    assert p_values["paired t"] < 0.01


def test_corrected_interval_keeps_its_error_rate_on_overlapping_splits():
    """Two classifiers are equally accurate, and 15 random 80/20 splits reuse the same 100 rows."""
    rng, rejection_counts = np.random.default_rng(0), np.zeros(2)
    for row_differences in rng.normal(size=(300, 100)):
        scores = rng.permuted(np.tile(row_differences, (15, 1)), axis=1)[:, :20].mean(axis=1)
        for index, test_fraction in enumerate([0.2, 0]):  # 0 disables the correction
            mean, margin = compute_paired_difference(scores, np.zeros(15), test_fraction)
            rejection_counts[index] += abs(mean) > margin
    corrected_rate, uncorrected_rate = rejection_counts / 300
    assert 0.02 < corrected_rate < 0.08
    assert uncorrected_rate > 0.25


def test_sample_sizes_match_reference_values():
    assert [
        compute_sample_size(0.5, 0.05),
        compute_sample_size(0.5, 0.01),
        compute_sample_size(0.9, 0.01),
    ] == [385, 9604, 3458]
