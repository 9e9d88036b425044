import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.tree import DecisionTreeClassifier

from flowsift.datasets.loading import load_dataset
from flowsift.datasets.rows import LabelSource
from flowsift.scoring.verdicts import classify_rows
from training import compile_estimator
from training.methods import EntropyTree
from training.methods.registry import make_estimator
from training.pipeline.fit import EstimatorConfig, fit_model
from training.pipeline.threshold_calibration import (
    CalibrationError,
    calibrate_threshold,
    compute_min_benign_flows,
    compute_threshold,
)
from training.splitting.rows import hide_labels


@given(
    st.lists(st.sampled_from([0, 0.1, 0.25, 0.5, 0.9]), min_size=60),
    st.sampled_from([0.05, 0.1, 0.29, 0.9]),
    st.integers(2, 40),
)
def test_threshold_is_minimal_with_ties_and_duplicates(scores, max_false_alarms, copy_count):
    flows = np.array(scores)
    calibration = compute_threshold(flows, max_false_alarms)
    assert (
        calibration.threshold
        == compute_threshold(flows, max_false_alarms, np.full(len(flows), copy_count)).threshold
    )
    assert calibration.false_alarms == (flows.astype(np.float32) >= calibration.threshold).sum()
    one_step_lower = int((flows >= flows[flows < calibration.threshold].max()).sum())
    p_value, lower_p_value = (
        binomtest(alarms, len(flows), max_false_alarms, "less").pvalue
        for alarms in (calibration.false_alarms, one_step_lower)
    )
    assert p_value < 0.05 <= lower_p_value


@pytest.mark.parametrize("flows", [59, 100, 1000])
def test_exceedance_probability_is_bounded_for_small_samples(flows):
    rng = np.random.default_rng(0)
    rates = [1 - compute_threshold(rng.random(flows) / 2, 0.05).threshold * 2 for _ in range(2000)]
    assert 0.02 < np.mean(np.array(rates) > 0.05) < 0.06


def test_small_sample_error_states_required_count():
    assert [compute_min_benign_flows(max_false_alarms) for max_false_alarms in (0.01, 0.001, 0.03, 0.9)] == [
        299,
        2995,
        99,
        2,
    ]
    assert compute_threshold(np.linspace(0, 0.5, 299), 0.01).false_alarms == 0
    with pytest.raises(CalibrationError, match="at least 299 labelled benign, and there are 298"):
        compute_threshold(np.zeros(298), 0.01)


@pytest.mark.parametrize("max_false_alarms", [0, 1, 5, -0.1, float("nan")])
def test_max_false_alarms_must_be_a_fraction(max_false_alarms):
    with pytest.raises(CalibrationError, match="between 0 and 1"):
        compute_threshold(np.zeros(1000), max_false_alarms)


def test_threshold_above_max_score_is_rejected():
    with pytest.raises(CalibrationError, match="20 of 400"):
        compute_threshold(np.repeat([0, 1], [380, 20]), 0.01)


def make_overlapping_classes(count, seed):
    rng = np.random.default_rng(seed)
    y = (rng.random(count) < 0.3).astype(int)
    return rng.normal(y[:, None], 1, (count, 3)).astype(np.float32), y


def test_overfitted_model_stays_within_max_false_alarms():
    (X, y), (X_test, y_test) = make_overlapping_classes(1500, 0), make_overlapping_classes(8000, 1)
    estimator = make_estimator("drx", n_trees=20, boosting_rounds=20, random_state=0)
    calibration = calibrate_threshold(estimator, X, y, 0.05)
    labels, _ = classify_rows(
        compile_estimator(estimator.fit(X, y)), X_test[y_test == 0], calibration.threshold
    )
    assert 0.02 < (labels > 0).mean() < 0.055


def test_unlabelled_rows_do_not_count_as_benign():
    X, y = make_overlapping_classes(1000, 0)
    y[50:] = -1
    with pytest.raises(CalibrationError, match=f"there are {(y == 0).sum()}"):
        calibrate_threshold(make_estimator("auto"), X, y, 0.01)


def test_with_times_the_latest_flows_set_the_threshold():
    # A kind of benign flow that appears late, on the attacks' side.
    X = np.concatenate([np.linspace(0, 1, 3000), np.linspace(9, 10, 1000), np.linspace(5, 6, 100)])[:, None]
    X, y = X.astype(np.float32), np.repeat([0, 1], [4000, 100])
    assert calibrate_threshold(DecisionTreeClassifier(), X, y, 0.05).threshold < 0.01
    with pytest.raises(CalibrationError, match="1,000 of 1,000"):
        calibrate_threshold(DecisionTreeClassifier(), X, y, 0.05, times=np.arange(len(y)))


def test_single_distinct_benign_row_is_rejected():
    X, y = np.arange(5, dtype=np.float32)[:, None], np.array([0, 1, 1, 1, 1])
    with pytest.raises(CalibrationError, match="effective sample size is 1"):
        calibrate_threshold(DecisionTreeClassifier(), X, y, 0.01, counts=np.full(5, 1000))
    with pytest.raises(CalibrationError, match="all are identical"):
        calibrate_threshold(
            DecisionTreeClassifier(),
            X,
            y,
            0.01,
            counts=np.full(5, 1000),
            label_sources=np.full(5, LabelSource.AUDIT),
        )


def test_threshold_exceeds_max_non_alerting_score():
    assert "threshold is 0.690001," in compute_threshold(np.full(299, 0.69), 0.01).describe()


def test_the_threshold_is_above_the_final_models_score_for_a_common_row():
    X, y = np.arange(200, dtype=np.float32)[:, None], np.repeat([0, 1], 100)
    X[100:] += 1000
    # The folds' trees score every benign row 0; this one scores them 0.5.
    final_engine = compile_estimator(DecisionTreeClassifier().fit(np.zeros_like(X), y))
    assert calibrate_threshold(DecisionTreeClassifier(), X, y, 0.05).threshold < 0.01
    assert (
        calibrate_threshold(DecisionTreeClassifier(), X, y, 0.05, final_engine=final_engine).threshold > 0.5
    )


def test_calibration_fits_query_the_oracle_with_their_own_row_indices(zeek_log, monkeypatch):
    rows, fits, original_fit = load_dataset([zeek_log]).rows, [], EntropyTree.fit

    def record_fit(self, X, y, oracle=None):
        original_fit(self, X, y, oracle)
        fits.append({X[row].tobytes(): oracle(np.array([row]))[0] for row in np.flatnonzero(y < 0) if oracle})
        return self

    monkeypatch.setattr(EntropyTree, "fit", record_fit)
    fit_model(
        hide_labels(rows, 0.3),
        EstimatorConfig("entropy-dt", {"rounds": 1}, max_false_alarms=0.2),
        rows.labels,
    )
    final_answers, *fold_answers = fits
    assert final_answers and fold_answers
    assert all(answers == final_answers for answers in fold_answers)
