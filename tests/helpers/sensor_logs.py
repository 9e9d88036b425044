"""Simulated sensor logs, line by line, and checks of a detector that follows them."""

import json
import os
import time
from datetime import UTC, datetime

from flowsift.analysis.run import detect_in_files
from flowsift.analysis.settings import load_detection_settings
from flowsift.connections.reading import read_flows
from flowsift.continuous.current_settings import CurrentSettings
from flowsift.continuous.loop import DetectorSettings, UpdateCycle
from flowsift.flow_store.update import open_detector
from flowsift.triage.findings import read_findings
from tests.helpers.stored_findings import read_stored_flows

START_SECONDS = 1_700_000_000
CONN_FIELDS = (
    "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes conn_state "
    "missed_bytes history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes"
).split()
CONN_HEADER = "#separator \\x09\n#path\tconn\n#fields\t" + "\t".join(CONN_FIELDS) + "\n"
AWS_HEADER = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end "
    "action log-status\n"
)


def make_conn_line(index):
    """Even indices are a port scan, and odd ones a beacon to three addresses."""
    if index % 2:
        values = ["10.0.0.7", 40000 + index, f"93.184.216.{index % 3 + 1}", 443, "tcp", "ssl", 0.5, 300, 900]
        values = [START_SECONDS + 30 * index, f"C{index}", *values, "SF", 0, "ShADadFf", 6, 620, 6, 1220]
    else:
        values = [
            "10.0.0.5",
            50000,
            "10.0.0.9",
            index + 1,
            "tcp",
            "-",
            "-",
            "-",
            "-",
            "S0",
            0,
            "S",
            1,
            60,
            0,
            0,
        ]
        values = [START_SECONDS + index / 10, f"C{index}", *values]
    return "\t".join(map(str, values)) + "\n"


def make_dns_line(index):
    record = {
        "ts": START_SECONDS + 300 * index,
        "uid": f"D{index}",
        "id.orig_h": "10.0.0.7",
        "trans_id": index,
    }
    return (
        json.dumps(record | {"query": f"n{index}.example", "answers": [f"93.184.216.{index % 2 + 1}"]}) + "\n"
    )


def make_ssl_line(index):
    return json.dumps({"ts": START_SECONDS, "uid": f"C{10 * index + 1}", "server_name": "tls.example"}) + "\n"


def make_aws_line(index):
    """Requests and replies alternate."""
    hosts, ports = ["10.1.0.4", "10.1.0.8"], [41000, 1 + index // 2]
    endpoints = [*hosts, *ports] if index % 2 else [*hosts[::-1], *ports[::-1]]
    start = START_SECONDS + index // 2
    return f"2 123456789012 eni-1 {' '.join(map(str, endpoints))} 6 1 44 {start} {start + 1} ACCEPT OK\n"


def make_eve_line(index):
    """A flow, then the TLS event of the flow before it."""
    timestamp = datetime.fromtimestamp(START_SECONDS + index, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f%z")
    event = {"timestamp": timestamp, "flow_id": 1000 + index // 2 * 2, "src_ip": "10.2.0.4", "proto": "TCP"}
    event |= {"src_port": 30000 + index // 2, "dest_ip": "93.184.216.9", "dest_port": 443}
    if index % 2:
        return json.dumps(event | {"event_type": "tls", "tls": {"sni": f"e{index % 3}.example"}}) + "\n"
    flow = {"pkts_toserver": 5, "pkts_toclient": 4, "bytes_toserver": 500, "bytes_toclient": 900, "age": 0}
    flow |= {"start": timestamp, "end": timestamp, "state": "closed", "reason": "timeout", "alerted": False}
    return json.dumps(event | {"event_type": "flow", "flow": flow}) + "\n"


def make_conn_log(indices):
    return CONN_HEADER + "".join(map(make_conn_line, indices))


def append_text(path, text):
    with path.open("a") as file:
        file.write(text)


def backdate_file(path, seconds=100):
    os.utime(path, (time.time() - seconds,) * 2)


def run_update(database, *paths, **settings):
    """One update by a newly started detector."""
    current = CurrentSettings(
        **{"local_networks": (), "models": (), "indicators": (), "allowlist": None} | settings
    )
    with open_detector(database) as detector:
        cycle = UpdateCycle(database, detector, current, DetectorSettings(list(map(str, paths))))
        cycle.run_update()
    return cycle


def assert_equals_batch_run(database, *paths):
    paths = list(map(str, paths))
    flows = read_flows(paths).to_pylist()
    assert sorted(read_stored_flows(database).to_pylist(), key=str) == sorted(flows, key=str)
    result, _ = detect_in_files(paths, load_detection_settings())
    with database.read() as connection:
        assert read_findings(connection).to_pylist() == result.findings.to_pylist()
    return flows


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was false for {timeout_seconds} s"
        time.sleep(0.05)
