import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from flowsift.cli.main import main
from flowsift.continuous import loop
from flowsift.continuous.loop import DetectorSettings, follow_inputs
from flowsift.flow_store.storage import Storage, StorageError
from flowsift.triage.database import DatabaseError, open_database
from flowsift.triage.detector_lock import DetectorRunningError
from flowsift.triage.findings import read_findings
from flowsift.triage.manifest import get_detector_status, list_files
from tests.helpers.sensor_logs import (
    append_text,
    assert_equals_batch_run,
    make_conn_line,
    make_conn_log,
    wait_until,
)


@pytest.fixture
def log_path(tmp_path):
    path = tmp_path / "conn.log"
    path.write_text(make_conn_log(range(400)))
    return path


def invoke_command(*arguments, exit_code=0, **environment):
    result = CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def count_analyzed_flows(database):
    with database.read() as connection:
        status = get_detector_status(connection)
    return status and status.flow_count


def count_stored_flows(database):
    with database.read() as connection:
        return sum(file.row_count for file in list_files(connection, "flows"))


@contextmanager
def follow_in_thread(settings):
    stop_event = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(follow_inputs, settings, stop_event)
        try:
            yield
        finally:
            stop_event.set()
        future.result()


def test_second_run_reads_only_new_lines_and_prints_the_batch_findings(log_path, tmp_path):
    events_path = tmp_path / "events.jsonl"
    environment = {"FLOWSIFT_ALERT_OUTPUT": "file", "FLOWSIFT_ALERT_PATH": str(events_path)}
    database = ("--database", tmp_path / "state.db")
    assert "Read 400 new flows" in invoke_command("detect", log_path, *database, **environment).stderr
    events = events_path.read_text()
    append_text(log_path, make_conn_line(400) + "not a record\n")
    second = invoke_command("detect", log_path, *database, "-o", "-", exit_code=1, **environment)
    assert "Read 1 new flow; 1 row rejected" in second.stderr
    assert events and events_path.read_text() == events
    expected = invoke_command("detect", log_path, "-o", "-", exit_code=1).stdout
    assert second.stdout == invoke_command("findings", *database, "-o", "-").stdout == expected
    assert invoke_command("detect", *database, "-o", "-").stdout == expected
    filters = ("--host", "10.0.0.5", "--since", "2023-01-01", "--min-severity", "low")
    (line,) = invoke_command("findings", *database, *filters, "-o", "-").stdout.splitlines()
    assert json.loads(line)["src_ip"] == "10.0.0.5"
    for filters in (("--since", "2024-01-01"), ("--type", "flood")):
        assert not invoke_command("findings", *database, *filters, "-o", "-").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["detect"], "Missing argument"),
        (["detect", "x", "--retention-days", "1"], "--retention-days needs --database"),
        (["detect", "--follow", "--database", "x.db", "-o", "-"], "--output does not apply to --follow"),
    ],
)
def test_inconsistent_options_are_rejected(arguments, message):
    assert message in invoke_command(*arguments, exit_code=2).stderr


def test_resumes_after_sigkill_and_stops_on_sigterm(log_path, database_url):
    command = [sys.executable, "-m", "flowsift", "detect", "--follow", "--wait", "--interval", "0.05"]
    command += ["--database", database_url, "--flow-store", str(log_path.parent / "store"), str(log_path)]
    with open_database(database_url) as database:
        with subprocess.Popen(command) as process:
            try:
                wait_until(lambda: count_stored_flows(database) == 400)  # its first detection is under way
            finally:
                process.kill()
        append_text(log_path, make_conn_line(400))
        log_path.rename(log_path.with_name("conn.log.1"))
        log_path.write_text(make_conn_log(range(401, 450)))
        with subprocess.Popen(command) as process:
            try:
                wait_until(lambda: count_analyzed_flows(database) == 450)
            finally:
                process.send_signal(signal.SIGTERM)
        assert process.returncode == 0
        assert_equals_batch_run(database, log_path, log_path.with_name("conn.log.1"))


def test_failures_are_retried_and_allowlist_edits_apply(log_path, sqlite_database, monkeypatch, caplog):
    def fail_once(owner, name, error):
        original, errors = getattr(owner, name), [error]

        def call_or_fail(*arguments):
            if errors:
                raise errors.pop()
            return original(*arguments)

        monkeypatch.setattr(owner, name, call_or_fail)

    def list_sources():
        with sqlite_database.read() as connection:
            return read_findings(connection)["src_ip"].to_pylist()

    monkeypatch.setattr(loop, "MAX_RETRY_SECONDS", 0.01)
    fail_once(loop, "open_database", DatabaseError("connection refused"))
    fail_once(Storage, "write_file", StorageError("No space left on device"))
    allowlist = log_path.with_name("allowlist.toml")
    allowlist.write_text("allow = []\n")
    settings = DetectorSettings(
        [str(log_path)], str(sqlite_database.sqlite_path), allowlist=allowlist, interval_seconds=0.05
    )
    with follow_in_thread(settings):
        wait_until(lambda: "10.0.0.5" in list_sources())
        assert_equals_batch_run(sqlite_database, log_path)
        with pytest.raises(DetectorRunningError):
            follow_inputs(settings, threading.Event())
        allowlist.write_text('[[allow]]\nsource = "10.0.0.5"\n')
        wait_until(lambda: "10.0.0.5" not in list_sources())
    assert "connection refused. Detection is paused" in caplog.text
    assert "No space left on device. Detection is paused" in caplog.text
