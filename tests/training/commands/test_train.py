import json

import fsspec
import numpy as np
import pytest

import flowsift
from flowsift.models.store import ModelStore
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import format_csv, format_json_lines, make_records, write_file
from training.methods.registry import METHODS

pytestmark = pytest.mark.usefixtures("empty_store")


def train_model(cli, *arguments, name="m"):
    result = cli("train", *arguments, "--name", name, "--promote")
    assert result.exit_code == 0, result.stderr
    return flowsift.load(name).manifest


def test_same_seed_gives_same_model(cli, zeek_log, monkeypatch):
    def train_and_hash(seed, thread_count):
        monkeypatch.setenv("FLOWSIFT_THREADS", thread_count)
        return train_model(cli, zeek_log, "--method", "drx", "--seed", seed).arrays_sha256

    assert train_and_hash(1, "1") == train_and_hash(1, "2") != train_and_hash(2, "2")
    assert len(ModelStore().list_versions("m")) == 3


def test_all_methods_are_compared_with_baselines(cli, zeek_log):
    result = cli("train", zeek_log, "--method", "all", "--label-fraction", 0.05, "--name", "m")
    table = {line.split(":")[0]: line.split() for line in result.stdout.splitlines() if line.startswith("m-")}
    assert sorted(table) == ModelStore().list_names() == sorted(f"m-{method}" for method in METHODS)
    assert [name for name, cells in table.items() if cells[3] == "-" and name != "m-auto"] == ["m-drx"]
    assert int(table["m-entropy-dt"][1]) == int(table["m-sta"][1]) + 200  # the oracle's answers count
    assert all(float(cells[2].rstrip("%")) > 90 for cells in table.values())


def test_partial_labels_unlabelled_files_and_singleton_class(cli, tmp_path):
    flows = [flow if row < 150 else flow | {"label": ""} for row, flow in enumerate(simulate_zeek_flows(400))]
    flows[0]["label"] = "rare"
    unlabelled_file = write_file(tmp_path, format_json_lines(simulate_zeek_flows(3000, seed=1)), "pool")
    arguments = [write_file(tmp_path, format_csv(flows)), "--unlabeled", unlabelled_file, "--memory", 0.01]
    manifest = train_model(cli, *arguments, "--method", "self-training-lr")
    assert manifest.provenance.label_counts["rare"] == 1
    assert sum(manifest.provenance.label_counts.values()) == 150
    assert manifest.provenance.flow_count == 3400
    assert 500 < manifest.provenance.unlabelled_count < 1000


def test_max_false_alarms_holds_on_new_flows(cli, tmp_path):
    path = write_file(tmp_path, format_csv(make_records("kdd", 1500)))
    benign_records = [row for row in make_records("kdd", 4000, seed=9) if row["label"] == "normal"]
    for max_false_alarms in (0.02, 0.2):
        manifest = train_model(
            cli, path, "--method", "self-training-lr", "--max-false-alarms", max_false_alarms
        )
        verdicts = flowsift.load("m").score(benign_records)
        assert max_false_alarms / 5 < np.mean([verdict["attack"] for verdict in verdicts]) <= max_false_alarms
        assert all(verdict["attack"] == (verdict["score"] >= manifest.threshold) for verdict in verdicts)
    assert "Too few benign" in cli("train", path, "--name", "m", "--max-false-alarms", 1e-5).stderr


def test_config_file_sets_parameters_and_grid(cli, tmp_path, zeek_log):
    config = write_file(
        tmp_path, "[entropy-dt]\nrounds = 0\n[entropy-dt.grid]\nmin_leaf = [900, 1]\n", "c.toml"
    )
    parameters = train_model(
        cli, zeek_log, "--method", "entropy-dt", "--config", config
    ).provenance.parameters
    assert (parameters["rounds"], parameters["min_leaf"]) == (0, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[drx]\ntrees = 3", "no parameter 'trees'"),
        ("[drx.grid]\nvoting = ['loud']", "voting must be"),
        ("[drx.grid]\nvoting = 'soft'", "list of values"),
        ("[other]", "Unknown method 'other'"),
        ("[drx", "c.toml"),
    ],
)
def test_invalid_config_file_is_rejected(cli, tmp_path, zeek_log, text, message):
    assert (
        message
        in cli("train", zeek_log, "--name", "m", "--config", write_file(tmp_path, text, "c.toml")).stderr
    )


@pytest.mark.parametrize(
    ("label", "message"),
    [("normal", "only one class"), ("smurf", "To get benign labels"), ("", "no flow has a label")],
)
def test_train_rejects_unusable_labels(cli, tmp_path, label, message):
    result = cli(
        "train",
        write_file(tmp_path, format_csv([row | {"label": label} for row in make_records("kdd")])),
        "--name",
        "m",
    )
    assert result.exit_code == 1
    assert message in result.stderr
    assert ModelStore().list_names() == []


def test_generic_table_with_custom_label_column(cli, tmp_path):
    rows = [
        {"size": size % 97, "way": "ab"[size % 2], "truth": "fine" if size % 97 < 50 else "worm"}
        for size in range(300)
    ]
    path = write_file(tmp_path, format_csv(rows))
    assert "--label-column" in cli("train", path, "--name", "m").stderr
    train_model(
        cli, path, "--method", "drx", "--label-column", "truth", "--benign-label", "fine", "--keep", "size"
    )
    small, large, incomplete = flowsift.load("m").score(
        [{"size": 3, "way": "a"}, {"SIZE": "90", "way": "c"}, {"way": "a"}]
    )
    assert (small["label"], large["label"], incomplete) == (
        "benign",
        "worm",
        {"error": "no usable value for size"},
    )
    assert json.loads(cli("evaluate", path, "--model", "m", "--json").stdout)["accuracy"] == 1


def test_drx_on_nsl_kdd(cli, data):
    manifest = train_model(cli, data / "nsl-kdd" / "KDDTrain+.txt.gz", "--method", "drx")
    assert manifest.classes == ("benign", "dos", "probe", "r2l", "u2r")
    assert manifest.metrics.accuracy >= 0.9985
    assert manifest.metrics.flow_count == pytest.approx(125_973 / 5, abs=10)


def test_failed_method_does_not_stop_others(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("training.commands.train.METHODS", ["sta", "self-training-lr"])
    path = write_file(tmp_path, format_csv(make_records("kdd", 1500)))
    result = cli("train", path, "--method", "all", "--max-false-alarms", 0.01, "--name", "m")
    assert result.exit_code == 1 and "m-sta is not stored. No threshold" in result.stderr
    assert ModelStore().list_names() == ["m-self-training-lr"] and "m-self-training-lr:" in result.stdout


@pytest.mark.parametrize("option", ["--label-fraction", "--max-false-alarms", "--memory"])
def test_nan_option_value_is_rejected(cli, zeek_log, option):
    assert "nan is not a number" in cli("train", zeek_log, "--name", "m", option, "nan").stderr


def test_label_file_among_logs_is_rejected(cli, tmp_path):
    incidents = [
        {"source": f"10.0.0.{n}", "label": ["benign", "worm"][n % 2], "note": "ab"[n % 2]} for n in range(9)
    ]
    write_file(tmp_path, format_csv([{"source": "10.0.0.1", "size": size} for size in (1, 1, 2)]), "log.csv")
    result = cli(
        "train", tmp_path, "--labels", write_file(tmp_path, format_csv(incidents), "a.csv"), "--name", "m"
    )
    assert result.exit_code == 1 and "a.csv holds labels, not flows" in result.stderr


def test_calibration_rejects_chosen_labels_unless_complete(cli, tmp_path):
    flows = simulate_zeek_flows(300)
    log = write_file(tmp_path, format_json_lines([flow | {"label": None} for flow in flows]))
    answers = [{key: flow[key] for key in ("uid", "label")} for flow in flows]
    arguments = [log, "--method", "self-training-lr", "--max-false-alarms", 0.1, "--labels"]
    result = cli(
        "train", *arguments, write_file(tmp_path, format_csv(answers[:200]), "some.csv"), "--name", "m"
    )
    assert result.exit_code == 1 and "chosen, not drawn at random" in result.stderr
    assert ModelStore().list_names() == []
    manifest = train_model(cli, *arguments, write_file(tmp_path, format_csv(answers), "all.csv"))
    assert manifest.provenance.max_false_alarms == 0.1


def test_duplicate_test_rows_do_not_narrow_intervals(cli, tmp_path):
    rows = make_records("kdd", 200)
    once, repeated = (
        train_model(cli, write_file(tmp_path, format_csv(rows * counts)), "--method", "entropy-dt").metrics
        for counts in (1, 20)
    )
    assert repeated.flow_count == 20 * once.flow_count
    for name in ("accuracy", "detection_rate", "false_alarm_rate"):
        assert getattr(repeated, f"{name}_interval") == pytest.approx(getattr(once, f"{name}_interval"))


def test_provenance_paths_are_absolute_and_redacted(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    local = write_file(tmp_path, format_csv(make_records("kdd")), "caf\udce9.csv").name
    url = "memory://user:secret@host/flows.csv?signature=secret"
    fsspec.filesystem("memory").pipe(url, format_csv(make_records("kdd", seed=1)).encode() + b"bad row\n")
    files = train_model(cli, local, url, "--method", "entropy-dt").provenance.files
    assert files == [f"{tmp_path}/caf\\udce9.csv", "memory://user:***@host/flows.csv?***"]
    for command in (["inspect", "--json"], ["score", "--model", "m"], ["evaluate", "--model", "m", "--json"]):
        output = cli(*command, local, url).output
        assert f"{files[1]}, row 61" in output and "secret" not in output
    fsspec.filesystem("memory").pipe(url, b"")
    assert f"{files[1]}: the file is empty" in cli("inspect", url).stderr

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert "was trained on" in cli("models", "promote", "m", "--compare", f"../{local}").stderr
    write_file(tmp_path / "elsewhere", format_csv(make_records("kdd", seed=2)), local)
    assert cli("models", "promote", "m", "--compare", local).exit_code == 0


def test_misspelt_benign_label_is_rejected(cli, tmp_path):
    rows = [row | {"label": "normal" if n else "nromal"} for n, row in enumerate(make_records("kdd", 50))]
    result = cli("train", write_file(tmp_path, format_csv(rows)), "--method", "entropy-dt", "--name", "m")
    assert "label 'nromal'" in result.stderr and "49 flows, 1 rows rejected" in result.stderr
