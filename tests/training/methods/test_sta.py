from itertools import product

import numpy as np
import pytest
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from training.methods.sta.adaboost import VARIANTS, StumpBoost
from training.methods.sta.chi_square import compute_chi_square, rank_features


def fit_margins(variant, X, y, rounds, X_test=None, **parameters):
    X = np.array(X, np.float32).reshape(len(y), -1)
    X_test = X if X_test is None else np.array(X_test, np.float32).reshape(-1, X.shape[1])
    return StumpBoost(variant, rounds=rounds, **parameters).fit(X, np.array(y)).compute_margins(X_test)[:, 1]


def make_sinusoidal_classes(seed=0, row_count=120):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 9, (row_count, 3)).astype(np.float32)
    return X, (np.sin(X[:, 0]) + rng.normal(0, 0.4, row_count) > 0).astype(int)


@pytest.mark.parametrize(
    ("variant", "left", "right"),
    [
        # One of five rows is wrong: alpha = ln(4) / 2.
        ("discrete", -np.log(4) / 2, np.log(4) / 2),
        # Left holds 0 positive rows to 2 negative, right 2 to 1; each count is smoothed by a half.
        ("real", np.log(0.5 / 2.5) / 2, np.log(2.5 / 1.5) / 2),
        ("gentle", -1, 1 / 3),
    ],
)
def test_one_round_matches_expected_margins(variant, left, right):
    actual = fit_margins(variant, [1, 1, 3, 3, 3], [0, 0, 1, 1, 0], 1, X_test=[-9, 2, 2.01, 9])
    np.testing.assert_allclose(actual, [left, left, right, right])


def test_discrete_on_one_feature_matches_scikit_learn():
    # Two values allow one stump only, so scikit-learn's Gini criterion and our error criterion agree.
    X, y = np.repeat([0, 1], [10, 6])[:, None], [0] * 8 + [1] * 7 + [0]
    reference = AdaBoostClassifier(DecisionTreeClassifier(max_depth=1), n_estimators=2).fit(X, y)
    votes = [2 * stump.predict(X) - 1 for stump in reference.estimators_]
    np.testing.assert_allclose(fit_margins("discrete", X, y, 2), reference.estimator_weights_ / 2 @ votes)


def test_gentle_matches_boosted_mean_of_regression_stumps():
    X, y = make_sinusoidal_classes()
    sign, expected = 2 * y - 1, np.zeros(len(y))
    for _ in range(15):
        weight = np.exp(-sign * expected)
        stump = DecisionTreeRegressor(max_depth=1)
        expected += np.mean([stump.fit(x, sign, weight).predict(x) for x in X.T[:, :, None]], axis=0)
    np.testing.assert_allclose(fit_margins("gentle", X, y, 15), expected, atol=1e-9)


@pytest.mark.parametrize("variant", VARIANTS)
def test_exponential_loss_decreases_every_round(variant):
    X, y = make_sinusoidal_classes()
    losses = [np.exp((1 - 2 * y) * fit_margins(variant, X, y, rounds)).mean() for rounds in range(12)]
    assert (np.diff(losses) < 0).all()


@pytest.mark.parametrize("seed", range(5))
def test_categorical_split_is_the_optimal_partition(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(6, size=80)
    y = (rng.random(80) < rng.random(6)[codes]).astype(int)
    partitions = [np.array(side)[codes] for side in product([False, True], repeat=6)]
    min_loss = min(
        sum(4 * y[rows].var() * rows.sum() for rows in (is_left, ~is_left) if rows.any())
        for is_left in partitions
    )
    actual = fit_margins("gentle", 51 * codes, y, 1, categorical=[0])
    assert ((2 * y - 1 - actual) ** 2).sum() == pytest.approx(min_loss)


@pytest.mark.parametrize("variant", VARIANTS)
def test_missing_values_are_learnt_and_unseen_values_have_zero_margin(variant):
    assert np.sign(fit_margins(variant, [1, 2, np.nan], [0, 0, 1], 3)).tolist() == [-1, -1, 1]
    assert fit_margins(variant, [1, 2], [0, 1], 3, X_test=[np.nan]) == 0
    assert fit_margins(variant, [1, 3], [0, 1], 3, X_test=[2], categorical=[0]) == 0


def test_chi_square_matches_formula_minus_degrees_of_freedom():
    a, b, c, d = 30, 10, 5, 55
    X, y = np.repeat([1, 1, 0, 0], [a, b, c, d]), np.repeat([1, 0, 1, 0], [a, b, c, d])
    expected = 100 * (a * d - c * b) ** 2 / ((a + c) * (b + d) * (a + b) * (c + d))
    assert compute_chi_square(X[:, None].astype(np.float32), y) == pytest.approx([expected - 1])


def test_ranking_detects_a_feature_with_equal_class_means():
    X = np.random.default_rng(0).normal(size=(400, 4)).astype(np.float32)
    X[:, 0] *= 1e6
    assert rank_features(X, abs(X[:, 2]) > 0.7)[0] == 2
