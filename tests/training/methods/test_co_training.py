import numpy as np
import pytest

from training.methods import CoTrainingForests
from training.methods.co_training import split_views


@pytest.mark.parametrize(
    ("importances", "views"),
    [
        ([3, 8, 1, 5, 7, 2, 6, 4], [[1, 2, 4, 5], [0, 3, 6, 7]]),
        ([1, 3, 2], [[0, 1], [2]]),
        ([1, 2], [[1], [0]]),
        ([1], [[0], [0]]),
    ],
)
def test_views_match_expected_partition(importances, views):
    assert [view.tolist() for view in split_views(np.array(importances))] == views


def test_each_forest_labels_rows_for_the_other():
    # The first feature determines the class. The second does at 0 and 2, and is uninformative at 1.
    labelled_rows = [[0, 0]] * 40 + [[0, 1]] * 40 + [[1, 1]] * 40 + [[1, 2]] * 40
    pool = [[1, 1], [0, 0], [1, 0]]
    model = CoTrainingForests(n_trees=2, random_state=0).fit(
        labelled_rows + pool, [0] * 80 + [1] * 80 + [-1] * 3
    )
    assert [view.tolist() for view in model.views_] == [[0], [1]]
    # On the last row the second forest is confident too, but outvoted.
    assert model.labels_[:, 160:].tolist() == [[-1, 0, -1], [1, 0, 1]]
    assert (model.stopped_, model.n_iter_) == ("no pool", 1)


def test_pseudo_labels_follow_labelled_class_proportions():
    y_true = np.r_[[0] * 30, [1] * 10, np.arange(1000) % 2]
    y = np.where(np.arange(1040) < 40, y_true, -1)
    model = CoTrainingForests(rounds=3, growth=0.5, n_trees=2, random_state=0).fit(np.c_[y_true, y_true], y)
    for labels in model.labels_:
        assert np.bincount(labels[labels >= 0]).tolist() == [30 + 3 * 15, 10 + 3 * 5]
        np.testing.assert_array_equal(labels[labels >= 0], y_true[labels >= 0])


def test_low_confidence_adds_no_pseudo_labels():
    model = CoTrainingForests(n_trees=2, random_state=0).fit(np.zeros((60, 2)), [0, 1] * 20 + [-1] * 20)
    assert (model.stopped_, model.n_iter_) == ("no change", 0)
