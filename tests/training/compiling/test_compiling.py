"""Compiled models give the fitted estimators' probabilities."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from flowsift.engine import Engine
from flowsift.engine.ensemble import Ensemble
from flowsift.errors import FlowsiftError
from flowsift.models.store import ModelStore
from training import compile_estimator
from training.compiling import (
    Stump,
    build_linear_member,
    build_stumps_member,
    build_voting_ensemble,
    compile_member,
    to_ensemble,
)
from training.compiling.verification import verify_engine
from training.methods import DRX, EntropyTree

FEATURE_COUNT = 5
SEEDS = st.integers(0, 2**31)


def make_booster(**parameters):
    return XGBClassifier(**{"n_estimators": 6, "n_jobs": 1, **parameters})


def make_voters():
    return [
        ("tree", DecisionTreeClassifier(random_state=0)),
        ("forest", RandomForestClassifier(5, random_state=0)),
        ("booster", make_booster()),
    ]


MODELS = {
    "tree": lambda: DecisionTreeClassifier(random_state=0),
    "best-first tree": lambda: DecisionTreeClassifier(max_leaf_nodes=40, random_state=0),
    "forest": lambda: RandomForestClassifier(5, min_samples_leaf=2, class_weight="balanced", random_state=0),
    "extra trees": lambda: ExtraTreesClassifier(5, random_state=0),
    "boosted": make_booster,
    "deep boosted": lambda: make_booster(
        max_depth=0, min_child_weight=0, grow_policy="lossguide", n_estimators=2
    ),
    "pruned boosted": lambda: make_booster(tree_method="exact", gamma=2, num_parallel_tree=2),
    "boosted with dropout": lambda: make_booster(rate_drop=0.5),
    "vote": lambda: VotingClassifier(make_voters(), voting="soft", weights=[1, 2, 4]),
}


def make_problem(seed, classes, missing=0.0, rows=600):
    """Columns of small codes, heavy tails, neighbouring floats, huge values and plain noise."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [
            rng.integers(-2, 4, rows),
            rng.lognormal(0, 6, rows),
            1000 + rng.integers(0, 9, rows) * np.spacing(np.float32(1000)),
            rng.uniform(-1e30, 1e30, rows),
            rng.normal(size=rows),
        ]
    ).astype(np.float32)
    y = ((np.median(X, axis=0) < X).sum(axis=1) + (rng.random(rows) < 0.3)) % classes
    X[rng.random(X.shape) < missing] = np.nan
    y[np.isnan(X[:, 0])] = 0
    y[:classes] = np.arange(classes)
    return X, y


def make_threshold_rows(ensemble, X, seed):
    """Rows whose values are the model's thresholds, their neighbours, zeros of both signs, or missing."""
    rng, X_boundary = np.random.default_rng(seed), X.copy()
    for column in range(X.shape[1]):
        edges = np.concatenate([member.threshold[member.feature == column] for member in ensemble.members])
        edges = np.append(edges[np.abs(edges) <= 1e30], [0.0, -0.0]).astype(np.float32)
        values = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
        X_boundary[:, column] = rng.choice(values, len(X))
    X_boundary[rng.random(X.shape) < 0.1] = np.nan
    return np.vstack([X_boundary, X])


def assert_close(engine, X, expected):
    np.testing.assert_allclose(engine.predict_proba(X), expected, rtol=0, atol=1e-5)
    np.testing.assert_allclose(engine.predict_proba(X[:5]), expected[:5], rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=12)
@given(seed=SEEDS, classes=st.integers(2, 5), missing=st.sampled_from([0, 0.15]))
def test_tree_probabilities_match_at_thresholds_and_missing_values(name, seed, classes, missing):
    X, y = make_problem(seed, classes, missing)
    model = MODELS[name]().fit(X, y)
    stored = Ensemble.from_arrays(*to_ensemble(model).to_arrays())
    X_boundary = make_threshold_rows(stored, X, seed)
    assert_close(Engine(stored), X_boundary, model.predict_proba(X_boundary))


def test_thousands_of_thresholds_on_one_feature():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 1)).astype(np.float32), rng.integers(0, 3, 3000)
    model = ExtraTreesClassifier(30, random_state=0).fit(X, y)
    engine = compile_estimator(model)
    assert len(engine._plan.simd.edges) > 2000
    X_boundary = make_threshold_rows(engine.ensemble, X, 0)
    assert_close(engine, X_boundary, model.predict_proba(X_boundary))


def test_many_boosting_rounds_do_not_accumulate_error():
    X, y = make_problem(0, 2, rows=300)
    model = make_booster(n_estimators=1500, max_depth=2, min_child_weight=0).fit(X, y)
    assert_close(compile_estimator(model), X, model.predict_proba(X))


@pytest.mark.parametrize("rate_drop", [0, 0.05])
def test_early_stopping_uses_best_iteration(rate_drop):
    X, y = make_problem(0, 3)
    model = make_booster(n_estimators=60, early_stopping_rounds=5, learning_rate=1, rate_drop=rate_drop)
    model.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])], verbose=False)
    assert model.best_iteration < 50
    assert_close(compile_estimator(model), X, model.predict_proba(X))


@pytest.mark.parametrize("model", [DecisionTreeClassifier(), make_booster()])
def test_trees_without_a_split(model):
    X, y = np.zeros((40, 2), np.float32), np.arange(40) // 30
    assert_close(compile_estimator(model.fit(X, y)), X, model.predict_proba(X))


def test_hard_voting_returns_vote_fractions():
    X, y = make_problem(1, 4, 0.1)
    model = VotingClassifier([*make_voters(), ("spare", "drop")], weights=[1, 1, 2, 9]).fit(X[:300], y[:300])
    votes = [np.eye(4)[voter.predict(X)] for voter in model.estimators_]
    probabilities = compile_estimator(model).predict_proba(X)
    np.testing.assert_array_equal(probabilities, np.average(votes, axis=0, weights=[1, 1, 2]))
    np.testing.assert_array_equal(probabilities.argmax(axis=1), model.predict(X))


@pytest.mark.parametrize("model", [RandomForestClassifier(4), make_booster(), LogisticRegression()])
def test_member_supports_feature_and_class_subsets(model):
    rng, view, class_indices = np.random.default_rng(0), [4, 1], [0, 3]
    X = rng.normal(size=(200, FEATURE_COUNT)).astype(np.float32)
    model.fit(X[:, view], X[:, 4] > X[:, 1])
    expected = np.zeros((200, 4))
    expected[:, class_indices] = model.predict_proba(X[:, view])
    assert_close(
        Engine(build_voting_ensemble([compile_member(model, view, class_indices)], FEATURE_COUNT, 4)),
        X,
        expected,
    )


@given(seed=SEEDS, classes=st.integers(2, 4))
def test_linear_member_matches_formula(seed, classes):
    rng, (X, _) = np.random.default_rng(seed), make_problem(seed, classes, 0.1, rows=60)
    X[:, 0] = rng.integers(0, 9, len(X))
    weights, base, table = (rng.normal(size=(n, classes)) for n in (3, 1, 6))
    fill, centre, scale, log = *rng.uniform(1, 9, (3, 3)), [True, True, False]
    member = build_linear_member(
        weights,
        base,
        features=[1, 3, 4],
        fill=fill,
        low=-1e9,
        high=7,
        log=log,
        centre=centre,
        scale=scale,
        tables={0: table},
    )
    x = np.clip(np.where(np.isnan(X[:, [1, 3, 4]]), fill, X[:, [1, 3, 4]]), -1e9, 7)
    z = (np.where(log, np.sign(x) * np.log1p(np.abs(x)), x) - centre) / scale
    scores = base + z @ weights + np.pad(table, ((0, 3), (0, 0)))[X[:, 0].astype(int)]
    assert_close(Engine(build_voting_ensemble([member], FEATURE_COUNT, classes)), X, softmax(scores, axis=1))


@given(seed=SEEDS, classes=st.integers(2, 4))
def test_stumps_member_matches_sum_of_stumps(seed, classes):
    rng, (X, _) = np.random.default_rng(seed), make_problem(seed, classes, 0.1, rows=60)
    X[:, 0] = rng.choice([0, 1, 2, 3, 254, 255], len(X))
    stumps, scores = [], np.zeros((len(X), classes))
    for feature in rng.integers(0, FEATURE_COUNT, 30):
        x, (left, right) = X[:, feature].astype(np.float64), rng.normal(size=(2, classes))
        if feature == 0:
            stump = Stump(0, left, right, categories=rng.choice(x, 2))
            goes_left = np.isin(x, stump.categories)
        else:
            threshold = np.nan_to_num(rng.choice(x)) * rng.choice([1, 1 - 1e-12, 1 + 1e-12])
            stump = Stump(feature, left, right, threshold, missing_left=rng.random() < 0.5)
            goes_left = np.where(np.isnan(x), stump.missing_left, x <= threshold)
        stumps.append(stump)
        scores += np.where(goes_left[:, None], left, right)
    engine = Engine(
        build_voting_ensemble([build_stumps_member(stumps, np.zeros(classes))], FEATURE_COUNT, classes)
    )
    assert_close(engine, X, softmax(scores, axis=1))


def test_boosted_contributions_match_rescaled_xgboost_contributions():
    X, y = make_problem(2, 2, 0.1)
    model = make_booster().fit(X, y)
    xgboost_contributions = model.get_booster().predict(
        xgboost.DMatrix(X), pred_contribs=True, approx_contribs=True
    )
    probability_change = model.predict_proba(X)[:, 1] - 1 / (1 + np.exp(-xgboost_contributions[:, -1]))
    expected = (
        xgboost_contributions[:, :-1]
        * (probability_change / xgboost_contributions[:, :-1].sum(axis=1))[:, None]
    )
    np.testing.assert_allclose(compile_estimator(model).contributions(X, 1), expected, atol=1e-4)


def test_tree_contributions_match_fitted_node_values():
    X, y = make_problem(3, 3, 0.1, rows=200)
    model = DecisionTreeClassifier(random_state=0).fit(X, y)
    expected = np.zeros(X.shape)
    for row, path in enumerate(model.decision_path(X).tolil().rows):
        np.add.at(expected[row], model.tree_.feature[path[:-1]], np.diff(model.tree_.value[path, 0, y[row]]))
    np.testing.assert_allclose(compile_estimator(model).contributions(X, y), expected, atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        GaussianNB(),
        make_booster(booster="gblinear"),
        make_booster(missing=0),
        make_booster(multi_strategy="multi_output_tree"),
        make_booster(enable_categorical=True, feature_types=["c", "q"]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*booster=gblinear. is deprecated")
def test_unsupported_models_are_rejected(model):
    X = np.random.default_rng(0).integers(0, 6, (90, 2)).astype(np.float32)
    with pytest.raises(FlowsiftError, match="cannot run"):
        compile_estimator(model.fit(X, X[:, 0].astype(int) % 3))


def test_forest_compilation_peak_memory_is_bounded():
    rng = np.random.default_rng(0)
    forest = ExtraTreesClassifier(60, random_state=0)
    forest.fit(rng.normal(size=(2000, FEATURE_COUNT)), rng.integers(10, size=2000))
    tracemalloc.start()
    member = compile_member(forest)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * sum(getattr(member, name).nbytes for name in member.ARRAYS)


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_verification_rejects_the_engine_of_another_estimator(voting):
    X, y = make_problem(0, 3)
    model, other_model = (
        DRX(voting=voting, n_trees=5, boosting_rounds=5, random_state=0).fit(X[rows], y[rows])
        for rows in (slice(300), slice(290))
    )
    verify_engine(compile_estimator(model), model, X)
    with pytest.raises(FlowsiftError, match=r"differs from its DRX estimator on \d+ of 600"):
        verify_engine(compile_estimator(other_model), model, X)


def test_verification_accepts_either_hard_vote_of_a_tied_member():
    X, y = np.zeros((4, 1), np.float32), np.array([0, 0, 1, 1])
    model = DRX(voting="hard", n_trees=5, boosting_rounds=1, random_state=0).fit(X, y)
    ensemble = to_ensemble(model)
    members = (*ensemble.members[:2], build_linear_member([[0.0]], [1e-6]))
    engine = Engine(replace(ensemble, members=members))
    assert np.abs(engine.predict_proba(X) - model.predict_proba(X)).max() == pytest.approx(1 / 3)
    verify_engine(engine, model, X)


def test_train_does_not_store_a_miscompiled_model(cli, zeek_log, empty_store, monkeypatch):
    def compile_unsmoothed_tree(estimator):
        return to_ensemble(estimator.tree_)

    monkeypatch.setattr(EntropyTree, "to_ensemble", compile_unsmoothed_tree)
    result = cli("train", zeek_log, "--method", "entropy-dt", "--name", "m")
    assert result.exit_code == 1 and "differs from its EntropyTree estimator" in result.stderr
    assert ModelStore().list_names() == []
