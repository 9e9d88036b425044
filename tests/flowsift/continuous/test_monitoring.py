import re
import socket
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from flowsift.continuous.loop import DetectorSettings, follow_inputs
from flowsift.continuous.monitoring import SilenceMonitor
from flowsift.errors import FlowsiftError
from flowsift.outputs.settings import OutputSettings
from tests.helpers.environment import REPOSITORY_ROOT
from tests.helpers.sensor_logs import make_conn_log, run_update, wait_until
from tests.helpers.state_servers import find_free_ports


def scrape_metrics(port):
    with suppress(httpx.ConnectError):
        text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=60).text
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }
    return {}


def test_following_detector_serves_the_metrics_of_the_alert_rules(database_url, tmp_path):
    (log := tmp_path / "conn.log").write_text(make_conn_log(range(600)))
    [port], stop_event, start_time = find_free_ports(1), threading.Event(), time.time()
    failing_output = OutputSettings(output="file", path=tmp_path / "absent/events.jsonl")
    settings = DetectorSettings(
        [str(log)], database_url, str(tmp_path / "store"), outputs={"siem": failing_output}, metrics_port=port
    )
    detector = threading.Thread(target=follow_inputs, args=(settings, stop_event))
    detector.start()
    try:
        wait_until(
            lambda: not detector.is_alive() or ("flowsift_detector_lag_seconds",) in scrape_metrics(port)
        )
        values = scrape_metrics(port)
    finally:
        stop_event.set()
        detector.join()
    assert values["flowsift_detector_active",] == 1 and values["flowsift_store_flows",] == 600
    assert values["flowsift_detector_last_success_timestamp_seconds",] > start_time
    assert values["flowsift_sensor_last_flow_timestamp_seconds", ""] > start_time
    assert values["flowsift_outbox_events", "siem"] >= 1
    assert values["flowsift_store_bytes",] == sum(
        path.stat().st_size for path in (tmp_path / "store").rglob("*") if path.is_file()
    )
    [group] = yaml.safe_load((REPOSITORY_ROOT / "k8s/prometheus/detector-alerts.yaml").read_text())["groups"]
    used = {name for rule in group["rules"] for name in re.findall(r"flowsift_\w+", rule["expr"])}
    assert used and used <= {name for name, *_ in values}
    assert not scrape_metrics(port)


def test_metrics_port_in_use_is_a_clear_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        settings = DetectorSettings(database_url=str(tmp_path / "db"), metrics_port=listener.getsockname()[1])
        with pytest.raises(FlowsiftError, match="--metrics-port"):
            follow_inputs(settings, threading.Event())


def test_silence_and_its_end_are_each_logged_once(sqlite_database, tmp_path, caplog):
    (log := tmp_path / "conn.log").write_text(make_conn_log(range(2)))
    run_update(sqlite_database, log)
    caplog.clear()
    monitor, now = SilenceMonitor(), datetime.now(UTC)
    for minutes in (0, 20, 31, 60, 0, 0):
        monitor.check_sensors(sqlite_database, now + timedelta(minutes=minutes))
    silence, resumption = caplog.messages
    assert "has sent no flow since" in silence and "is sending flows again" in resumption
