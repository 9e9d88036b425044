import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

from training.compiling import (
    Stump,
    build_linear_member,
    build_stumps_member,
    build_voting_ensemble,
    compile_member,
)


@pytest.fixture(scope="session")
def matrix():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 4)).astype(np.float32)
    X[rng.random(X.shape) < 0.05] = np.nan
    return X


@pytest.fixture(scope="session")
def ensemble(matrix):
    """Every member type, with trees too deep for full SIMD traversal. The last feature is unused."""
    rng, X = np.random.default_rng(1), matrix[:2500, :3]
    y = (X > 0).sum(axis=1) % 3
    y = np.where(rng.random(len(y)) < 0.3, rng.integers(0, 3, len(y)), y)
    members = [
        compile_member(RandomForestClassifier(4, min_samples_leaf=2, random_state=0).fit(X, y)),
        compile_member(XGBClassifier(n_estimators=3, max_depth=3, n_jobs=1).fit(X, y)),
        compile_member(
            XGBClassifier(n_estimators=2, max_depth=20, min_child_weight=0, n_jobs=1).fit(X, y == 1),
            classes=[0, 2],
        ),
        build_linear_member(rng.normal(size=(3, 3)), [0, 1, 2], log=[True, False, True]),
        build_stumps_member(
            [Stump(k % 3, *rng.normal(size=(2, 3)), rng.normal()) for k in range(9)], [0, 0, 0]
        ),
    ]
    return build_voting_ensemble(members, 4, 3, weights=[3, 1, 1, 2, 1])
