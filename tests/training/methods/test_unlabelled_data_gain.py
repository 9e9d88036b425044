"""Each semi-supervised method outperforms its supervised base on a problem that meets its assumptions."""

import numpy as np
import pytest

from training.methods.registry import make_estimator

ROW_COUNT = 3000


def make_linear_boundary(rng):
    """Most rows are far from the decision boundary, so random labels are uninformative."""
    X = rng.random((ROW_COUNT, 2))
    return X, (X.sum(axis=1) > 1).astype(int)


def make_two_gaussians(rng):
    """Many weak features: few labels estimate the class direction poorly, and the clusters reveal it."""
    y = np.arange(ROW_COUNT) % 2
    return rng.normal(0.8 * y[:, None] - 0.4, 1, (ROW_COUNT, 40)), y


def make_independent_views(rng):
    """Each feature has 20 values that determine the class; the labelled rows cover only some."""
    y = np.arange(ROW_COUNT) % 2
    return 2 * rng.integers(10, size=(ROW_COUNT, 2)) + y[:, None], y


def make_misleading_views(rng):
    """Most features separate only the labelled rows; on those, the pool is a single cluster."""
    y = np.arange(ROW_COUNT) % 2
    X = rng.normal(0.5, 0.3, (ROW_COUNT, 9))
    X[:, :2] = rng.normal(y[:, None], 0.05, (ROW_COUNT, 2))
    X[:40, 2:] = rng.normal(y[:40, None], 0.25, (40, 7))
    return X, y


@pytest.mark.parametrize(
    ("name", "make_problem", "label_count", "parameters", "min_gain"),
    [
        ("entropy-dt", make_linear_boundary, 40, {}, 0.01),
        ("self-training-lr", make_two_gaussians, 6, {}, 0.02),
        (
            "co-training-rf",
            make_independent_views,
            30,
            {"n_trees": 20, "teacher_trees": 10, "growth": 1, "confidence": 0.7},
            0.03,
        ),
        ("sta", make_two_gaussians, 40, {"n_features": None}, 0.005),
        ("ssrf", make_misleading_views, 40, {"n_trees": 50}, 0.03),
    ],
)
def test_unlabelled_rows_improve_accuracy(name, make_problem, label_count, parameters, min_gain):
    gains = []
    for seed in range(3):
        X, y_true = make_problem(np.random.default_rng(seed))
        train, test = slice(2000), slice(2000, None)
        model = make_estimator(name, random_state=seed, **parameters)
        oracle = {"oracle": y_true.take} if name == "entropy-dt" else {}
        model.fit(X[train], np.where(np.arange(ROW_COUNT) < label_count, y_true, -1)[train], **oracle)
        same_labels = slice(label_count + getattr(model, "n_answers_", 0))
        base = model.supervised_base().fit(X[same_labels], y_true[same_labels])
        gains.append(model.score(X[test], y_true[test]) - base.score(X[test], y_true[test]))
    assert np.mean(gains) > min_gain
