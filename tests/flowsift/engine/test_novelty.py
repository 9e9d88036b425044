import pickle

import numpy as np
import pytest

from flowsift.engine.novelty import Novelty
from flowsift.errors import BundleError, FlowsiftError

E = np.e - 1  # whose log1p is 1


def make_arrays(**changes):
    """Columns 0 and 2 are numbers and column 1 a category. The clusters are at (0, 0) and (1, 2)."""
    values = {
        "number_feature": [0, 2],
        "unit": [1, 10],
        "low": [-3, -3],
        "high": [3, 3],
        "centre": [[0, 1], [0, 2]],
        "weight": [[2, 2], [1, 1]],
        "cap": [100, 5],
        "category_feature": [1],
        "code_cost": [[[0, 4], [4, 0], [20, 20]]],
        "base": [0, 1],
        "cost_knots": [0, 10, 20],
        "score_knots": [0, 0.5, 1],
    } | changes
    return {name: np.array(value, Novelty.ARRAYS[name][0]) for name, value in values.items()}


@pytest.mark.parametrize(
    ("row", "cost"),
    [
        ([0, 0, 0], 0),
        ([-E, 0, 10 * E], 2 + 1),
        ([E, 1, 10 * E], 1 + 1),
        ([1e30, 1, np.nan], 1 + 2 * (3 - 1) ** 2),
        ([0, 0, -1e30], 5),
        *[([0, code, 0], 20) for code in (2, 255, -1, 1e30, np.nan)],
    ],
)
def test_cost_and_score_follow_the_stored_format(row, cost):
    novelty, X = Novelty.from_arrays(make_arrays()), np.array([row], np.float32)
    assert novelty.compute_cost(X) == pytest.approx([cost], abs=1e-5)
    assert novelty.score(X) == pytest.approx([cost / 20], abs=1e-5)


@pytest.mark.parametrize("cluster_count", [1, 16, 17, 128])
def test_pruned_search_equals_exhaustive_search(cluster_count):
    rng = np.random.default_rng(cluster_count)
    arrays = make_arrays(
        centre=rng.normal(size=(2, cluster_count)),
        weight=rng.exponential(5, (2, cluster_count)),
        code_cost=rng.normal(4, 4, (1, 6, cluster_count)),
        base=rng.normal(3, 1, cluster_count),
        score_knots=[0.1, 0.5, 1],
    )
    novelty, X = Novelty.from_arrays(arrays), rng.normal(0, 9, (500, 3)).astype(np.float32)
    X[rng.random(X.shape) < 0.2], X[rng.random(X.shape) < 0.1] = 0, np.nan
    X[:, 1] = codes = rng.integers(6, size=len(X))
    z = (np.sign(X[:, ::2]) * np.log1p(abs(X[:, ::2]) / novelty.unit)).clip(-3, 3)
    terms = np.minimum(novelty.weight * (z[..., None] - novelty.centre) ** 2, novelty.cap[:, None])
    costs = (novelty.base + np.nansum(terms, axis=1) + novelty.code_cost[0, codes]).min(axis=1)
    np.testing.assert_allclose(novelty.compute_cost(X), costs, atol=1e-4)

    scores = np.interp(novelty.compute_cost(X), novelty.cost_knots, novelty.score_knots)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(novelty)).score(X), scores, atol=1e-12)
    min_scores = rng.random(len(X)).round(1)
    np.testing.assert_allclose(novelty.score(X, min_scores), np.maximum(scores, min_scores), atol=1e-12)


def test_contributions_sum_to_the_score():
    X = np.array([[-E, 0, 10 * E], [0, 0, 0], [np.nan, 9, 0]], np.float32)
    expected = [[0.1, 0, 0.05], [0, 0, 0], [0, 1, 0]]
    np.testing.assert_allclose(Novelty.from_arrays(make_arrays()).contributions(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    "overrides",
    [
        {"number_feature": [0, 3]},
        {"category_feature": [-1]},
        {"base": [0]},
        {"code_cost": np.empty((1, 0, 2))},
        {"unit": [0, 1]},
        {"centre": [[0, np.nan], [0, 2]]},
        {"low": [4, 4]},
        {"cap": [-1, 5]},
        {"cost_knots": [0, 20, 10]},
        {"score_knots": [0, 0.5, 1.5]},
    ],
    ids=lambda overrides: next(iter(overrides)),
)
def test_invalid_arrays_are_rejected(overrides):
    with pytest.raises(BundleError):
        Novelty.from_arrays(make_arrays(**overrides))


def test_missing_array_is_rejected():
    with pytest.raises(BundleError, match=r"\['cap'\] are missing"):
        Novelty.from_arrays({name: array for name, array in make_arrays().items() if name != "cap"})


def test_matrix_of_wrong_width_is_rejected():
    with pytest.raises(FlowsiftError, match="3 columns"):
        Novelty.from_arrays(make_arrays()).score(np.zeros((1, 2), np.float32))
