import json

import pytest

from flowsift.detection.local_network import PRIVATE_NETWORKS
from tests.helpers.canonical_flows import REMOTE, build_flow_table, make_browsing_flows, make_periodic_flows
from training.experiments.studies.detection.captures import CAPTURES, CHANNEL
from training.experiments.studies.detection.merged_network import DAY_SECONDS, merge_captures
from training.experiments.studies.detection.rita_score import rank_pairs

ALERT_SEVERITIES = ("medium", "high")


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda capture: capture.name)
def test_capture_meets_its_targets(data, capture):
    findings = capture.detect_findings(capture.read_flows(data)).to_pylist()
    alerts = [finding for finding in findings if finding["severity"] in ALERT_SEVERITIES]
    assert len(alerts) <= 15 and len(findings) <= 500
    if capture.is_benign:
        assert sum(finding["direction"] != "inbound" for finding in alerts) <= 2
    for behavior in capture.behaviors:
        index = behavior.find_index(findings)
        assert index is not None, behavior.name
        if behavior.kind == CHANNEL:
            assert index < 3
            if capture.name == "internet-server":
                assert findings[index]["flow_count"] == 950
            else:
                assert findings[index]["severity"] in ALERT_SEVERITIES


def test_merged_captures_share_a_day_and_no_local_address(data):
    capture = next(capture for capture in CAPTURES if capture.name == "iot23-44-1")
    flows, network = merge_captures(data, [capture, capture])
    assert len(flows) == 2 * len(capture.read_flows(data))
    times = flows["start_time"].to_pylist()
    assert (max(times) - min(times)).total_seconds() < DAY_SECONDS
    findings = network.detect_findings(flows).to_pylist()
    assert len({behavior.find_index(findings) for behavior in network.behaviors} - {None}) == 4


def test_rita_style_score_ranks_a_regular_beacon_first():
    flows = build_flow_table(make_periodic_flows(60, 1440) + make_browsing_flows())
    first, second, *_ = rank_pairs(flows, PRIVATE_NETWORKS)
    assert first.destination == REMOTE
    assert first.beacon_score > 0.99 and second.beacon_score < 0.9


def test_quick_experiment_reports_every_table(cli, data, tmp_path):
    result = cli("experiment", "detection", "--data", data, "--quick", "--workers", 1, "--output", tmp_path)
    assert result.exit_code == 0, result.output
    document = json.loads((tmp_path / "detection-quick.json").read_text())
    tables = {table["title"]: table["lines"] for table in document["tables"]}
    assert len(tables) == 5
    assert tables["Known behaviours"][1][2] == "1, high"
    assert "missed" not in tables["Simulated beacons"][1]
    assert any("captures in view" in note for note in document["deviations"])
