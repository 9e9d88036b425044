from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from flowsift.engine import Engine
from flowsift.engine.ensemble import Ensemble
from flowsift.scoring.verdicts import classify_rows
from training import compile_estimator
from training.methods.auto.mixture import fit_clusters
from training.methods.auto.novelty import calibrate_novelty, fit_novelty
from training.methods.base import FitError
from training.methods.base_learners import fit_extra_trees
from training.methods.registry import make_estimator
from training.preprocessing.transforms import QuantileTransform

CATEGORICAL_COLUMN, UNKNOWN_INDEX = 5, 2


def make_traffic(benign, attack_count, seed=0):
    """Attacks differ in the first column alone."""
    rng = np.random.default_rng(seed)
    y = np.repeat([0, 1], [benign, attack_count])
    X = np.exp(rng.normal(5, 0.5, (len(y), 6)))
    X[:, 0] *= 1 + 200 * y
    X[:, CATEGORICAL_COLUMN] = rng.integers(3, size=len(y))
    return X.astype(np.float32), y


def make_novel_flows(count=50):
    X, _ = make_traffic(count, 0, seed=2)
    X[:, 1:3] *= 1000
    return X


def make_auto(**parameters):
    return make_estimator("auto", categorical=[CATEGORICAL_COLUMN], random_state=0, **parameters)


@cache
def fit_cached_model():
    return make_auto().fit(*make_traffic(2000, 200))


def test_novel_flow_is_classified_unknown_after_serialisation():
    engine = Engine(Ensemble.from_arrays(*fit_cached_model().to_ensemble().to_arrays()))
    assert (fit_cached_model().predict(make_novel_flows()) == 0).all()
    assert (classify_rows(engine, make_novel_flows())[0] == UNKNOWN_INDEX).all()
    assert (classify_rows(engine, make_traffic(0, 50, seed=1)[0])[0] == 1).all()
    contributions = engine.contributions(make_novel_flows(), np.full(50, UNKNOWN_INDEX))
    assert set(np.argsort(contributions.mean(axis=0))[-2:]) == {1, 2}
    assert "2,000 rows labelled benign" in fit_cached_model().description_


def test_novelty_false_alarm_rate_is_below_one_per_thousand():
    scores = fit_cached_model().novelty_.score(make_traffic(50_000, 0, seed=1)[0])
    assert (scores >= 0.5).mean() < 0.001
    assert np.median(scores) < 0.05


def test_novelty_false_alarm_rate_is_low_on_bursty_traffic():
    def make_bursts(count, seed):
        rng = np.random.default_rng(seed)
        logs = np.repeat(rng.normal(5, 1, (count, 12)), 50, axis=0)
        return np.exp(rng.normal(logs, 0.01)).astype(np.float32)

    X = np.vstack([make_bursts(30, seed=0), 1e4 * make_bursts(1, seed=1)])
    model = make_estimator("auto", random_state=0).fit(X, np.repeat([0, 1], [1500, 50]))
    # 30 bursts cannot resolve a rate far below 1/30. Random folds would flag nearly every new burst.
    assert (model.novelty_.score(make_bursts(200, seed=2)) >= 0.5).mean() < 0.1
    assert model.novelty_.score(make_bursts(10, seed=3) / 1000).min() >= 0.5


def test_unseen_category_is_novel_and_missing_value_is_not():
    X, _ = make_traffic(200, 0, seed=1)
    X[:100, CATEGORICAL_COLUMN], X[100:, 1:4] = 200, np.nan
    scores = fit_cached_model().novelty_.score(X)
    assert scores[:100].min() >= 0.5 > scores[100:].max()


def fit_with_pool(benign_label_count, *pools, **parameters):
    X, y = make_traffic(benign_label_count, 50)
    return make_auto(**parameters).fit(
        np.vstack([X, *pools]), np.append(y, np.full(sum(map(len, pools)), -1))
    )


def test_unlabelled_rows_provide_novelty_for_few_labels():
    pool = make_traffic(2000, 0, seed=3)[0]
    model = fit_with_pool(100, pool)
    engine = compile_estimator(model)
    assert (classify_rows(engine, make_novel_flows())[0] == UNKNOWN_INDEX).all()
    assert (
        (classify_rows(engine, make_traffic(5000, 0, seed=1)[0])[0] > 0).mean() <= model.alert_rate_ == 0.02
    )
    assert "unlabelled rows that appear benign" in model.description_
    assert fit_with_pool(100, pool, use_pool=False).novelty_ is None
    assert fit_with_pool(29, pool).novelty_ is None


@pytest.mark.parametrize("benign_label_count", [60, 400])
def test_attacks_that_dominate_unlabelled_rows_stay_novel(benign_label_count):
    known_attacks = make_traffic(0, 3000, seed=4)[0]
    model = fit_with_pool(
        benign_label_count, make_traffic(500, 0, seed=3)[0], make_novel_flows(3000), known_attacks
    )
    assert model.novelty_.score(make_novel_flows()).min() >= 0.5
    assert model.novelty_.score(known_attacks).min() >= 0.5
    assert (model.novelty_.score(make_traffic(2000, 0, seed=1)[0]) >= 0.5).mean() < 0.03


def test_contamination_keeps_a_dense_attack_out_of_the_baseline():
    X = np.random.default_rng(0).permutation(np.vstack([make_traffic(2000, 0)[0], make_novel_flows(50)]))

    def compute_detection_rate(contamination):
        engine = compile_estimator(make_auto(contamination=contamination).fit(X, np.zeros(len(X), int)))
        assert classify_rows(engine, make_traffic(2000, 0, seed=1)[0])[0].mean() < 0.05
        return classify_rows(engine, make_novel_flows(500)[50:])[0].mean()

    assert compute_detection_rate(0.03) == 1 > 0.5 > compute_detection_rate(0)


@pytest.mark.parametrize(("row_count", "label", "novelty"), [(299, 0, True), (400, 1, True), (400, 0, False)])
def test_one_class_needs_a_benign_baseline(row_count, label, novelty):
    with pytest.raises(FitError, match=r"one class only.*needs 300 distinct rows"):
        make_auto(novelty=novelty).fit(make_traffic(row_count, 0)[0], np.full(row_count, label))


@pytest.mark.parametrize(
    ("benign", "novelty", "expected_text"),
    [(299, True, "needs 300 distinct rows"), (400, False, "turned off")],
)
def test_description_explains_absent_novelty_member(benign, novelty, expected_text):
    model = make_auto(novelty=novelty).fit(*make_traffic(benign, 20))
    assert compile_estimator(model).novelty(make_novel_flows()) is None
    assert expected_text in model.description_


def test_score_adds_the_odds_of_both_signals():
    ensemble = fit_cached_model().to_ensemble()
    X = make_traffic(500, 0, seed=1)[0] * np.exp(
        np.random.default_rng(0).uniform(0, [3, 1, 1, 0, 0, 0], (500, 6))
    )
    engine = Engine(Ensemble.from_arrays(*ensemble.to_arrays()))
    attack, novelty = engine.predict_proba(X)[:, 1], engine.novelty(X)
    odds = attack / (1 - attack) + novelty / (1 - novelty) * (
        1 + ensemble.novelty_interaction * attack / (1 - attack)
    )
    labels, scores = classify_rows(engine, X)
    np.testing.assert_allclose(scores, odds / (1 + odds), atol=1e-4)
    higher_score = np.maximum(attack, novelty)
    assert set(labels[(higher_score < 0.49) & (scores >= 0.5)]) == {UNKNOWN_INDEX}
    without_interaction = Engine(replace(ensemble, novelty_interaction=None))
    np.testing.assert_allclose(classify_rows(without_interaction, X)[1], higher_score, atol=2e-6)


@pytest.mark.parametrize("alert_rate", [0.002, 0.04])
def test_stationary_costs_alert_at_the_alert_rate(alert_rate):
    X = make_traffic(22_000, 0)[0]
    clusters = fit_clusters(X[:2000], [CATEGORICAL_COLUMN], np.random.default_rng(0))
    costs = clusters.compute_cost(X[2000:])
    scores = calibrate_novelty(clusters, costs, costs, alert_rate).score(X[2000:])
    assert (scores >= 0.5).mean() == pytest.approx(alert_rate, rel=0.1)
    with_drift = calibrate_novelty(clusters, costs, costs - 2, alert_rate).score(X[2000:])
    assert (with_drift >= 0.5).mean() < alert_rate / 2


def test_benign_rows_of_equal_cost_do_not_alert():
    X = np.ones((400, 6), np.float32)
    X[:, 0] = np.nextafter(1, 2, dtype=np.float32) ** (np.arange(400) % 4)
    novelty = fit_novelty(X, [CATEGORICAL_COLUMN], 0.001, np.random.default_rng(0))
    assert novelty.score(X).max() < 0.01 and novelty.score(9 * X).min() >= 0.5


def test_cross_validation_weights_the_most_accurate_learner():
    # On a checkerboard no single split reduces impurity, so shallow greedy trees underfit.
    X = np.random.default_rng(0).uniform(0, 6, (1500, 2))
    weights = make_estimator("auto", random_state=0).fit(X, X.astype(int).sum(axis=1) % 2).weights_
    assert weights["extra trees"] > 0.7


def test_extra_trees_thresholds_follow_heavy_tailed_distribution():
    rng = np.random.default_rng(0)
    X = np.exp(rng.normal(0, 6, (3000, 4))).astype(np.float32)
    y = ((X[:, 0] > 0.01) & (X[:, 1] < 1)).astype(int)
    forest = fit_extra_trees(X[:150], y[:150], QuantileTransform(X, rng), 0.3, 0, 1)
    assert forest.score(X[:150], y[:150]) == 1
    assert forest.score(X[150:], y[150:]) > 0.96
