import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from training import compile_estimator
from training.methods import DRX


def make_noisy_classes(counts, seed=0):
    y = np.repeat(np.arange(len(counts)), counts)
    return np.random.default_rng(seed).normal(y[:, None], 1, (len(y), 3)).astype(np.float32), y


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_matches_voting_classifier_without_smote(voting):
    X, y = make_noisy_classes([80, 40, 20])
    model = DRX(voting=voting, smote_rows=0, n_trees=10, boosting_rounds=10, random_state=0).fit(X, y)
    seed = model.tree_.random_state
    estimators = [
        ("tree", DecisionTreeClassifier(random_state=seed)),
        ("forest", RandomForestClassifier(10, random_state=seed)),
        ("booster", XGBClassifier(n_estimators=10, random_state=seed, n_jobs=1)),
    ]
    reference = VotingClassifier(estimators, voting=voting)
    X_test, _ = make_noisy_classes([100] * 3, seed=1)
    np.testing.assert_array_equal(model.predict(X_test), reference.fit(X, y).predict(X_test))
    np.testing.assert_allclose(
        compile_estimator(model).predict_proba(X_test), model.predict_proba(X_test), atol=1e-5
    )


def test_smote_increases_minority_class_recall():
    X, y = make_noisy_classes([600, 20])
    X_minority, _ = make_noisy_classes([0, 500], seed=1)
    recall = [
        DRX(smote_rows=rows, n_trees=20, random_state=0).fit(X, y).predict(X_minority).mean()
        for rows in (0, 2000)
    ]
    assert recall[1] > recall[0] + 0.1
