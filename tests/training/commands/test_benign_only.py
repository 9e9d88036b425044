import json

import numpy as np
import pytest

import flowsift
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import format_json_lines, write_file

pytestmark = pytest.mark.usefixtures("empty_store")

UPLOAD = {
    "orig_bytes": 9 * 10**10,
    "orig_ip_bytes": 10**11,
    "orig_pkts": 10**8,
    "duration": 10**6,
    "label": "upload",
}
ONE_WAY = {
    "resp_bytes": 0,
    "resp_ip_bytes": 0,
    "resp_pkts": 0,
    "conn_state": "OTH",
    "history": "DT",
    "service": "irc",
}


def make_benign_flows(count, seed=0):
    return [flow for flow in simulate_zeek_flows(2 * count, seed=seed) if flow["label"] == "benign"][:count]


def remove_labels(flows):
    return [{name: value for name, value in flow.items() if name != "label"} for flow in flows]


def train_model(cli, tmp_path, flows, *options):
    return cli("train", write_file(tmp_path, format_json_lines(flows)), "--name", "m", *options)


def test_benign_labels_give_a_model_that_scores_explains_and_evaluates(cli, tmp_path):
    result = train_model(cli, tmp_path, make_benign_flows(1000))
    assert result.exit_code == 0, result.stderr
    card = json.loads(cli("models", "show", "m", "--json").stdout)
    assert (card["classes"], card["novelty"]) == (["benign"], True)
    assert "without attack labels" in card["blind_spots"][0]
    assert card["metrics"]["detection_rate"] is None and card["metrics"]["false_alarm_rate"] < 0.08

    flows = make_benign_flows(300, seed=1)
    flows[:20] = [flow | UPLOAD for flow in flows[:20]]
    path = write_file(tmp_path, format_json_lines(flows), "test")
    verdicts = list(map(json.loads, cli("score", path, "--model", "m").stdout.splitlines()))
    assert {verdict["label"] for verdict in verdicts[:20]} == {"unknown"}
    alerts = cli("score", path, "--model", "m", "--alerts", "ecs").stdout
    assert "unknown from" in alerts and "orig_pkts=" in alerts
    evaluation = json.loads(cli("evaluate", path, "--model", "m", "--json").stdout)
    assert (evaluation["compared_as"], evaluation["detection_rate"]) == ("binary", 1)
    assert evaluation["accuracy"] > 0.92


def test_assume_benign_needs_no_labels_and_tolerates_hidden_attacks(cli, tmp_path):
    flows = make_benign_flows(1000)
    flows[::50] = [flow | UPLOAD | ONE_WAY for flow in flows[::50]]
    assert "--assume-benign" in train_model(cli, tmp_path, [flow | {"label": ""} for flow in flows]).stderr
    result = train_model(cli, tmp_path, remove_labels(flows), "--assume-benign")
    assert result.exit_code == 0, result.stderr
    model = flowsift.load("m")
    assert "--assume-benign" in model.manifest.provenance.notes[0]
    assert all(verdict["attack"] for verdict in model.score(flows[::50]))
    assert np.mean([verdict["attack"] for verdict in model.score(make_benign_flows(500, seed=1))]) < 0.08


def test_assume_benign_keeps_attack_labels(cli, tmp_path):
    flows = [
        flow | ({"label": ""} if index % 10 else UPLOAD) for index, flow in enumerate(make_benign_flows(200))
    ]
    assert train_model(cli, tmp_path, flows, "--assume-benign", "--method", "entropy-dt").exit_code == 0
    assert flowsift.load("m").manifest.provenance.label_counts["upload"] == 20


def test_max_false_alarms_holds_without_attack_labels(cli, tmp_path):
    assert train_model(cli, tmp_path, make_benign_flows(1500), "--max-false-alarms", 0.1).exit_code == 0
    verdicts = flowsift.load("m").score(make_benign_flows(2000, seed=1))
    assert 0.04 < np.mean([verdict["attack"] for verdict in verdicts]) <= 0.1


@pytest.mark.parametrize(
    ("flow_count", "method", "message"),
    [(400, "auto", "needs 500 distinct rows"), (1000, "drx", "--method drx needs labelled attacks")],
)
def test_unusable_benign_only_input_is_rejected(cli, tmp_path, flow_count, method, message):
    result = train_model(cli, tmp_path, make_benign_flows(flow_count), "--method", method)
    assert result.exit_code == 1
    assert message in result.stderr
