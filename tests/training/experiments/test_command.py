import json
from dataclasses import replace
from functools import partial

import pytest
from distributed import LocalCluster

from training.experiments.datasets import WUSTL
from training.experiments.studies import unlabelled_gain

PAPERS = ["label-fractions", "tri-adaboost", "semi-supervised-forest", "linear-vs-nonlinear", "drx"]


@pytest.fixture
def run_quick_experiment(cli, data, tmp_path):
    def run(name, *options, output="results"):
        result = cli("experiment", name, "--data", data, "--quick", "--output", tmp_path / output, *options)
        assert result.exit_code == 0, result.output
        return result, json.loads((tmp_path / output / f"{name}-quick.json").read_text())

    return run


@pytest.mark.parametrize("name", PAPERS)
def test_paper_experiment_compares_protocols_and_stores_no_model(
    run_quick_experiment, empty_store, tmp_path, name
):
    result, document = run_quick_experiment(name, "--workers", 1)
    assert {row["protocol"] for row in document["results"]} == {"paper's protocol", "leak-free"}
    assert max(row["metrics"]["accuracy"] for row in document["results"]) > 0.85
    assert result.stdout.splitlines()[1].split()[:3] == ["published", "published", "paper's"]
    html = (tmp_path / "results" / f"{name}-quick.html").read_text()
    assert all(part in html for part in ["data:image/svg+xml", 'class="confusion"', "figures mean nothing"])
    assert not empty_store.exists()


def test_processes_and_cluster_give_the_same_results(run_quick_experiment, monkeypatch):
    # The executors are under test, so two randomised methods suffice.
    monkeypatch.setattr(unlabelled_gain, "METHODS", ("entropy-dt", "ssrf"))

    def get_results_without_timings(*options, output):
        results = run_quick_experiment("unlabelled-gain", *options, output=output)[1]["results"]
        for row in results:
            row["metrics"] = {name: value for name, value in row["metrics"].items() if "seconds" not in name}
        return results

    sequential = get_results_without_timings("--workers", 1, output="alone")
    assert len(sequential) == 8
    assert get_results_without_timings("--workers", 2, output="processes") == sequential
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        assert (
            get_results_without_timings("--cluster", cluster.scheduler_address, output="cluster")
            == sequential
        )


def test_seeds_option_limits_the_repeats(run_quick_experiment, monkeypatch):
    trial = partial(unlabelled_gain.run_trial, source=WUSTL, method="entropy-dt", labels=40, row_limit=200)
    trials = [partial(trial, seed=seed) for seed in range(4)]
    monkeypatch.setattr(unlabelled_gain, "METHODS", ("entropy-dt",))
    experiment = replace(unlabelled_gain.EXPERIMENT, generate_trials=lambda scale: trials)
    monkeypatch.setattr(unlabelled_gain, "EXPERIMENT", experiment)
    _, document = run_quick_experiment("unlabelled-gain", "--seeds", 3, "--workers", 1)
    assert {row["seed"] for row in document["results"]} == {0, 1, 2}


def test_missing_data_set_is_reported_before_any_trial(cli, tmp_path):
    result = cli("experiment", "tri-adaboost", "--data", tmp_path, "--output", tmp_path / "results")
    assert result.exit_code == 1
    assert "KDD Cup 1999 is missing" in result.stderr
    assert not (tmp_path / "results").exists()
