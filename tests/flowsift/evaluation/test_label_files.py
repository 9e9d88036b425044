import json

import pytest

from flowsift.models.store import ModelStore
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import format_csv, format_json_lines, write_file
from tests.helpers.queue_files import write_answered_queue


def write_audited_log(cli, directory, flows, count=60):
    labels = ["benign" if flow["label"].lower() == "benign" else "attack" for flow in flows]
    unlabelled = [{name: value for name, value in flow.items() if "label" not in name} for flow in flows]
    directory.mkdir()
    log = write_file(directory, format_json_lines(unlabelled))
    return log, write_answered_queue(cli, log, directory / "audit.csv", labels, "--audit", "--count", count)


def run_evaluation(cli, model, *arguments):
    result = cli("evaluate", *arguments, "--model", model, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def count_evaluated_flows(evaluation):
    return sum(map(sum, evaluation["confusion"]["counts"]))


def test_audit_counts_each_draw_with_and_without_its_log(cli, tmp_path, zeek_model):
    untimed = [{k: v for k, v in flow.items() if k != "ts"} for flow in simulate_zeek_flows(20, seed=7)]
    log, audit = write_audited_log(cli, tmp_path / "new", untimed * 10)
    with_log, alone = (run_evaluation(cli, zeek_model, *logs, "--labels", audit) for logs in ([log], []))
    assert with_log["confusion"] == alone["confusion"]
    assert count_evaluated_flows(alone) == 60


def test_incident_file_labels_the_evaluated_flows(cli, tmp_path, zeek_model):
    flows = simulate_zeek_flows(100, seed=7)
    log, _ = write_audited_log(cli, tmp_path / "new", flows)
    address = flows[0]["id.orig_h"]
    incidents = write_file(tmp_path, format_csv([{"source": address, "label": "portscan"}]))
    evaluation = run_evaluation(cli, zeek_model, log, "--labels", incidents)
    assert count_evaluated_flows(evaluation) == sum(flow["id.orig_h"] == address for flow in flows)
    assert "not from an audit" in cli("evaluate", log, "--labels", incidents, "--model", zeek_model).stderr


@pytest.mark.parametrize("features", ["native", "canonical"])
def test_gate_accepts_new_answers_and_rejects_training_answers(
    cli, tmp_path, empty_store, monkeypatch, features
):
    monkeypatch.setattr("flowsift.models.training_sketch.MAX_SKETCH_KEYS", 30)  # as for a large log
    old_log, old_audit = write_audited_log(cli, tmp_path / "old", simulate_zeek_flows(2000, seed=1))
    new_log, new_audit = write_audited_log(cli, tmp_path / "new", simulate_zeek_flows(200, seed=2))
    options = ["--name", "ids", "--method", "drx", "--features", features]
    assert cli("train", old_log, "--labels", old_audit, *options).exit_code == 0
    incidents = write_file(
        tmp_path, f"source,label\n{simulate_zeek_flows(2000, seed=1)[0]['id.orig_h']},dos\n"
    )
    for arguments, path in (
        ([old_audit], old_audit),
        ([new_log, "--labels", old_audit], old_audit),
        ([old_log, "--labels", incidents], old_log),
    ):
        assert (
            f"was trained on flows in {path}"
            in cli("models", "promote", "ids", "--compare", *arguments).stderr
        )
    assert ModelStore().get_promoted_version("ids") is None
    result = cli("models", "promote", "ids", "--compare", new_log, "--labels", new_audit)
    assert result.exit_code == 0, result.output
    assert result.stdout.splitlines()[1].split()[1] == "60"
