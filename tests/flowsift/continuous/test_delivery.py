import json
import threading

import pytest

from flowsift.continuous import delivery
from flowsift.continuous.delivery import (
    deliver_in_background,
    deliver_pending_events,
    read_output_settings,
    register_outputs,
)
from flowsift.errors import FlowsiftError
from flowsift.outputs.settings import OutputSettings
from flowsift.triage.outbox import list_outputs
from tests.helpers.mock_http_server import start_mock_server
from tests.helpers.sensor_logs import wait_until
from tests.helpers.stored_findings import make_finding, store_findings


def read_cursors(database):
    with database.read() as connection:
        return {row.output_name: row for row in list_outputs(connection)}


def list_events(requests):
    return [event for request in requests for event in json.loads(request.body)]


def test_output_that_is_down_loses_nothing_and_delays_no_other(sqlite_database, monkeypatch):
    monkeypatch.setattr(delivery, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(delivery, "MAX_BACKOFF_SECONDS", 0.05)
    is_up = threading.Event()
    with (
        start_mock_server() as healthy,
        start_mock_server(lambda _: (200 if is_up.is_set() else 401, {})) as failing,
    ):
        outputs = {
            "healthy": OutputSettings(output="webhook", url=healthy.url),
            "failing": OutputSettings(
                output="webhook", url=f"{failing.url}/secret-path", token="secret-token"
            ),
        }
        register_outputs(sqlite_database, list(outputs), remove_others=True)
        with deliver_in_background(sqlite_database, outputs):
            for findings in ([make_finding(score=0.6)], [make_finding(score=0.9)], []):
                store_findings(sqlite_database, *findings)
            wait_until(lambda: len(list_events(healthy.requests)) == 3)
            wait_until(lambda: read_cursors(sqlite_database)["failing"].last_error)
            cursor = read_cursors(sqlite_database)["failing"]
            assert cursor.pending_count == 3
            assert "FLOWSIFT_ALERT_FAILING_TOKEN" in cursor.last_error and "secret" not in cursor.last_error
            is_up.set()
            wait_until(lambda: not read_cursors(sqlite_database)["failing"].pending_count)
    events = list_events(healthy.requests)
    assert list_events(failing.requests[-1:]) == events
    assert [event["activity_name"] for event in events] == ["Create", "Update", "Close"]
    assert len({event["finding_info"]["uid"] for event in events}) == 1


def test_permanently_rejected_event_is_dead_lettered(sqlite_database, tmp_path):
    store_findings(sqlite_database, make_finding("accepted"), make_finding("oversized"))
    path = tmp_path / "dead.jsonl"
    with start_mock_server(lambda body: (400 if b"oversized" in body else 200, {})) as server:
        outputs = {"siem": OutputSettings(output="webhook", url=server.url, dead_letter_path=path)}
        register_outputs(sqlite_database, ["siem"], remove_others=True)
        assert deliver_pending_events(sqlite_database, outputs)
    assert json.loads(path.read_text())["event"]["finding_info"]["uid"] == "oversized"
    assert read_cursors(sqlite_database)["siem"].pending_count == 0


def test_outputs_are_read_from_the_environment(monkeypatch):
    assert read_output_settings() == {}
    monkeypatch.setenv("FLOWSIFT_ALERT_OUTPUT", "stdout")
    monkeypatch.setenv("FLOWSIFT_ALERT_OUTPUTS", "siem")
    with pytest.raises(FlowsiftError, match="set FLOWSIFT_ALERT_SIEM_OUTPUT"):
        read_output_settings()
    monkeypatch.setenv("FLOWSIFT_ALERT_SIEM_OUTPUT", "webhook")
    with pytest.raises(FlowsiftError, match="needs FLOWSIFT_ALERT_SIEM_URL"):
        read_output_settings()
    monkeypatch.setenv("FLOWSIFT_ALERT_SIEM_URL", "http://127.0.0.1:1")
    outputs = read_output_settings()
    assert {name: each.output for name, each in outputs.items()} == {"default": "stdout", "siem": "webhook"}
