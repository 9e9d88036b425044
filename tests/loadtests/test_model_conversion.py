import numpy as np
import pytest

from loadtests.model_conversion import convert_to_sklearn
from training.methods.drx import DRX


@pytest.mark.parametrize("class_count", [2, 3])
def test_rebuilt_estimator_matches_the_fitted_one(class_count):
    rng = np.random.default_rng(class_count)
    X = rng.normal(size=(400, 3)).astype(np.float32)
    y = (X > 0.5).sum(axis=1) % class_count
    X[rng.random(X.shape) < 0.1] = np.nan
    model = DRX(n_trees=3, boosting_rounds=3, smote_rows=0, random_state=0, n_jobs=1).fit(X[:200], y[:200])
    rebuilt = convert_to_sklearn(model.to_ensemble())
    np.testing.assert_allclose(rebuilt.predict_proba(X), model.predict_proba(X), atol=1e-6)
