import json
from dataclasses import replace

import numpy as np
import pytest

from flowsift.datasets.loading import load_dataset
from flowsift.evaluation.reliability import ReliabilityHistogram
from flowsift.models.store import ModelStore
from loadtests.bench_intervals import draw_audit
from training.pipeline.data import TrainingData
from training.pipeline.job import train_method
from training.pipeline.request import TrainingOptions
from training.pipeline.score_calibration import HeldOutScores, calibrate_scores


def draw_overconfident_scores(flow_count, seed):
    """The true log odds are half of the score's, minus 1."""
    rng = np.random.default_rng(seed)
    log_odds = rng.uniform(-6, 6, flow_count)
    is_attack = rng.random(flow_count) < 1 / (1 + np.exp(1 - log_odds / 2))
    return HeldOutScores(is_attack, 1 / (1 + np.exp(-log_odds)), np.ones(flow_count, int))


def test_calibration_error_weights_each_bin_by_its_flows():
    histogram = ReliabilityHistogram().add([True, False, True], [1, 0.9, 0.25], [2, 2, 1])
    assert histogram.compute_error() == pytest.approx((4 * 0.45 + 0.75) / 5)
    assert ReliabilityHistogram().compute_error() is None


def test_calibration_recovers_the_true_probabilities():
    calibration, error = calibrate_scores(draw_overconfident_scores(5_000, 0), seed=0)
    assert (calibration.slope, calibration.intercept) == pytest.approx((0.5, -1), abs=0.1)
    assert error < 0.03 < 0.15 < calibration.uncalibrated_error


def test_reported_error_is_not_optimistic():
    population, gaps = draw_overconfident_scores(50_000, 100), []
    for seed in range(20):
        calibration, error = calibrate_scores(draw_overconfident_scores(200, seed), seed)
        calibrated = population._replace(scores=calibration.compute_probabilities(population.scores))
        gaps.append(error - calibrated.compute_calibration_error())
    assert np.mean(gaps) > 0


@pytest.mark.parametrize(("attack_count", "is_calibrated"), [(0, False), (9, False), (10, True)])
def test_calibration_needs_ten_flows_of_each_side(attack_count, is_calibrated):
    audit = HeldOutScores(np.array([False, True]), np.array([0.2, 0.8]), np.array([190, attack_count]))
    calibration, error = calibrate_scores(audit, seed=0)
    assert (calibration is not None) == is_calibrated
    assert error < 0.05 if is_calibrated else error == pytest.approx(0.2)


def test_only_an_audit_calibrates_the_stored_model(cli, zeek_log, empty_store):
    dataset = load_dataset([zeek_log])
    for name, rows in {"audited": draw_audit(dataset.rows, 300, 0), "holdout": dataset.rows}.items():
        result = train_method(TrainingData(replace(dataset, rows=rows)), TrainingOptions(), "entropy-dt")
        ModelStore().save_model(name, result.bundle)
    audited, holdout = (
        json.loads(cli("models", "show", name, "--json").stdout) for name in ("audited", "holdout")
    )
    assert (audited["calibration"]["flows"], holdout["calibration"]) == (300, None)
    assert 0 <= audited["metrics"]["calibration_error"] < 0.1
    assert 0 <= holdout["metrics"]["calibration_error"] < 0.1
    assert "Calibrated on 300 audited flows" in cli("models", "show", "audited").stdout
    assert "Calibration error" in cli("evaluate", zeek_log, "--model", "audited").stdout
