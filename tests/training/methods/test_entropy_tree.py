import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from flowsift.errors import FlowsiftError
from training.methods import EntropyTree
from training.methods.entropy_tree import compute_smoothed_probabilities, select_smoothing


def make_column(values):
    return np.array(values, np.float32)[:, None]


def test_smoothed_probabilities_match_expected_values():
    tree = DecisionTreeClassifier().fit(make_column([0, 0, 0, 1]), [0, 0, 0, 1])
    # With 4 rows and smoothing=4, each leaf moves halfway from the root's (3/4, 1/4).
    np.testing.assert_allclose(
        compute_smoothed_probabilities(tree, 4), [[3 / 4, 1 / 4], [7 / 8, 1 / 8], [3 / 8, 5 / 8]]
    )


def test_noisy_labels_select_more_smoothing():
    rng = np.random.default_rng(0)
    X = rng.random((600, 2)).astype(np.float32)
    stripes = (X[:, 0] * 12).astype(int) % 2
    noisy = (X[:, 0] > 0.5) ^ (rng.random(600) < 0.25)
    selected = [select_smoothing(DecisionTreeClassifier(random_state=0), X, y, rng) for y in (stripes, noisy)]
    assert selected[0] <= 10 < 50 <= selected[1]


def test_queries_are_ordered_by_entropy_and_spread_over_leaves():
    # Three leaves: pure at 0, one to three at 1, even at 2.
    X = make_column([0] * 20 + [1] * 20 + [2] * 20 + [0, 1, 2] * 5)
    y = [0] * 20 + [0] * 5 + [1] * 15 + [0] * 10 + [1] * 10 + [-1] * 15
    model = EntropyTree(questions=4, random_state=0).fit(X, y)
    assert (model.stopped_, model.n_answers_) == ("no oracle", 0)
    assert X[model.questions_, 0].tolist() == [2, 1, 0, 2]
    assert model.questions_.min() >= 60


def make_problem():
    X = np.random.default_rng(0).random((500, 2)).astype(np.float32)
    y_true = (X.sum(axis=1) > 1).astype(int)
    return X, y_true, np.where(np.arange(500) < 20, y_true, -1)


def test_oracle_is_queried_once_for_each_of_200_pool_rows():
    X, y_true, y = make_problem()
    queries = []
    model = EntropyTree(random_state=0).fit(X, y, oracle=lambda rows: queries.append(rows) or y_true[rows])
    assert [len(rows) for rows in queries] == [20] * 10
    assert model.asked_.tolist() == np.concatenate(queries).tolist()
    assert len(set(model.asked_) - set(range(20))) == model.n_answers_ == 200
    assert model.tree_.tree_.n_node_samples[0] == 220


def test_oracle_may_abstain_or_return_a_new_class():
    X, _, y = make_problem()
    model = EntropyTree(rounds=99, random_state=0).fit(X, y, oracle=lambda rows: np.where(rows % 2, -1, 7))
    assert (model.stopped_, len(model.asked_), model.n_answers_) == ("no pool", 480, 240)
    assert model.classes_.tolist() == [0, 1, 7]


def test_oracle_result_of_wrong_length_is_rejected():
    X, _, y = make_problem()
    with pytest.raises(FlowsiftError, match="one label for each"):
        EntropyTree().fit(X, y, oracle=lambda rows: [0])
