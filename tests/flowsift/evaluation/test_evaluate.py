import json
import subprocess
import sys
from collections import Counter

import msgspec
import pytest

import flowsift
from flowsift.evaluation.metrics import compute_metrics
from flowsift.evaluation.reliability import ReliabilityHistogram
from flowsift.simulation.zeek_traffic import simulate_zeek_flows

FLOWS = simulate_zeek_flows(300, seed=7)
ATTACKS = [flow for flow in FLOWS if flow["label"] != "benign"]


@pytest.fixture
def write_log(tmp_path):
    def write(flows, name="conn.json"):
        (tmp_path / name).write_text("".join(json.dumps(flow) + "\n" for flow in flows))
        return tmp_path / name

    return write


@pytest.fixture
def run_evaluate(cli, write_log, zeek_model):
    def evaluate(flows, *options, model=zeek_model, exit_code=0):
        result = cli("evaluate", write_log(flows), "--model", model, "--json", *options)
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout)

    return evaluate


def relabel_flows(flows, label):
    return [flow | {"label": label} for flow in flows]


def test_metrics_match_verdicts(run_evaluate, zeek_model):
    flows = FLOWS + relabel_flows(ATTACKS[:9], "benign")
    verdicts = flowsift.load(zeek_model).score(flows)
    expected = compute_metrics([flow["label"] for flow in flows], [verdict["label"] for verdict in verdicts])
    assert expected.false_alarm_rate > 0
    reliability = ReliabilityHistogram().add(
        [flow["label"] != "benign" for flow in flows], [verdict["score"] for verdict in verdicts]
    )
    expected = json.loads(msgspec.json.encode(expected)) | {
        "calibration_error": pytest.approx(reliability.compute_error())
    }
    actual = run_evaluate(flows)
    assert {name: actual[name] for name in expected} == expected


def test_duplicates_count_across_files(cli, write_log, zeek_model):
    files = write_log(FLOWS, "a.json"), write_log(FLOWS[:1] * 500, "b.json")
    evaluation = json.loads(cli("evaluate", *files, "--model", zeek_model, "--json").stdout)
    expected = Counter(flow["label"] for flow in FLOWS + FLOWS[:1] * 500)
    assert {name: row["flows"] for name, row in evaluation["per_class"].items() if row["flows"]} == expected


def test_unseen_class_is_misclassified_but_detected(run_evaluate):
    evaluation = run_evaluate(relabel_flows(ATTACKS, "wormhole"))
    assert evaluation["unseen_classes"] == ["wormhole"]
    assert evaluation["accuracy"] == 0
    assert evaluation["detection_rate"] == run_evaluate(ATTACKS)["detection_rate"] > 0.5
    assert evaluation["false_alarm_rate"] is evaluation["roc"] is None


def test_binary_labels_are_compared_as_binary(run_evaluate):
    flows = [flow if flow["label"] == "benign" else flow | {"label": "Malicious"} for flow in FLOWS]
    evaluation = run_evaluate(flows)
    assert (evaluation["compared_as"], list(evaluation["per_class"])) == ("binary", ["benign", "attack"])
    assert evaluation["accuracy"] == run_evaluate(FLOWS)["binary_accuracy"]


def test_any_attack_class_is_correct_for_generic_label(run_evaluate):
    evaluation = run_evaluate(FLOWS + relabel_flows(ATTACKS, "malicious"))
    assert evaluation["compared_as"] == "family"
    assert evaluation["per_class"]["attack"]["recall"] == run_evaluate(ATTACKS)["detection_rate"]


def test_binary_model_reports_alert_rate_per_class(cli, run_evaluate, write_log):
    trained = cli(
        "train", write_log(FLOWS), "--method", "entropy-dt", "--classes", "binary", "--name", "two-classes"
    )
    assert trained.exit_code == 0, trained.output
    evaluation = run_evaluate(FLOWS, model="two-classes")
    assert (evaluation["compared_as"], evaluation["unseen_classes"]) == ("binary", [])
    assert evaluation["accuracy"] > 0.9
    assert set(evaluation["alert_rate_by_class"]) == {flow["label"] for flow in FLOWS}


def test_rows_that_cannot_be_compared_are_counted(run_evaluate):
    evaluation = run_evaluate(
        [*FLOWS, *relabel_flows(FLOWS[:5], "Background"), {}, {"label": "benign"}], exit_code=1
    )
    assert (evaluation["flows"], evaluation["unlabelled"], evaluation["rejected"]) == (len(FLOWS), 5, 2)
    assert evaluation["confusion"] == run_evaluate(FLOWS)["confusion"]


def test_labels_from_another_column(run_evaluate):
    flows = [flow | {"label": "benign", "analyst": flow["label"]} for flow in FLOWS]
    assert run_evaluate(flows, "--label-column", "analyst")["confusion"] == run_evaluate(FLOWS)["confusion"]


@pytest.mark.parametrize(
    ("flows", "options", "message"),
    [
        ([{k: v for k, v in flow.items() if k != "label"} for flow in FLOWS], [], "no flow has a label"),
        (FLOWS, ["--label-column", "truth"], "no flow has a label in a column named truth"),
        (FLOWS, ["--label-column", "proto"], "uses proto as a feature"),
        (FLOWS, ["--label-column", "uid"], "more than 200 classes"),
        ([], [], "empty"),
    ],
)
def test_missing_labels_are_reported(cli, write_log, zeek_model, flows, options, message):
    result = cli("evaluate", write_log(flows), "--model", zeek_model, *options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_a_report_never_replaces_a_data_file(cli, write_log, zeek_model):
    path = write_log(FLOWS)
    before = path.read_bytes()
    assert cli("evaluate", path, "--model", zeek_model, "--report", path).exit_code == 1
    assert path.read_bytes() == before


def test_report_contains_metrics_and_escapes_file_names(cli, write_log, zeek_model, tmp_path):
    path = write_log(FLOWS, "<img src=x>.json")
    result = cli("evaluate", path, "--model", zeek_model, "--report", tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    accuracy = next(line for line in result.stdout.splitlines() if line.startswith("Accuracy")).split()[1]
    assert accuracy in html
    assert "&lt;img src=x&gt;" in html
    assert "data:image/svg+xml" in html


def test_plain_evaluate_loads_no_training_library(write_log, zeek_model):
    script = (
        "import sys; from flowsift.cli.main import main; main(standalone_mode=False); "
        "print({'sklearn', 'matplotlib', 'xgboost', 'pandas', 'jinja2', 'bentoml'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, "evaluate", write_log(FLOWS), "--model", zeek_model]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.endswith("set()\n")


def test_training_file_is_reported(cli, zeek_model, zeek_log, tmp_path):
    assert (
        f"was trained on flows in {zeek_log}"
        in cli("evaluate", zeek_log.parent, "--model", zeek_model).stdout
    )
    (tmp_path / "other").write_text(zeek_log.read_text())
    evaluation = json.loads(cli("evaluate", tmp_path, "--model", zeek_model, "--json").stdout)
    assert evaluation["trained_on"] == [str(tmp_path / "other")]
