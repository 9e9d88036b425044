"""Intervals and the alert budget cover as stated on simulated traffic with floods."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

import flowsift
from flowsift.datasets.loading import load_dataset
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from loadtests.bench_intervals import check_audit_intervals, check_budget, draw_audit
from tests.helpers.flow_factories import format_csv, format_json_lines, write_file
from training.pipeline.threshold_calibration import CalibrationError, compute_threshold


def assert_failure_rate_within_risk(failures):
    """A procedure that fails in 5% of trials passes this with probability 0.99."""
    assert np.sum(failures, axis=0).max() <= binom.ppf(0.99, len(failures), 0.05)


@pytest.fixture
def flood_dataset(zeek_log):
    """One attack row is over half of all flows, and one benign row about half of the benign flows."""
    dataset = load_dataset([zeek_log])
    rows, random = dataset.rows, np.random.default_rng(0)
    labels, counts = rows.labels.copy(), rows.counts.copy()
    benign = random.permutation(np.flatnonzero(labels == "benign"))
    # The flood resembles benign rows, so a model that never saw it misses it.
    labels[benign[0]], counts[benign[0]] = "flood", 3 * counts.sum()
    counts[benign[1]] = len(benign)
    labels[benign[2 : len(benign) // 20]] = "portscan"  # label noise, so that no model is perfect
    return replace(dataset, rows=replace(rows, labels=labels, counts=counts))


def test_audit_intervals_cover_the_stored_models_metrics(flood_dataset):
    covered = [check_audit_intervals(flood_dataset, "entropy-dt", 200, seed) for seed in range(40)]
    assert_failure_rate_within_risk(~np.array(covered))


def test_audit_calibration_holds_on_all_flows(flood_dataset):
    rows = flood_dataset.rows
    outcomes = [check_budget(draw_audit(rows, 1000, seed), rows, "entropy-dt", seed) for seed in range(40)]
    rejected, exceeded = np.array(outcomes).T
    assert not rejected.any()
    assert_failure_rate_within_risk(exceeded)


@pytest.mark.parametrize("flood_size", [10, 50, 1000])
def test_calibration_holds_when_rows_are_sampled_with_duplicates(flood_size):
    random, exceeded = np.random.default_rng(0), []
    for _ in range(1000):
        counts = np.where(random.random(3000) < 0.03, flood_size, 1)
        try:
            budget = compute_threshold(random.random(3000) / 2, 0.05, counts)
        except CalibrationError:
            continue
        exceeded.append(1 - 2 * budget.threshold > 0.05)  # scores are uniform from 0 to 0.5
    assert len(exceeded) > 900
    assert_failure_rate_within_risk(exceeded)


def test_skipped_audit_rows_widen_the_intervals(cli, tmp_path, empty_store):
    flows = simulate_zeek_flows(400)
    log, queue = (
        write_file(tmp_path, format_json_lines([flow | {"label": None} for flow in flows])),
        tmp_path / "q.csv",
    )
    assert cli("suggest", log, "--audit", "--count", 100, "--output", queue).exit_code == 0
    with queue.open(encoding="utf-8-sig") as file:
        answers = [
            {"fingerprint": row["fingerprint"], "label": flows[int(row["row"]) - 1]["label"]}
            for row in csv.DictReader(file)
        ]
    answered, unanswered = answers[:80], [answer | {"label": ""} for answer in answers[80:]]

    def train_metrics(rows, name):
        labels = write_file(tmp_path, format_csv(rows), "audit.csv")
        assert cli("train", log, "--labels", labels, "--method", "entropy-dt", "--name", name).exit_code == 0
        return flowsift.load(name).manifest.metrics

    stopped = train_metrics(answered + unanswered, "stopped")
    skipped = train_metrics(unanswered + answered, "skipped")
    assert stopped == train_metrics(answered, "answered")
    assert skipped.accuracy == stopped.accuracy
    assert skipped.accuracy_interval[0] < 0.8 * stopped.accuracy < stopped.accuracy_interval[0]


def test_duplicates_do_not_narrow_evaluation_intervals(cli, tmp_path, zeek_log, empty_store):
    assert cli("train", zeek_log, "--method", "entropy-dt", "--name", "m").exit_code == 0
    flows = simulate_zeek_flows(300, seed=7)
    paths = [write_file(tmp_path, format_json_lines(flows), f"{index}.log") for index in range(8)]
    once, repeated = (
        json.loads(cli("evaluate", *files, "--model", "m", "--json").stdout) for files in (paths[:1], paths)
    )
    assert repeated["flows"] == 8 * once["flows"]
    for name in ("accuracy", "detection_rate", "false_alarm_rate"):
        assert repeated[f"{name}_interval"] == pytest.approx(once[f"{name}_interval"], abs=1e-3)
