import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.semi_supervised import SelfTrainingClassifier

from training.methods import SelfTrainingLogistic


def make_problem():
    y = np.arange(300) % 3
    X = np.random.default_rng(0).normal(np.eye(3)[y] * 2, 1).astype(np.float32)
    return X, np.where(np.arange(300) < 30, y, -1)


def test_matches_scikit_learn_at_full_pool_weight():
    X, y = make_problem()
    model = SelfTrainingLogistic(C=1, pool_weight=1000).fit(X, y)
    reference = SelfTrainingClassifier(LogisticRegression(), threshold=0.8).fit(model.inputs_.transform(X), y)
    assert 100 < (model.transduction_ >= 0).sum() < 300
    np.testing.assert_array_equal(model.transduction_, reference.transduction_)
    np.testing.assert_allclose(model.model_.coef_, reference.estimator_.coef_, atol=0.02)


def test_no_confident_row_equals_supervised():
    X, y = make_problem()
    model = SelfTrainingLogistic(confidence=1, C=1).fit(X, y)
    assert (model.stopped_, model.n_iter_) == ("no change", 0)
    np.testing.assert_array_equal(model.predict_proba(X), model.supervised_base().fit(X, y).predict_proba(X))


def test_labels_are_preserved_and_pool_size_is_bounded():
    X, y = make_problem()
    transduction = SelfTrainingLogistic(confidence=0, pool_rows=50, random_state=0).fit(X, y).transduction_
    np.testing.assert_array_equal(transduction[:30], y[:30])
    assert (transduction[30:] >= 0).sum() == 50
