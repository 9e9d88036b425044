import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowsift.datasets.rows import DeduplicatedRows, LabelSource
from flowsift.features.matrix import FeatureMatrix
from training.pipeline.validation import plan_validation
from training.splitting.rows import hide_labels, make_stratified_folds, split_holdout


def make_rows(values, labels, times=None, origins=LabelSource.COLUMN):
    count = len(values)
    features = FeatureMatrix(
        ("x",), (), np.array(values, np.float32)[:, None], np.empty((count, 0), np.uint32)
    )
    times = np.full(count, np.nan) if times is None else np.array(times, float)
    origins = np.broadcast_to(np.array(origins, np.int8), count)
    return DeduplicatedRows(
        features, features.compute_row_hashes(), np.array(labels, object), origins, np.ones(count, int), times
    )


PAIRS = st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["benign", "dos", ""])), max_size=80)


@given(pairs=PAIRS, seed=st.integers(0, 9))
def test_rows_with_equal_features_are_never_in_both_sets(pairs, seed):
    rows = make_rows(*zip((0, "benign"), *pairs, strict=True)).deduplicate_rows()
    for train, test in [split_holdout(rows, 0.2, seed), *make_stratified_folds(rows, 3, seed)]:
        assert not set(rows.row_hashes[train]) & set(rows.row_hashes[test])
        assert rows.labelled[test].all()
    assert sorted(np.concatenate([test for _, test in make_stratified_folds(rows, 3, seed)])) == list(
        np.flatnonzero(rows.labelled)
    )


@given(pairs=PAIRS, seed=st.integers(0, 9))
def test_every_class_is_left_to_train_on(pairs, seed):
    rows = make_rows(*zip((0, "rare"), *pairs, strict=True)).deduplicate_rows()
    train, _ = split_holdout(rows, 0.5, seed)
    assert set(rows.labels[train]) - {""} == set(rows.labels) - {""}


@pytest.mark.parametrize("by_time", [False, True])
def test_single_row_class_that_shares_a_hash_stays_in_training(by_time):
    rows = make_rows([0, 1, 2, 3, 3], ["benign"] * 4 + ["rare"], times=[0, 1, 2, 3, 3])
    for seed in range(20):
        train, test = split_holdout(rows, 0.5, seed, by_time)
        assert {3, 4} <= set(train)
        assert len(test) > 0


def test_timestamped_holdout_is_the_latest_rows():
    rows = make_rows(range(40), ["benign", "dos"] * 20, times=range(40, 0, -1))
    ((_, test),) = plan_validation(rows, seed=0).splits
    assert test.tolist() == list(range(8))


def test_actively_selected_labels_are_not_used_for_validation():
    labels = ["benign", "dos"] * 20
    assert plan_validation(make_rows(range(40), labels, origins=LabelSource.CHOSEN), 0).splits == []
    plan = plan_validation(
        make_rows(range(40), labels, origins=[LabelSource.CHOSEN] * 30 + [LabelSource.AUDIT] * 10), 0
    )
    assert sorted(np.concatenate([test for _, test in plan.splits])) == list(range(30, 40))


def test_hide_labels_keeps_a_fraction_of_each_class_and_at_least_one():
    rows = hide_labels(make_rows(range(203), ["benign"] * 200 + ["u2r"] * 3), 0.05)
    assert sorted(rows.labels[rows.labelled]) == ["benign"] * 10 + ["u2r"]


def test_rows_with_conflicting_labels_are_held_out_proportionally():
    names = ["benign", "dos", "worm", "scan"]
    rows = make_rows([*range(4000), *np.repeat(range(-500, 0), 4)], names * 1500)
    _, test = split_holdout(rows)
    assert 300 < (test >= 4000).sum() < 500


def test_only_audit_validation_is_weighted_by_flow():
    labels = ["benign", "dos"] * 20
    assert plan_validation(make_rows(range(40), labels), 0).by_row
    assert not plan_validation(make_rows(range(40), labels, origins=LabelSource.AUDIT), 0).by_row
