"""JAX compiles for seconds per network shape, so these tests share one, outside the conformance suite."""

import pickle
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks

from flowsift.errors import FlowsiftError
from training.methods import LadderNetwork

ESTIMATOR = LadderNetwork(hidden_layer_sizes=(8,), steps=300, random_state=0)


def make_clusters(seed, row_count=1000):
    """Two Gaussian clusters in 40 dimensions, and labels for only four rows, which misplace the boundary."""
    y = np.arange(row_count) % 2
    X = np.random.default_rng(seed).normal(20 + 0.9 * y[:, None], 1, (row_count, 40))
    return X, y, np.where(np.arange(row_count) < 4, y, -1)


@pytest.mark.parametrize("seed", range(2))
def test_denoising_unlabelled_rows_improves_accuracy(seed):
    X, _, labels = make_clusters(seed)
    X_test, y_test, _ = make_clusters(seed + 100)
    # A negligible weight keeps the pool in the scaler, so only the denoising cost differs.
    with_cost, without_cost = (
        clone(ESTIMATOR).set_params(denoising_weight=weight).fit(X, labels).score(X_test, y_test)
        for weight in (ESTIMATOR.denoising_weight, 1e-12)
    )
    assert with_cost > 0.98
    assert 1 - without_cost > 3 * (1 - with_cost)


def test_supervised_base_ignores_unlabelled_rows():
    X, _, labels = make_clusters(0)
    base = ESTIMATOR.supervised_base().set_params(steps=20)
    np.testing.assert_array_equal(
        clone(base).fit(X, labels).predict_proba(X), clone(base).fit(X[:4], labels[:4]).predict_proba(X)
    )


def test_pickled_model_predicts_each_row_independently():
    X, y, labels = make_clusters(0)
    X[5, 0], X[6, 1], X[:, 2] = np.nan, 1e30, 7
    names = np.array(["benign", "dos", -1], object)
    model = clone(ESTIMATOR).fit(X, names[labels])
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X[5:6]), probabilities[5:6])
    assert model.score(X, names[y]) > 0.9


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimators_unfitted,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_set_params,
    ],
)
def test_scikit_learn_checks_that_do_not_fit(check):
    check("LadderNetwork", ESTIMATOR)


@pytest.mark.parametrize("value", ["many", -1.5, (), (0,), float("nan")])
def test_invalid_parameter_is_named_in_error(value):
    for parameter in set(ESTIMATOR.get_params()) - {"categorical"}:
        with pytest.raises(FlowsiftError, match=f"^{parameter} must be"):
            LadderNetwork(**{parameter: value}).fit([[0], [1]], [0, 1])


def test_missing_jax_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(FlowsiftError, match="`ladder` extra"):
        LadderNetwork().fit([[0], [1]], [0, 1])
