"""The steps that trials are made of, and what each protocol lets through."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier

from training.experiments.datasets import WUSTL, load_train_test_split
from training.experiments.report_sections import format_cell
from training.experiments.results import LEAK_FREE_PROTOCOL, PAPER_PROTOCOL, TrialResult, TrialResultSet
from training.experiments.studies import drx, linear_vs_nonlinear, scenarios, tri_adaboost
from training.experiments.trials import (
    TrainTestSplit,
    TrialModel,
    compare_with_baseline,
    tune_estimator,
)
from training.splitting.labels import compute_stratified_order, make_shuffled_folds

LABELS = st.lists(st.sampled_from(["benign"] * 6 + ["dos", "dos", "probe"]), min_size=10, max_size=200).map(
    lambda names: np.array(names, object)
)


def make_gaussian_split(rows=600):
    X = np.random.default_rng(0).normal(size=(2 * rows, 3)).astype(np.float32)
    y = np.array(["attack", "benign"] * rows, object)
    X[y == "attack", 0] += 2
    return TrainTestSplit(X[:rows], y[:rows], X[rows:], y[rows:])


@given(LABELS, st.integers(3, 200))
def test_every_prefix_of_stratified_order_is_stratified(labels, count):
    order = compute_stratified_order(labels, seed=0)
    assert sorted(order) == list(range(len(labels)))
    drawn = Counter(labels[order[:count]])
    for name, size in Counter(labels).items():
        assert drawn[name] >= 1
        assert abs(drawn[name] - drawn.total() * size / len(labels)) <= 2


@given(LABELS)
def test_shuffled_folds_test_each_row_once(labels):
    folds = make_shuffled_folds(labels, 5, seed=0)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(labels)))
    assert all(sorted([*train, *test]) == list(range(len(labels))) for train, test in folds)


@pytest.mark.parametrize("method", ["self-training-lr", "sta"])
def test_hidden_labels_do_not_affect_results(method):
    split, labelled_indices = make_gaussian_split(), np.arange(40)
    relabelled = TrainTestSplit(split.X, np.r_[split.y[:40], split.y[:39:-1]], split.X_test, split.y_test)
    first, second = (
        TrialModel(split.create_estimator(method, 0), variant, labelled_indices).evaluate_split()
        for variant in (split, relabelled)
    )
    assert (first["confusion"], first["roc"]) == (second["confusion"], second["roc"])


def test_baseline_gets_one_label_per_oracle_answer():
    split = make_gaussian_split()
    estimator = split.create_estimator("entropy-dt", 0, rounds=3, questions=10)
    results = compare_with_baseline(estimator, split, 40, "entropy-dt", 0, dataset="", setting="")
    assert [result.labels for result in results] == [70, 70]


def test_classifier_without_probabilities_is_scored_by_margin():
    split = make_gaussian_split()
    model = TrialModel(RidgeClassifier(), split)
    metrics = model.evaluate_split()["metrics"]
    assert metrics["accuracy"] == np.mean(
        model.class_names[model.estimator.predict(split.X_test)] == split.y_test
    )
    assert metrics["auc"] == pytest.approx(0.92, abs=0.03)  # two deviations apart


@pytest.mark.parametrize("values", [[1, 25], [25, 1]])
def test_grid_search_selects_the_more_accurate_parameter(values):
    assert (
        tune_estimator(KNeighborsClassifier(), {"n_neighbors": values}, [make_gaussian_split()]).n_neighbors
        == 25
    )


def test_cell_shows_mean_and_sample_standard_deviation():
    row = {"dataset": "", "setting": "", "method": "", "labels": 0}
    results = TrialResultSet(
        [TrialResult(**row, seed=0, metrics={"accuracy": value}) for value in (0.9, 0.8, None, 1)]
    )
    assert [format_cell(results, "accuracy"), format_cell(results, "mcc")] == ["90.00 ± 10.00", "-"]


def test_paper_metrics_match_manual_calculation():
    confusion = {"counts": [[90, 10], [5, 15]]}
    assert list(tri_adaboost.compute_paper_metrics(confusion).values()) == [
        90 / 95,
        90 / 100,
        15 / 25,
        5 / 20,
    ]
    assert list(linear_vs_nonlinear.compute_binary_metrics(confusion).values()) == [
        15 / 20,
        15 / 25,
        30 / 45,
        0.9,
    ]
    rates = drx.compute_one_vs_rest_metrics({"counts": [[80, 0, 0], [10, 0, 0], [0, 0, 10]]})
    assert {name: rate.tolist() for name, rate in rates.items()} == {
        "accuracy": [0.9, 0.9, 1],
        "false_positive_rate": [0.5, 0, 0],
        "false_negative_rate": [0, 1, 0],
    }


def test_held_out_rows_are_never_trained_on(data):
    train, test = load_train_test_split(data, WUSTL, seed=0)
    assert not np.isin(test.row_hashes, train.row_hashes).any()
    assert len(test) / len(train) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(("protocol", "leaks"), [(PAPER_PROTOCOL, True), (LEAK_FREE_PROTOCOL, False)])
def test_only_paper_protocol_tests_on_training_rows(data, protocol, leaks):
    split = tri_adaboost.build_sampled_split(
        data, tri_adaboost.SampleSizes(400, 2000, 3000), protocol, seed=0
    )
    assert bool({row.tobytes() for row in split.X} & {row.tobytes() for row in split.X_test}) == leaks
    benign_fractions = [
        np.mean(labels == "benign") for labels in (split.y[:400], split.y[400:], split.y_test)
    ]
    assert benign_fractions == pytest.approx([0.75, 0.7, 5 / 6])


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("source", [WUSTL, scenarios.UNSW])
def test_only_paper_protocol_uses_row_numbers(data, source, shared):
    paper, leak_free = (
        set(scenarios.load_scenario_rows(data, [source], shared, protocol, 50).features.names)
        for protocol in (PAPER_PROTOCOL, LEAK_FREE_PROTOCOL)
    )
    assert set() < paper - leak_free <= {"id", "Packet_num", "Sport"}
    assert not leak_free & {"id", "Packet_num", "Sport"}
