import weakref
from contextlib import contextmanager

import numpy as np
import pytest

from flowsift.errors import FlowsiftError
from flowsift.models.store import ModelStore
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import format_json_lines, write_file
from training.methods import make_estimator
from training.pipeline import job, run
from training.pipeline.request import TrainingOptions, TrainingRequest
from training.pipeline.run import TrainingFailure, run_training


@pytest.fixture
def store(tmp_path):
    return ModelStore(tmp_path / "explicit-store")


@pytest.fixture
def files(tmp_path):
    return [str(write_file(tmp_path, format_json_lines(simulate_zeek_flows(300)), "labelled"))]


def test_run_writes_only_to_the_given_store(
    files, store, zeek_log, empty_store, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    request = TrainingRequest(
        files=files, unlabelled_files=[str(zeek_log)], model_names={"entropy-dt": "m"}, promote=True
    )
    (success,) = run_training(request, store)
    assert success.tag == f"m:{store.get_promoted_version('m')}"
    assert store.resolve_model("m").read_bundle().manifest.method == "entropy-dt"
    assert len(success.query_rows) == 20
    assert not success.query_rows.labelled.any()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["explicit-store", "labelled"]
    assert capsys.readouterr().out == ""


def test_failed_method_is_an_outcome(files, store):
    request = TrainingRequest(
        files=files, model_names={"entropy-dt": "m"}, options=TrainingOptions(max_false_alarms=1e-5)
    )
    (failure,) = run_training(request, store)
    assert isinstance(failure, TrainingFailure)
    assert failure.model_name == "m" and "Too few benign" in str(failure.error)
    assert store.list_names() == []


def test_invalid_model_name_is_rejected_before_reading(store):
    with pytest.raises(FlowsiftError, match="Not Valid"):
        list(run_training(TrainingRequest(files=["missing"], model_names={"drx": "Not Valid"}), store))


@pytest.mark.parametrize(("label_fraction", "expected_fit_count"), [(None, 2), (0.5, 1)])
def test_progress_reaches_its_total(files, store, monkeypatch, label_fraction, expected_fit_count):
    totals, steps = [], []

    @contextmanager
    def record_progress(description, total):
        totals.append(total)
        yield lambda: steps.append(description)

    monkeypatch.setattr(job, "track_progress", record_progress)
    options = TrainingOptions(label_fraction=label_fraction)
    list(run_training(TrainingRequest(files=files, model_names={"entropy-dt": "m"}, options=options), store))
    assert totals == [len(steps)] == [expected_fit_count]


def test_earlier_models_are_freed_before_the_next_method_trains(zeek_log, empty_store, monkeypatch):
    references, live_counts, train_method = [], [], run.train_method

    def train_and_track(*arguments):
        live_counts.append(sum(reference() is not None for reference in references))
        result = train_method(*arguments)
        references.append(weakref.ref(result.bundle.ensemble))
        return result

    monkeypatch.setattr(run, "train_method", train_and_track)
    request = TrainingRequest(files=[str(zeek_log)], model_names={"entropy-dt": "a", "self-training-lr": "b"})
    assert len(list(run_training(request, ModelStore()))) == 2
    assert live_counts == [0, 0]


@pytest.mark.parametrize(
    "method", ["entropy-dt", "self-training-lr", "co-training-rf", "sta", "ssrf", "auto"]
)
def test_method_without_unlabelled_rows_equals_its_base(method):
    """`--method all` relies on this to skip the second fit."""
    X = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
    y, estimator = (X[:, 0] > X[:, 1]).astype(int), make_estimator(method, random_state=0)
    actual, expected = (
        model.fit(X, y).predict_proba(-X) for model in (estimator, estimator.supervised_base())
    )
    np.testing.assert_array_equal(actual, expected)
