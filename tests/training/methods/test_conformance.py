"""Conformance tests that every method must pass."""

import pickle
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.utils.estimator_checks import parametrize_with_checks

from flowsift.errors import FlowsiftError
from training import compile_estimator
from training.methods import base_learners
from training.methods.registry import METHODS, make_estimator

FAST_PARAMETERS = {
    "entropy-dt": {},
    "self-training-lr": {},
    "co-training-rf": {"n_trees": 6, "teacher_trees": 4, "rounds": 2},
    "sta": {"boosting_rounds": 30},
    "ssrf": {"n_trees": 8},
    "drx": {"n_trees": 5, "boosting_rounds": 5},
    "auto": {},
}
CATEGORICAL_COLUMN = 1
parametrize_methods = pytest.mark.parametrize("name", METHODS)


@pytest.fixture(scope="module", autouse=True)
def _reduce_auto_tree_counts():
    """`auto` has no size hyperparameter, and this module fits it hundreds of times."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base_learners, "TREE_COUNT", 5)
        patch.setattr(base_learners, "BOOSTING_ROUNDS", 5)
        yield


def make_fast_estimator(name, **parameters):
    return make_estimator(
        name, **{"categorical": [CATEGORICAL_COLUMN], "random_state": 0} | FAST_PARAMETERS[name] | parameters
    )


def make_flows(n_classes, row_count=600, seed=0):
    """Return rows with a heavy-tailed, a categorical, a partly missing, a constant and an all-NaN column."""
    rng = np.random.default_rng(seed)
    y = np.arange(row_count) % n_classes
    X = rng.normal(y[:, None], 0.3, (row_count, 8))
    X[:, 0] = np.exp(4 * X[:, 0])
    X[:, CATEGORICAL_COLUMN] = np.where(rng.random(row_count) < 0.8, 7 * y, 255)
    X[rng.random(row_count) < 0.2, 2] = np.nan
    X[:, 3], X[:, 4] = 5, np.nan
    return X.astype(np.float32), y


def hide_labels(y, labelled_count=100):
    return np.where(np.arange(len(y)) < labelled_count, y, -1)


@cache
def fit_cached_model(name, n_classes):
    X, y = make_flows(n_classes)
    return make_fast_estimator(name).fit(X, hide_labels(y))


@parametrize_with_checks(
    [make_fast_estimator(name, categorical=()) for name in METHODS],
    expected_failed_checks=lambda _: {
        "check_classifiers_classes": "uses -1 as a class; here it marks an unlabelled row"
    },
    xfail_strict=True,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@parametrize_methods
@pytest.mark.parametrize("n_classes", [2, 5])
def test_fits_binary_and_multiclass_data(name, n_classes):
    X, y = make_flows(n_classes, seed=1)
    assert fit_cached_model(name, n_classes).score(X, y) > 0.9


@parametrize_methods
@pytest.mark.parametrize("n_classes", [2, 5])
def test_compiled_probabilities_match_on_edge_case_rows(name, n_classes):
    X, _ = make_flows(n_classes, seed=1)
    X[:50, CATEGORICAL_COLUMN] = np.arange(50, 100)
    X[50:100, 5:] = np.nan
    X[100:110, 0], X[110:120, 5] = 1e30, -1e30
    X[120:130, 3:5] = -2
    model = fit_cached_model(name, n_classes)
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(compile_estimator(model).predict_proba(X), probabilities, atol=1e-5)


@parametrize_methods
@settings(max_examples=12)
@given(data=st.data())
def test_any_small_matrix_fits_and_compiles(name, data):
    values = st.sampled_from([0, 0.5, 1, 1 + 2**-23, -3, 7, 1e30, -1e30, np.nan])
    shape = data.draw(st.tuples(st.integers(2, 30), st.integers(1, 4)))
    X = data.draw(arrays(np.float32, shape, elements=values.map(np.float32), fill=st.nothing()))
    y = data.draw(arrays(int, len(X), elements=st.integers(-1, 2), fill=st.nothing()))
    y[:2] = 0, 1
    model = make_fast_estimator(name, categorical=()).fit(X, y)
    np.testing.assert_allclose(compile_estimator(model).predict_proba(X), model.predict_proba(X), atol=1e-5)


@parametrize_methods
def test_class_with_one_labelled_row_is_kept(name):
    X, y = make_flows(3)
    labels = hide_labels(np.where(y == 2, -1, y))
    labels[2] = 9
    model = make_fast_estimator(name).fit(X, labels)
    assert model.classes_.tolist() == [0, 1, 9]
    assert model.score(X[y < 2], y[y < 2]) > 0.9
    np.testing.assert_allclose(compile_estimator(model).predict_proba(X), model.predict_proba(X), atol=1e-5)


@parametrize_methods
def test_string_class_labels_are_supported(name):
    X, y = make_flows(3)
    names = np.array(["benign", "dos", "probe", -1], object)
    predicted = make_fast_estimator(name).fit(X, names[hide_labels(y)]).predict(X)
    np.testing.assert_array_equal(predicted, names[fit_cached_model(name, 3).predict(X)])


@parametrize_methods
def test_seeded_model_is_independent_of_thread_count(name):
    X, y = make_flows(5)
    first, second = (
        fit_cached_model(name, 5).to_ensemble(),
        make_fast_estimator(name, n_jobs=3).fit(X, hide_labels(y)).to_ensemble(),
    )
    np.testing.assert_equal(first.to_arrays(), second.to_arrays())


@parametrize_methods
def test_supervised_base_equals_fit_without_unlabelled_rows(name):
    X, y = make_flows(5)
    base = make_fast_estimator(name).supervised_base() or make_fast_estimator(name)
    without_pool = make_fast_estimator(name).fit(X[:100], y[:100])
    np.testing.assert_array_equal(base.fit(X, hide_labels(y)).predict_proba(X), without_pool.predict_proba(X))


@parametrize_methods
def test_fit_does_not_mutate_input_and_model_pickles(name):
    X, y = make_flows(2)
    y = hide_labels(y)
    X.flags.writeable = y.flags.writeable = False
    model = pickle.loads(pickle.dumps(make_fast_estimator(name).fit(X, y)))
    np.testing.assert_array_equal(model.predict_proba(X), fit_cached_model(name, 2).predict_proba(X))


@parametrize_methods
def test_invalid_training_data_is_rejected(name):
    X, y = make_flows(2)
    with pytest.raises(FlowsiftError, match="no labels"):
        make_fast_estimator(name).fit(X, hide_labels(y, 0))
    with pytest.raises(FlowsiftError, match="one class"):
        make_fast_estimator(name).fit(X, hide_labels(y, 1))
    with pytest.raises(FlowsiftError, match="integer codes from 0 to 255, not"):
        make_fast_estimator(name, categorical=[0]).fit(X, y)
    with pytest.raises(FlowsiftError, match=r"column indices from 0 to 7, not \[8\]"):
        make_fast_estimator(name, categorical=[8]).fit(X, y)


@parametrize_methods
@pytest.mark.parametrize("value", ["many", -1.5, [3], float("nan")])
def test_invalid_parameter_is_named_in_error(name, value):
    for parameter in set(make_fast_estimator(name).get_params()) - {"categorical"}:
        with pytest.raises(FlowsiftError, match=f"^{parameter} must be"):
            make_fast_estimator(name, **{parameter: value})


def test_unknown_name_error_lists_valid_names():
    with pytest.raises(FlowsiftError, match="ssrf"):
        make_estimator("forest")
    with pytest.raises(FlowsiftError, match="n_trees"):
        make_estimator("ssrf", trees=3)


def test_listing_methods_imports_neither_sklearn_nor_numba():
    code = "import sys, training.methods as m; print(*m.METHODS, {'sklearn', 'numba'} & set(sys.modules))"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout.split() == [*METHODS, "set()"]
