import numpy as np
import pytest
from scipy.stats import norm
from sklearn.tree import DecisionTreeClassifier

from training.methods import SemiSupervisedForest
from training.methods.ssrf import kernels
from training.preprocessing.binning import BIN_COUNT

UNIFORM_POSITIONS = np.linspace(0, 1, BIN_COUNT)
NO_ROWS = np.arange(0)


def build_histogram(bins, labels):
    counts = np.zeros((BIN_COUNT, max(labels) + 1))
    np.add.at(counts, (bins, labels), 1)
    return counts


def compute_posteriors(bins, labels, positions):
    out = np.empty((BIN_COUNT, max(labels) + 1))
    kernels.estimate_posteriors(build_histogram(bins, labels), positions, np.ones(BIN_COUNT), out)
    return out


def test_posteriors_match_gaussian_density_with_silverman_bandwidth():
    bins, labels = np.array([20, 60, 60, 110, 150, 200]), np.array([0, 0, 1, 1, 2, 2])
    bandwidth = 1.06 * UNIFORM_POSITIONS[bins].std() * 6**-0.2
    density = norm.pdf(UNIFORM_POSITIONS[:, None], UNIFORM_POSITIONS[bins], bandwidth) @ np.eye(3)[labels]
    expected = density / density.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(compute_posteriors(bins, labels, UNIFORM_POSITIONS), expected, atol=1e-4)


def test_categorical_bins_are_not_smoothed_and_distant_bins_get_the_prior():
    actual = compute_posteriors([3, 3, 3, 4], [0, 0, 1, 1], np.full(BIN_COUNT, np.nan))
    np.testing.assert_allclose(actual[[3, 4, 5]], [[2 / 3, 1 / 3], [0, 1], [1 / 2, 1 / 2]], atol=1e-5)
    np.testing.assert_allclose(
        compute_posteriors([0, 0, 0, 1], [0, 0, 0, 1], UNIFORM_POSITIONS)[200], [3 / 4, 1 / 4]
    )


def test_best_threshold_matches_expected_values():
    # Gini falls from 1/2 to (4 * 3/8 + 2 * 0) / 6 = 1/4.
    counts = build_histogram([2, 2, 2, 2, 9, 9], [0, 0, 0, 1, 1, 1])
    assert kernels.find_best_threshold(counts, np.array([2, 9]), 2, 9) == (pytest.approx(1 / 4), 5)


def test_tree_without_pool_matches_scikit_learn():
    rng = np.random.default_rng(0)
    bins = rng.integers(40, size=(4, 300), dtype=np.uint8)
    y = (bins[0] // 14 + (bins[1] > bins[2])) % 3
    rows = np.arange(300)
    nodes, counts = kernels.grow_tree(
        bins, np.tile(UNIFORM_POSITIONS, (4, 1)), y.astype(int), rows, NO_ROWS, 4, 0
    )
    reference = DecisionTreeClassifier(max_depth=2, random_state=0).fit(bins.T, y)
    truncated_nodes = nodes.copy()
    truncated_nodes[np.r_[nodes[1:3, 2], nodes[1:3, 2] + 1], 0] = kernels.LEAF
    leaf_counts = counts[kernels.find_leaves(truncated_nodes, bins, rows)]
    np.testing.assert_allclose(
        leaf_counts / leaf_counts.sum(axis=1, keepdims=True), reference.predict_proba(bins.T), atol=1e-6
    )
    np.testing.assert_array_equal(counts[kernels.find_leaves(nodes, bins, rows)].argmax(axis=1), y)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_split_feature_follows_unlabelled_clusters(order):
    # Both features separate the labelled rows, but the pool clusters around them only on feature 1.
    labelled = [50] * 3 + [200] * 3
    bins = np.array([labelled + list(range(105, 145)), labelled + [50, 200] * 20], np.uint8)
    rows, pool, labels = np.arange(6), np.arange(6, 46), np.repeat([0, 1], 3)
    assert kernels.find_best_split(
        bins, np.tile(UNIFORM_POSITIONS, (2, 1)), rows, labels, pool, np.array(order), 2
    ) == (
        1,
        124,
    )


def test_leaves_count_only_labelled_rows():
    rng = np.random.default_rng(0)
    bins, y = rng.integers(BIN_COUNT, size=(3, 500), dtype=np.uint8), rng.integers(3, size=50)
    rows = np.arange(50)
    nodes, counts = kernels.grow_tree(
        bins, np.tile(UNIFORM_POSITIONS, (3, 1)), y, rows, np.arange(50, 500), 2, 0
    )
    expected = np.zeros_like(counts)
    np.add.at(expected, (kernels.find_leaves(nodes, bins, rows), y), 1)
    is_leaf = nodes[:, 0] == kernels.LEAF
    np.testing.assert_array_equal(counts[is_leaf], expected[is_leaf])
    assert counts.sum(axis=1).min() >= 1


def test_semi_supervised_tree_is_kept_only_with_lower_out_of_bag_error():
    rng = np.random.default_rng(0)
    y = np.where(np.arange(400) < 80, np.arange(400) % 2, -1)
    X = rng.normal(np.arange(400)[:, None] % 2, 1, (400, 4))
    assert 0 < SemiSupervisedForest(n_trees=30, random_state=0).fit(X, y).n_semi_supervised_ < 30
    # No tree makes an error here, and a tie selects the supervised tree.
    X = np.arange(400)[:, None] % 2
    assert SemiSupervisedForest(n_trees=30, random_state=0).fit(X, y).n_semi_supervised_ == 0
