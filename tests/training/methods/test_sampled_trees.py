"""The sampled tree learners against scikit-learn and XGBoost, which `auto` uses for small training sets."""

import numpy as np
import pytest

from flowsift.engine import Engine
from training.compiling import build_voting_ensemble, compile_member
from training.methods import base_learners
from training.methods.base_learners import BASE_LEARNERS
from training.methods.sampled_trees.model import TreeModel
from training.preprocessing.transforms import QuantileTransform


def make_rows(row_count, class_count, seed):
    """Heavy-tailed and discrete features, an informative missing value, and 3% label noise."""
    rng = np.random.default_rng(seed)
    X = np.c_[rng.lognormal(0, 3, (row_count, 6)), rng.integers(4, size=row_count)].astype(np.float32)
    X[rng.random(row_count) < 0.2, 2] = np.nan
    y = ((X[:, 0] > X[:, 1]) + 2 * np.isnan(X[:, 2]) + (X[:, 6] == 3)) % class_count
    return X, np.where(rng.random(row_count) < 0.03, rng.integers(class_count, size=row_count), y)


@pytest.fixture
def fit_learner(monkeypatch):
    def fit(name, X, y, *, is_sampled=True, thread_count=1, seed=0):
        monkeypatch.setattr(base_learners, "SAMPLED_TREES_MIN_ROWS", 0 if is_sampled else len(y) + 1)
        quantiles = QuantileTransform(X, np.random.default_rng(0))
        learner = BASE_LEARNERS[name](X, y, quantiles, 0.3, seed, thread_count)
        assert isinstance(learner, TreeModel) == is_sampled
        return learner

    return fit


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("name", BASE_LEARNERS)
def test_brier_score_matches_the_library_and_the_engine_agrees(fit_learner, name, class_count):
    (X, y), (X_test, y_test) = make_rows(5_000, class_count, 0), make_rows(3_000, class_count, 1)
    X_test[::50, 0] = np.nan  # never missing in training
    sampled, library = (fit_learner(name, X, y, is_sampled=is_sampled) for is_sampled in (True, False))
    sampled_loss, library_loss = (
        ((learner.predict_proba(X_test) - np.eye(class_count)[y_test]) ** 2).sum(axis=1).mean()
        for learner in (sampled, library)
    )
    assert sampled_loss < 1.1 * library_loss
    engine = Engine(build_voting_ensemble([compile_member(sampled)], X.shape[1], class_count))
    np.testing.assert_allclose(engine.predict_proba(X_test), sampled.predict_proba(X_test), atol=1e-5)


@pytest.mark.parametrize("name", BASE_LEARNERS)
def test_model_depends_on_the_seed_and_not_on_the_thread_count(fit_learner, name):
    X, y = make_rows(1_000, 3, 0)
    single, threaded, reseeded = (
        fit_learner(name, X, y, **options).predict_proba(X / 2)
        for options in ({}, {"thread_count": 3}, {"seed": 1})
    )
    np.testing.assert_array_equal(single, threaded)
    assert not np.array_equal(single, reseeded)


def test_extra_trees_route_every_raw_training_row_to_its_own_class(fit_learner):
    X, y = make_rows(3_000, 4, 0)
    np.testing.assert_array_equal(fit_learner("extra trees", X, y).predict_proba(X), np.eye(4)[y])


@pytest.mark.parametrize("name", BASE_LEARNERS)
def test_sampling_keeps_a_class_of_five_rows(fit_learner, name):
    X, y = make_rows(20_000, 2, 0)
    X[:5, 3:5], y[:5] = -1, 2
    assert (fit_learner(name, X, y).predict_proba(X[:5]).argmax(axis=1) == 2).all()


def test_row_outside_the_sample_is_split_from_equal_rows(fit_learner):
    X, y = np.zeros((10_000, 2), np.float32), np.arange(10_000) % 2
    X[1, 0] = 1
    probabilities = fit_learner("extra trees", X, y).predict_proba(X[:2])
    np.testing.assert_allclose(probabilities, [[0.5, 0.5], [0, 1]], atol=1e-3)
