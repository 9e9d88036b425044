"""The papers' sample sizes, metrics and tables."""

import sys

import numpy as np
import pytest

from training.experiments.report_sections import build_protocol_comparison
from training.experiments.results import TrialResult, TrialResultSet, measure_predictions
from training.experiments.specification import ExperimentScale
from training.experiments.studies import (
    drx,
    label_fractions,
    linear_vs_nonlinear,
    semi_supervised_forest,
    tri_adaboost,
)
from training.experiments.studies.tri_adaboost_sweeps import RATIO_SWEEP, SIZE_SWEEP, build_sweep_sections


def make_result(setting="", labels=0):
    """Eight benign rows with two false alarms, one detected dos row and one missed probe row."""
    truth = np.array(["benign"] * 8 + ["dos", "probe"], object)
    predicted = np.array(["benign"] * 6 + ["dos"] * 3 + ["benign"], object)
    measurements = measure_predictions(truth, predicted)
    return TrialResult(dataset="", setting=setting, method="sta", seed=0, labels=labels, **measurements)


def list_trial_arguments(study):
    return [trial.keywords for trial in study.generate_trials(ExperimentScale.USUAL)]


def test_averaged_metrics_match_manual_calculation():
    metrics = label_fractions.add_averaged_metrics(make_result()).metrics
    per_class = np.array([[6 / 7, 1 / 3, 0], [6 / 8, 1, 0], [12 / 15, 2 / 4, 0]])  # precision, recall, F1
    expected = [*per_class.mean(axis=1), *per_class @ [0.8, 0.1, 0.1]]
    assert [metrics[name] for name in label_fractions.AVERAGED_METRICS] == pytest.approx(expected)


def test_published_weighted_recall_equals_published_accuracy():
    for published in label_fractions.EXPERIMENT.published.values():
        assert published.metrics["weighted_recall"] == pytest.approx(published.metrics["accuracy"], abs=2e-4)


def test_comparison_shows_detection_and_false_alarms_beside_accuracy():
    table = build_protocol_comparison(TrialResultSet([make_result()]), {})
    assert list(zip(*table.lines, strict=True))[-3:] == [
        ("leak-free", "accuracy %", "70.00"),
        ("leak-free", "detection rate %", "50.00"),
        ("leak-free", "false alarm rate %", "25.00"),
    ]


def test_each_sweep_plots_only_its_own_sizes():
    sample_sizes = {arguments["sizes"] for arguments in list_trial_arguments(tri_adaboost)}
    assert sample_sizes >= {*tri_adaboost.TABLE_7, *SIZE_SWEEP, *RATIO_SWEEP}
    results = TrialResultSet([make_result(str(sizes), sizes.labelled) for sizes in sample_sizes])
    assert [section.blocks[0].lines[0].x for section in build_sweep_sections(results)] == [
        (50, 150, 250, 350, 450, 550, 650),
        (250, 500, 750, 1000),
    ]


@pytest.mark.parametrize("is_installed", [True, False])
def test_forest_experiment_omits_the_ladder_network_without_its_extra(monkeypatch, is_installed):
    if not is_installed:
        monkeypatch.setitem(sys.modules, "jax", None)
    trials = list_trial_arguments(semi_supervised_forest)
    assert {trial["ladder_parameters"] is not None for trial in trials} == {is_installed}
    last_deviation = semi_supervised_forest.list_deviations(ExperimentScale.USUAL)[-1]
    assert ("`ladder` extra" not in last_deviation) == is_installed


def test_cross_validation_uses_the_papers_sizes():
    assert {trial["row_limit"] for trial in list_trial_arguments(drx) if "fold" in trial} == {None}
    row_limits = {
        trial["scenario"]: trial["row_limit"] for trial in list_trial_arguments(linear_vs_nonlinear)
    }
    assert row_limits.pop("mixed") == 39_460
    assert set(row_limits.values()) == {None}
