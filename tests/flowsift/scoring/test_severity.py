import json
from dataclasses import replace

import numpy as np
import pytest

from flowsift.layouts.registry import LAYOUTS
from flowsift.models.score_calibration import ScoreCalibration
from flowsift.scoring.severity import SEVERITY_NAMES, compute_severity_levels
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.alert_factories import decode_events, make_flow, make_verdicts

ANSWERED = next(
    flow for flow in simulate_zeek_flows(200) if flow["conn_state"] == "SF" and flow["proto"] == "tcp"
)
OUTCOMES = {
    "answered": {
        name: value for name, value in ANSWERED.items() if name != "label" and not name.startswith("id.")
    },
    "rejected": {"conn_state": "REJ", "history": "Sr", "resp_pkts": 1, "resp_ip_bytes": 40},
    "no reply": {"conn_state": "S0", "history": "S", "resp_pkts": 0, "resp_ip_bytes": 0},
}


@pytest.mark.parametrize(
    ("label", "score", "outcome", "expected"),
    [
        ("portscan", 0.69, "answered", "Low"),
        ("portscan", 0.69, "no reply", "Low"),
        ("portscan", 0.7, "answered", "Medium"),
        ("portscan", 0.9, "answered", "High"),
        ("portscan", 1, "rejected", "Medium"),
        ("portscan", 1, "no reply", "Medium"),
        ("unknown", 1, "answered", "Medium"),
    ],
)
@pytest.mark.parametrize("model_fixture", ["zeek_model", "canonical_model"])
def test_severity_of_a_flow(request, model_fixture, label, score, outcome, expected):
    flow = make_flow(label=label, score=score, **OUTCOMES[outcome])
    verdicts = make_verdicts(request.getfixturevalue(model_fixture), [flow])
    assert SEVERITY_NAMES[compute_severity_levels(verdicts, np.array([0]))[0]] == expected


def test_alert_has_the_highest_severity_of_its_flows(zeek_model):
    flows = [make_flow(score=1, **OUTCOMES["no reply"]), make_flow(score=0.9, **OUTCOMES["answered"])]
    flows.append(make_flow(source="203.0.113.8", score=1, **OUTCOMES["no reply"]))
    events = decode_events(make_verdicts(zeek_model, flows), "ocsf")
    assert [event["severity"] for event in events] == ["High", "Medium"]
    assert "probability" not in events[0]["unmapped"]["flowsift"]


def test_calibration_sets_severity_and_probability_but_not_the_score(zeek_model):
    verdicts = make_verdicts(zeek_model, [make_flow(score=0.9, **OUTCOMES["answered"])])
    (event,) = decode_events(replace(verdicts, calibration=ScoreCalibration(slope=1, intercept=-np.log(6))))
    assert (event["flowsift"]["score"], event["flowsift"]["probability"]) == (0.9, 0.6)
    assert event["event"]["severity"] == 21


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_reply_columns_are_fields_of_their_layout(layout):
    assert set(layout.reply_counters) <= set(layout.numeric_names)
    assert set(layout.unanswered_states) <= {field.name for field in layout.text_fields}


def test_evaluation_counts_every_alerted_flow_in_one_severity(cli, zeek_model, zeek_log):
    result = json.loads(cli("evaluate", zeek_log, "--model", zeek_model, "--json").stdout)
    rows, counts = result["by_severity"].values(), np.array(result["confusion"]["counts"])
    assert sum(row["flows"] for row in rows) == counts[:, 1:].sum()
    assert sum(row["flows"] * (row["precision"] or 0) for row in rows) == pytest.approx(counts[1:, 1:].sum())
    assert 0 < result["by_severity"]["High"]["flows"] < counts[:, 1:].sum()
