from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC

from flowsift.errors import FlowsiftError
from training.methods import STA
from training.methods.tri_training import TriTraining, compute_joint_error, count_accepted_pseudo_labels


@pytest.mark.parametrize(
    ("error", "previous_error", "previous_size", "agreed", "expected"),
    [
        ("0.1", "0.5", 0, 1000, 4),  # l' = floor(0.25 + 1) = 1; ceil(0.5 / 0.1 - 1) = 4
        ("0.4", "0.5", 0, 1000, 6),  # l' = floor(4 + 1) = 5; ceil(2.5 / 0.4 - 1) = 6
        ("0.01", "0.1", 50, 300, 300),  # 3 wrong rows are fewer than 5
        ("0.01", "0.1", 50, 500, 499),
        ("0.01", "0.1", 50, 50, 0),  # no more rows than in the previous round
        ("0.09", "0.1", 9, 500, 0),  # the error decrease does not offset one more row
        ("0.1", "0.1", 5, 500, 0),
    ],
)
def test_accepted_count_matches_zhou_and_li_rule(error, previous_error, previous_size, agreed, expected):
    assert (
        count_accepted_pseudo_labels(Fraction(error), Fraction(previous_error), previous_size, agreed)
        == expected
    )


ERROR_RATES = st.fractions(Fraction(1, 1000), Fraction(1, 2))


@given(ERROR_RATES, ERROR_RATES, st.integers(1, 500), st.integers(0, 5000))
def test_accepted_set_is_no_smaller_and_has_fewer_expected_errors(one, other, previous_size, agreed):
    error, previous_error = sorted([one, other])
    if count := count_accepted_pseudo_labels(error, previous_error, previous_size, agreed):
        assert previous_size <= count <= agreed
        assert error * count < previous_error * previous_size


def test_joint_error_counts_agreed_rows_and_is_never_zero():
    first, second = np.array([0, 1, 1, 0]), np.array([0, 1, 1, 1])
    assert compute_joint_error(first, second, np.array([0, 1, 0, 1])) == Fraction(1, 3)
    assert compute_joint_error(first, second, first) == Fraction(1, 6)
    assert compute_joint_error(first, 1 - first, first) >= Fraction(1, 2)


def make_blobs(count, seed, feature_count=6):
    y = np.arange(count) % 2
    return np.random.default_rng(seed).normal(2 * y[:, None], 1, (count, feature_count)).astype(np.float32), y


def test_any_three_classifiers_can_be_tri_trained():
    X, y = make_blobs(400, 0)
    labels = np.where(np.arange(400) < 30, y, -1)
    model = TriTraining([SVC()] * 3, bootstrap=True, random_state=0).fit(X, labels)
    assert model.stopped_ == "no change"
    assert [learner.shape_fit_[0] - 30 for learner in model.learners_] == model.pseudo_labels_
    assert min(model.pseudo_labels_) > 0
    assert model.score(*make_blobs(500, 1)) > 0.95
    with pytest.raises(FlowsiftError, match="must hold 3 classifiers, not 1"):
        TriTraining([SVC()]).fit(X, labels)


def test_sta_selects_n_features():
    X, y = make_blobs(200, 0, feature_count=25)
    X[:, :7] = np.random.default_rng(1).normal(size=(200, 7))
    assert sorted(STA(boosting_rounds=2).fit(X, y).features_) == list(range(7, 25))
    assert len(STA(boosting_rounds=2, n_features=None).fit(X, y).features_) == 25
