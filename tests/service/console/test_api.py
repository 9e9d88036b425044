"""The JSON API, and the pages' responses to bad input."""

import csv
import io
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

import pyarrow.parquet as pq
import pytest

from flowsift.alerts.allowlist import match_conversations
from flowsift.detection.pipeline import DetectionOptions
from flowsift.flow_store.update import open_detector
from flowsift.triage import manifest, outbox
from flowsift.triage.suppressions import load_allowlist_rules
from flowsift.triage.tables import suppression_rules
from tests.helpers.canonical_flows import HOST, make_flow
from tests.helpers.console import (
    BEACON_SERVER,
    HOSTILE_DOMAIN,
    SCANNERS,
    VISITOR,
    add_test_users,
    run_console,
)
from tests.helpers.stored_findings import build_batches, make_finding, make_scan_flows, store_findings


@pytest.fixture
def client(console):
    return console.create_client("analyst1")


def list_ids(client, **parameters):
    entries = client.get("/api/v1/findings", params=parameters).raise_for_status().json()["entries"]
    return [entry["finding"]["id"] for entry in entries]


def update_findings(database, flows=()):
    with database.read() as connection:
        rules = load_allowlist_rules(connection)
    with open_detector(database) as detector:
        detector.append_records(build_batches(list(flows)))
        detector.update_findings(DetectionOptions(match_allowlist=partial(match_conversations, rules)))


def test_filters_and_paging(client):
    for parameters, expected_count in (
        ({"q": "", "type": "", "host": "", "after": ""}, 4),
        ({"type": "beacon"}, 1),
        ({"q": "CDN.example"}, 1),
        ({"direction": "internal"}, 3),
        ({"severity": "info"}, 0),
        ({"host": HOST}, 2),
        ({"host": "10.0.1.0/24"}, 2),
        ({"after": "2023-11-14T23:00"}, 1),
        ({"after": "2023-11-14T23:00+01:00"}, 4),
        ({"before": "2023-11-14T22:00"}, 0),
        ({"status": "benign"}, 0),
    ):
        assert len(list_ids(client, **parameters)) == expected_count, parameters
    cursor = client.get("/api/v1/findings?limit=3").json()["next_cursor"]
    assert list_ids(client, limit=3) + list_ids(client, cursor=cursor) == list_ids(client)


def test_bad_input_gets_an_error_that_names_it(client):
    for path, expected_status, expected_text in (
        ("/?host=printer", 422, "expected an address or a network"),
        ("/?cursor=1", 422, "expected the next_cursor"),
        ("/?after=0001-01-01T00:00%2B05:00", 422, "after: the year is 1"),
        ("/api/v1/findings?severity=urgent", 422, "severity"),
        ("/api/v1/findings?severty=high", 422, "severty"),
        ("/findings/%00", 404, "There is no finding"),
        ("/hosts/printer", 422, "expected an IPv4 or IPv6 address"),
        ("/hosts/2001:db8::1", 404, "No flow of 2001:db8::1"),
        ("/suppressions?domain=", 422, "has no condition"),
        ("/suppressions?domain=a/b", 422, "domain is"),
    ):
        response = client.get(path)
        assert (response.status_code, expected_text in response.text) == (expected_status, True), path
    known_id, headers = list_ids(client)[0], {"Content-Type": "application/json"}
    for body in ({"finding_ids": [known_id, "missing"]}, {"finding_ids": [known_id], "comment": "\ud800"}):
        content = json.dumps(body | {"verdict": "benign"})
        assert client.post("/api/v1/decisions", content=content, headers=headers).status_code == 422
    assert client.post("/api/v1/decisions", content="[" * 100_000, headers=headers).is_client_error
    assert len(list_ids(client)) == 4


def test_finding_and_host_give_their_context(client):
    (beacon_id,) = list_ids(client, type="beacon")
    detail = client.get(f"/api/v1/findings/{beacon_id}").json()
    assert [(each["finding"]["type"], each["finding"]["src_ip"]) for each in detail["related"]] == [
        ("port_scan", HOST)
    ]
    flows = client.get(f"/api/v1/findings/{beacon_id}/flows?limit=1000").json()
    assert (len(flows), {flow["dst_ip"] for flow in flows}) == (240, {BEACON_SERVER})
    server = client.get(f"/api/v1/hosts/{BEACON_SERVER}").json()
    assert [(row["src_ip"], row["flow_count"]) for row in server["clients"]["rows"]] == [
        (HOST, 240),
        (VISITOR, 1),
    ]
    assert [row["dst_port"] for row in server["services"]["rows"]] == [4444, 443]
    assert (
        client.get("/api/v1/hosts/10.0.9.9").json()["services"]["total_count"] == 0
    )  # probed, never answered


def test_a_scan_page_lists_only_the_scanned_services_that_answered(console, client):
    scanner = SCANNERS[1]
    flows = [
        make_flow(40, scanner, "10.0.9.9", 22, src_packets=3, dst_packets=1, src_bytes=140, dst_bytes=44),
        make_flow(50, scanner, "198.51.100.7", 443),
    ]
    update_findings(console.database, flows)
    (scan_id,) = list_ids(client, host=scanner)
    section = client.get(f"/findings/{scan_id}").text.split("Services that answered the scan")[1]
    assert re.findall(r">([\d.]+)</a> (\d+)/tcp", section.partition("</section>")[0]) == [("10.0.9.9", "22")]


def test_a_finding_page_works_without_its_flow_store(console, client, tmp_path):
    update_findings(console.database)
    shutil.rmtree(tmp_path / "state" / "flowsift.db-flows")
    response = client.get(f"/findings/{list_ids(client)[0]}")
    assert (response.status_code, "The flows cannot be read" in response.text) == (200, True)


def test_exports_follow_the_filters_and_keep_text_as_text(console, client):
    store_findings(console.database, make_finding("a", summary=HOSTILE_DOMAIN), make_finding("b"))

    def export_findings(output_format):
        return client.get(
            "/api/v1/findings/export", params={"q": "onerror", "type": "port_scan", "format": output_format}
        ).content

    (row,) = csv.DictReader(io.StringIO(export_findings("csv").decode("utf-8-sig")))
    assert (row["summary"], row["status"]) == (f"'{HOSTILE_DOMAIN}", "new")
    assert json.loads(export_findings("jsonl"))["summary"] == HOSTILE_DOMAIN
    assert pq.read_table(io.BytesIO(export_findings("parquet")))["id"].to_pylist() == ["a"]


def test_concurrent_analysts_lose_no_decision(database):
    add_test_users(database)
    store_findings(database, *map(make_finding, "abc"))
    with run_console(database) as console, ThreadPoolExecutor(2) as executor:

        def decide_repeatedly(name, verdict, finding_ids):
            client, body = console.create_client(name), {"finding_ids": finding_ids, "verdict": verdict}
            return [client.post("/api/v1/decisions", json=body).json()["decision_ids"][0] for _ in range(10)]

        analyst1_ids, analyst2_ids = executor.map(
            decide_repeatedly, ("analyst1", "analyst2"), ("benign", "malicious"), ([*"abc"], [*"cba"])
        )
        detail = console.create_client("viewer").get("/api/v1/findings/a").json()
    assert {each["id"]: each["author"] for each in detail["decisions"]} == dict.fromkeys(
        analyst1_ids, "analyst1"
    ) | dict.fromkeys(analyst2_ids, "analyst2")
    assert detail["entry"]["status"] == detail["decisions"][-1]["verdict"]


@pytest.mark.parametrize(
    ("conditions", "expected_count"),
    [({"src_network": "10.0.1.0/24", "finding_type": "port_scan"}, 2), ({"domain": "cdn.example"}, 1)],
)
def test_preview_equals_what_the_detector_hides_until_the_rule_expires(
    console, client, conditions, expected_count
):
    all_ids = set(list_ids(client))
    preview = client.get("/api/v1/suppressions/preview", params=conditions).json()
    hidden_ids = {entry["finding"]["id"] for entry in preview["hidden"]}
    assert len(hidden_ids) == preview["hidden_count"] == expected_count
    client.post("/api/v1/suppressions", json=conditions | {"reason": "known"}).raise_for_status()
    assert set(list_ids(client)) == all_ids - hidden_ids
    update_findings(console.database)
    entries = client.get("/api/v1/findings?status=all").json()["entries"]
    assert {entry["finding"]["id"] for entry in entries if not entry["is_open"]} == hidden_ids
    assert set(list_ids(client, status="suppressed")) == hidden_ids
    with console.database.write() as connection:
        assert load_allowlist_rules(connection) == load_allowlist_rules(connection) != []
        connection.execute(suppression_rules.update().values(expires_at=datetime.now(UTC)))
        assert load_allowlist_rules(connection) == []
    assert set(list_ids(client)) == all_ids


def test_a_suppressed_finding_returns_when_it_has_traffic_outside_the_rule(console, client):
    preview = client.get("/api/v1/suppressions/preview?dst_port=22").json()
    assert (preview["hidden_count"], preview["reduced_count"]) == (0, 3)
    scan_ids = list_ids(client, host=SCANNERS[1])
    client.post("/api/v1/suppressions", json={"dst_network": "10.0.9.9", "reason": "test server"})
    assert list_ids(client, host=SCANNERS[1]) == []
    update_findings(console.database, make_scan_flows(SCANNERS[1], "10.0.9.10"))
    assert list_ids(client, type="port_scan") == scan_ids


def test_an_empty_database_serves_every_page(database):
    add_test_users(database)
    with run_console(database) as console:
        client = console.create_client("admin")
        client.post("/api/v1/suppressions", json={"dst_port": 0, "reason": "known"}).raise_for_status()
        for path, expected_text in (
            ("/", "No flows yet"),
            ("/status", "No detector has used this database"),
            ("/upload", "--follow"),
            ("/models", "No model of findings yet"),
            ("/suppressions?dst_port=0", "would hide 0 open findings"),
            ("/api/v1/findings/export", "severity"),
        ):
            assert expected_text in client.get(path).raise_for_status().text


def test_status_names_each_problem(console, client):
    now = datetime.now(UTC)
    with console.database.write() as connection:
        outbox.register_output(connection, "siem")
        outbox.record_delivery_error(connection, "siem", "status 503")
        manifest.update_detector_status(
            connection, last_success_at=now - timedelta(hours=2), last_error_at=now, last_error="disk full"
        )
        details = {
            "rejected_rows": 1234,
            "unreadable_files": ["a.log: denied"],
            "models": ["m:1"],
            "lag_seconds": 7,
        }
        manifest.update_detector_status(connection, details=details)
    status = client.get("/api/v1/status").json()
    assert {
        "a.log: denied",
        "The last update failed: disk full",
        "The detector has not updated for 2 h.",
        "Delivery to siem fails: status 503",
    } <= {*status["problems"]}
    assert sum(status["sensors"][0]["hourly_counts"].values()) == 1141
    assert "Delivery to siem fails" in client.get("/").text
    html = client.get("/status").text
    assert [text for text in ("status 503", ">1,234<", ">m:1<", ">7 s<") if text not in html] == []
