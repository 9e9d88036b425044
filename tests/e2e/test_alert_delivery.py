"""End-to-end alert delivery: shipper, service and output."""

import gzip
import json
import os
import re
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import flowsift
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from loadtests.servers import find_free_ports
from tests.helpers.environment import REPOSITORY_ROOT, find_executable
from tests.helpers.mock_http_server import start_mock_server
from tests.helpers.service_process import TOKEN, read_metric, start_service, wait_until


def count_expected_attacks(model, records):
    pairs = zip(records, flowsift.load(model).score(records), strict=True)
    return Counter((record["id.orig_h"], verdict["label"]) for record, verdict in pairs if verdict["attack"])


def count_reported_attacks(events):
    """Count attack flows by source and class, deduplicating alerts by id."""
    counts = Counter()
    for alert in {
        event["event"]["id"]: event for event in events if event["event"]["kind"] == "alert"
    }.values():
        counts[alert["source"]["ip"], alert["rule"]["name"]] += alert["flowsift"]["count"]
    return counts


def list_posted_events(webhook):
    return [event for request in webhook.requests for event in json.loads(request.body)]


def build_webhook_env(port):
    settings = {"OUTPUT": "webhook", "FORMAT": "ecs", "URL": f"http://127.0.0.1:{port}/hook-secret"}
    return {f"FLOWSIFT_ALERT_{name}": value for name, value in settings.items()}


@contextmanager
def run_syslog_ng(directory, log_path, url):
    """Run the recipe in docs/siem.md, replacing only its paths, URL and retry interval."""
    recipe = re.search(
        r"```syslog-ng\n(.*?)```", (REPOSITORY_ROOT / "docs" / "siem.md").read_text(), re.DOTALL
    )[1]
    recipe = re.sub(r'file\("[^"]*"', f'file("{log_path}"', re.sub(r'url\("[^"]*"', f'url("{url}"', recipe))
    (directory / "conf").write_text(
        "@version: current\n" + recipe.replace("time-reopen(5)", "time-reopen(1)")
    )
    path_options = [f"--{name}={directory / name}" for name in ("persist-file", "pidfile", "control")]
    command = [
        find_executable("syslog-ng"),
        "--foreground",
        "--no-caps",
        "-f",
        directory / "conf",
        *path_options,
    ]
    with subprocess.Popen(command, env={"PATH": os.environ["PATH"], "FLOWSIFT_TOKEN": TOKEN}) as process:
        try:
            yield
        finally:
            process.terminate()


def test_syslog_ng_ships_a_real_zeek_log_through_an_outage(zeek_model, data, tmp_path):
    lines = gzip.decompress((data / "zeek" / "nmap-portscan.conn.json.gz").read_bytes()).splitlines()
    lines += gzip.decompress((data / "zeek" / "slips-test9.conn.json.gz").read_bytes()).splitlines()
    expected = count_expected_attacks(zeek_model, list(map(json.loads, lines)))
    assert expected.total() > 100
    lines.insert(7, b'{"ts": 1, "cut off')
    (tmp_path / "conn.log").write_bytes(b"\n".join(lines) + b"\n")
    (port,) = find_free_ports(1)
    with (
        start_service(zeek_model, env=build_webhook_env(port)) as service,
        run_syslog_ng(tmp_path, tmp_path / "conn.log", f"{service.url}/v1/models/{zeek_model}/ingest"),
    ):
        # Exceed syslog-ng's default limit of three retries.
        wait_until(lambda: (read_metric(service, "flowsift_delivery_failures_total") or 0) >= 5)
        with start_mock_server(port=port) as webhook:
            wait_until(
                lambda: count_reported_attacks(list_posted_events(webhook)).total() >= expected.total()
            )
    assert count_reported_attacks(list_posted_events(webhook)) == expected
    (rejection,) = [
        event for event in list_posted_events(webhook) if event["event"]["kind"] == "pipeline_error"
    ]
    assert rejection["flowsift"]["count"] == 1


def test_intermittent_output_failures_lose_no_acknowledged_alert(zeek_model):
    records = simulate_zeek_flows(1200, seed=3)
    pending_batches = [records[start : start + 100] for start in range(0, len(records), 100)]
    (port,), stored, route = find_free_ports(1), [], f"/v1/models/{zeek_model}/ingest"
    # (is_stored, HTTP status); None closes the connection without a response.
    behaviours = iter([(True, 500), (False, 429), (True, 200), (True, None)] * 5 + [(True, 200)] * 12)

    def handle_request(body):
        is_stored, status = next(behaviours)
        stored.extend(json.loads(body) if is_stored else [])
        return status, {}

    with start_service(zeek_model, env=build_webhook_env(port)) as service:
        outage_response = service.http.post(route, json=pending_batches[0])
        assert (outage_response.status_code, outage_response.headers["Retry-After"]) == (503, "5")
        assert service.http.post(
            route, json=[flow for flow in records if flow["id.resp_p"] == 53][:5]
        ).is_success
        with start_mock_server(handle_request, port):
            while pending_batches:
                batch = pending_batches.pop(0)
                status = service.http.post(route, json=batch).status_code
                assert status in (200, 503)
                pending_batches += [batch] if status == 503 else []
        assert "hook-secret" not in service.read_log() + outage_response.text
    assert len(stored) > len({event["event"]["id"] for event in stored})
    assert count_reported_attacks(stored) == count_expected_attacks(zeek_model, records)


def test_two_workers_write_complete_lines_and_reload_allowlist(zeek_model, tmp_path, cli):
    scans = [flow for flow in simulate_zeek_flows(3000, seed=4) if flow["label"] == "portscan"]
    records = [flow | {"id.orig_h": f"2001:db8::{number + 1:x}"} for number, flow in enumerate(scans)]
    allowlist, stdout_path = tmp_path / "allow.toml", tmp_path / "stdout"
    allowlist.write_text("")
    env = {"FLOWSIFT_ALERT_FORMAT": "ecs", "FLOWSIFT_ALERT_ALLOWLIST": allowlist}
    with (
        start_service(zeek_model, env=env, workers=2, stdout=stdout_path) as service,
        ThreadPoolExecutor(8) as pool,
    ):

        def post_records(_):
            headers = {"Connection": "close"}
            return service.http.post(f"/v1/models/{zeek_model}/ingest", json=records, headers=headers).json()

        alert_count = sum(response["alerts"] for response in pool.map(post_records, range(8)))
        allowlist.write_text('[[allow]]\nsource = "2001:db8::/32"')
        assert {
            (response["alerts"], response["allowed"]) for response in pool.map(post_records, range(8))
        } == {(0, alert_count // 8)}
    lines = stdout_path.read_text().splitlines()
    assert len(lines) == alert_count > 2000
    (tmp_path / "conn.json").write_text("".join(json.dumps(record) + "\n" for record in records))
    offline = cli("score", tmp_path / "conn.json", "--model", zeek_model, "--alerts", "ecs")
    assert remove_creation_times(offline.stdout.splitlines()) == remove_creation_times(lines)


def remove_creation_times(lines):
    return {re.sub(r'"created":"[^"]*"', "", line) for line in lines}


def test_ingest_dead_letters_a_rejected_alert_and_distinguishes_untimed_requests(zeek_model, tmp_path):
    scan = next(flow for flow in simulate_zeek_flows(100) if flow["label"] == "portscan")
    scan = {name: value for name, value in scan.items() if name not in ("ts", "uid")}
    (port,), route, stdout = find_free_ports(1), f"/v1/models/{zeek_model}/ingest", tmp_path / "stdout"
    with (
        start_mock_server(lambda body: (400 if b"192.0.2.66" in body else 200, {}), port) as webhook,
        start_service(zeek_model, env=build_webhook_env(port), stdout=stdout) as service,
    ):
        assert service.http.post(route, json=[scan, scan | {"id.orig_h": "192.0.2.66"}]).status_code == 200
        assert (
            read_metric(service, "flowsift_dead_letters_total")
            == read_metric(service, "flowsift_alerts_total")
            == 1
        )
        webhook.requests.clear()
        for sequence_number in (1, 2, 1):
            service.http.post(route, json=[scan | {"sequence_number": sequence_number}]).raise_for_status()
    assert json.loads(stdout.read_text())["event"]["source"]["ip"] == "192.0.2.66"
    first, second, retry = (event["event"]["id"] for event in list_posted_events(webhook))
    assert first == retry != second
