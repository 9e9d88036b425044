from functools import partial

import pytest

from training.experiments import runner
from training.experiments.datasets import DatasetSpec
from training.experiments.results import TrialResult
from training.experiments.specification import Experiment, ExperimentScale

SOURCE = DatasetSpec("numbers", ("numbers.txt",))


def run_multiplication_trial(data_directory, seed, factor):
    """Record the call in `data_directory`; interrupt if the file stop-at-SEED exists."""
    if (data_directory / f"stop-at-{seed}").exists():
        raise KeyboardInterrupt
    with (data_directory / "calls").open("a") as calls:
        calls.write(f"{seed} ")
    value = factor * seed * int((data_directory / "numbers.txt").read_text())
    yield TrialResult(dataset="numbers", setting="", method="", seed=seed, labels=0, metrics={"value": value})


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the experiment; return its values and the seeds that were computed."""
    (tmp_path / "numbers.txt").write_text("1")
    (tmp_path / "training").mkdir()
    (tmp_path / "training" / "method.py").write_text("rounds = 10")
    monkeypatch.setattr(runner, "SOURCE_ROOT", tmp_path)

    def run(factor=1):
        (tmp_path / "calls").write_text("")
        trials = [partial(run_multiplication_trial, seed=seed, factor=factor) for seed in (1, 2, 3)]
        experiment = Experiment("", "", [SOURCE], lambda scale: trials, lambda results: [])
        results = runner.run_experiment(experiment, tmp_path, ExperimentScale.QUICK, tmp_path / "trials")
        return results.list_values("value").tolist(), (tmp_path / "calls").read_text().split()

    return run


def test_interrupted_run_resumes_from_checkpoints(run, tmp_path):
    (tmp_path / "stop-at-3").touch()
    with pytest.raises(KeyboardInterrupt):
        run()
    (tmp_path / "stop-at-3").unlink()
    assert run() == ([1, 2, 3], ["3"])
    assert run() == ([1, 2, 3], [])


def test_changed_data_settings_or_code_invalidate_checkpoints(run, tmp_path):
    run()
    assert run(factor=2) == ([2, 4, 6], ["1", "2", "3"])
    (tmp_path / "numbers.txt").write_text("5")
    assert run() == ([5, 10, 15], ["1", "2", "3"])
    (tmp_path / "training" / "method.py").write_text("rounds = 11")
    assert run() == ([5, 10, 15], ["1", "2", "3"])


def test_corrupt_checkpoint_is_recomputed(run, tmp_path):
    run()
    next((tmp_path / "trials").iterdir()).write_text('[{"dataset": ')
    values, computed = run()
    assert (values, len(computed)) == ([1, 2, 3], 1)
