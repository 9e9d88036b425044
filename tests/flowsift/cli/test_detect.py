import json

import pytest

import flowsift
from flowsift.simulation.office_day import simulate_office_day
from tests.helpers.event_validation import CHECKS
from tests.helpers.flow_factories import format_json_lines, write_file

EXPECTED_TYPES = {"beacon", "port_scan", "brute_force"}


@pytest.fixture(scope="module")
def office_log(tmp_path_factory):
    return write_file(tmp_path_factory.mktemp("office"), format_json_lines(simulate_office_day()), "conn.log")


def parse_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def list_actionable_types(findings):
    return {finding["type"] for finding in findings if finding["severity"] in ("medium", "high")}


def test_table_file_report_and_python_agree(cli, office_log, tmp_path):
    output, report = tmp_path / "findings.jsonl", tmp_path / "report.html"
    for _ in range(2):  # the second run replaces the first one's files
        result = cli("detect", office_log, "--output", output, "--report", report)
        assert result.exit_code == 0, result.output
    findings = parse_lines(output.read_text())
    assert list_actionable_types(findings) == EXPECTED_TYPES
    assert findings[0]["summary"] in result.stdout.splitlines()[1]
    assert findings[0]["summary"] in report.read_text()
    assert "private ranges" in result.stderr
    flows = flowsift.read_flows(office_log)
    for table in (flows, flows.to_pandas()):
        assert flowsift.detect(table)["id"].to_pylist() == [finding["id"] for finding in findings]


@pytest.mark.parametrize("format_name", CHECKS)
def test_alerts_validate(cli, office_log, format_name):
    events = parse_lines(cli("detect", office_log, "--alerts", format_name).stdout)
    assert len(events) >= len(EXPECTED_TYPES)
    for event in events:
        CHECKS[format_name](event)


def test_allowlist_and_indicators_apply(cli, office_log, tmp_path):
    allowlist = write_file(tmp_path, '[[allow]]\ntype = "port_scan"', "allow.toml")
    indicators = write_file(tmp_path, "203.0.113.99\r\n".encode("utf-16"), "bad.txt")
    result = cli("detect", office_log, "--allowlist", allowlist, "--indicators", indicators, "-o", "-")
    assert list_actionable_types(parse_lines(result.stdout)) == {"indicator", "brute_force"}
    assert "hid 1 finding" in result.stderr


def test_flow_model_verdicts_join_findings(cli, office_log, zeek_model):
    findings = parse_lines(cli("detect", office_log, "--model", zeek_model, "-o", "-").stdout)
    classes = {finding["type"]: finding["evidence"]["predicted_class"] for finding in findings[:3]}
    assert classes == {"beacon": "c&c", "port_scan": "portscan", "brute_force": "brute-force"}


@pytest.mark.parametrize("option", ["--output", "--report"])
def test_log_is_never_replaced(cli, office_log, tmp_path, option):
    other_log = write_file(tmp_path, office_log.read_text()[:5000], "conn.jsonl")
    assert cli("detect", office_log, option, other_log).exit_code == 1
    assert other_log.read_text() == office_log.read_text()[:5000]


def test_rejected_row_gives_findings_and_exit_status_1(cli, office_log, tmp_path):
    damaged_log = write_file(tmp_path, office_log.read_text() + '{"ts": 1, "id.orig_h": "10.0\n', "conn.log")
    result = cli("detect", damaged_log, "-o", "-")
    assert (result.exit_code, list_actionable_types(parse_lines(result.stdout))) == (1, EXPECTED_TYPES)
    assert "1 row rejected" in result.stderr


def test_invalid_network_is_named(cli, office_log):
    assert "'10.0.0.0/33'" in cli("detect", office_log, "--local-network", "10.0.0.0/33").stderr
