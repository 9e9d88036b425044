"""/ingest with a flow store: real replicas write the inbox, and a detector in this process reads it."""

import asyncio
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

import flowsift
from flowsift.flow_store import inbox
from flowsift.flow_store.queries import FlowReader
from flowsift.flow_store.storage import Storage, StorageError
from flowsift.flow_store.update import open_detector
from flowsift.triage.database import open_database
from service.core.group_commit import GroupCommitter
from tests.helpers import sensor_logs
from tests.helpers.environment import REPOSITORY_ROOT
from tests.helpers.sensor_logs import assert_equals_batch_run, run_update
from tests.helpers.sensor_records import make_conn
from tests.helpers.service_process import read_metric, start_service
from tests.helpers.stored_findings import read_stored_flows

SAMPLES = Path(__file__).parents[1] / "flowsift/layouts/samples"
OMITTED_MODULES = "alembic argon2 duckdb fastapi itsdangerous limits platformdirs psycopg sklearn sqlalchemy"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("ingest")


@pytest.fixture(scope="module")
def replica(directory):
    """No model, and none of the libraries that the serving image omits."""
    blocker = f"import sys\nsys.modules.update(dict.fromkeys({OMITTED_MODULES.split()}))\n"
    (directory / "sitecustomize.py").write_text(blocker)
    env = {"FLOWSIFT_FLOW_STORE": directory / "store", "PYTHONPATH": f"{directory}:{REPOSITORY_ROOT}"}
    with start_service(env=env, stdout=directory / "events") as running:
        yield running
        assert "Traceback" not in running.read_log(), running.read_log()


@pytest.fixture
def database(directory, tmp_path):
    shutil.rmtree(directory / "store", ignore_errors=True)
    (directory / "events").write_text("")
    with open_database(str(tmp_path / "flowsift.db")) as opened:
        with open_detector(opened, str(directory / "store")):
            pass
        yield opened


def post_body(service, body, path="/v1/ingest"):
    response = service.http.post(path, content=body)
    assert response.status_code == 200, response.text
    return response.json()


def read_events(directory):
    return (directory / "events").read_text().splitlines()


def test_every_source_is_stored_as_its_file_is_read(replica, database):
    for path in sorted(SAMPLES.iterdir()):
        assert post_body(replica, path.read_bytes())["flows"], path.name
    run_update(database)
    columns = ["start_time", "src_ip", "src_port", "dst_ip", "dst_port", "state", "src_bytes", "dst_bytes"]
    expected = flowsift.read_flows(SAMPLES).select(columns).to_pylist()
    assert set(map(str, read_stored_flows(database).select(columns).to_pylist())) == set(map(str, expected))


def test_concurrent_retries_count_once_and_names_arrive_in_any_order(replica, database, tmp_path):
    logs = tmp_path / "logs"
    logs.mkdir()
    texts = {
        "conn.log": [sensor_logs.make_conn_log(range(start, start + 50)) for start in range(0, 400, 50)],
        "dns.log": [sensor_logs.make_dns_line(index) for index in range(4)],
        "ssl.log": [sensor_logs.make_ssl_line(index) for index in range(4)],
        "aws.log": [sensor_logs.AWS_HEADER + sensor_logs.make_aws_line(index) for index in range(6)],
    }
    for name, bodies in texts.items():
        (logs / name).write_text("".join(bodies))
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda body: post_body(replica, body), bodies * 2))
        if name != "dns.log":
            run_update(database)
    post_body(replica, texts["conn.log"][0])
    assert run_update(database).new_flow_count == 0
    assert {"tls.example", "n1.example"} <= {
        flow["domain"] for flow in assert_equals_batch_run(database, logs)
    }


def test_eve_names_and_the_sensor_parameter_reach_the_store(replica, database):
    events = [json.loads(sensor_logs.make_eve_line(index)) for index in range(4)]
    receipt = post_body(replica, json.dumps(events[:3]), "/v1/ingest?sensor=edge")
    assert (receipt["model"], receipt["flows"], receipt["skipped"]) == (None, 2, 1)
    assert post_body(replica, json.dumps(events[3]), "/v1/ingest?sensor=edge")["flows"] == 0
    run_update(database)
    flows = read_stored_flows(database).to_pylist()
    assert {(flow["sensor"], flow["domain"]) for flow in flows} == {
        ("edge", "e0.example"),
        ("edge", "e1.example"),
    }


def test_invalid_input_is_reported_and_loses_no_valid_flow(replica, database, directory):
    receipt = post_body(replica, json.dumps([make_conn(), make_conn(**{"id.orig_h": "printer"})]))
    assert (receipt["flows"], receipt["rejected"]) == (1, 1)
    assert "record 2: id.orig_h is 'printer'" in read_events(directory)[0]
    for body in ("", "[]", "[1]", "{", '{"a": 1}', "a,b\n1,2\n", "[" * 5000, '{"event_type": "stats"}'):
        assert replica.http.post("/v1/ingest", content=body).status_code in (413, 422), body
    assert replica.http.post("/v1/ingest?sensor=%00", json=make_conn()).status_code == 422
    assert httpx.post(f"{replica.url}/v1/ingest", json=make_conn(), trust_env=False).status_code == 401
    assert run_update(database).new_flow_count == 1
    assert "/v1/ingest" in replica.http.get("/docs.json").json()["paths"]


def test_failed_store_gives_a_retryable_503(replica, database, directory):
    (directory / "store").mkdir(exist_ok=True)
    (obstruction := directory / "store/inbox").write_text("not a directory")
    response = replica.http.post("/v1/ingest", json=make_conn())
    assert (response.status_code, response.headers["retry-after"]) == (503, "5")
    assert read_metric(replica, "flowsift_store_failures_total") == 1 and not read_events(directory)
    obstruction.unlink()
    post_body(replica, json.dumps(make_conn()))
    assert run_update(database).new_flow_count == 1


@pytest.mark.parametrize("model_fixture", ["zeek_model", "canonical_model"])
def test_verdicts_are_stored_instead_of_alerted(request, model_fixture, flows, database, directory):
    model = request.getfixturevalue(model_fixture)
    verdicts = flowsift.load(model).score(flows)
    expected = {
        flow["uid"]: each["label"] for flow, each in zip(flows, verdicts, strict=True) if each["attack"]
    }
    env = {"FLOWSIFT_FLOW_STORE": directory / "store"}
    with start_service(model, env=env, stdout=directory / "events") as service:
        for _ in range(2):  # the second request uses the typed decoder
            receipt = post_body(service, json.dumps(flows), f"/v1/models/{model}/ingest")
            assert (receipt["flows"], receipt["attacks"], receipt["alerts"]) == (len(flows), len(expected), 0)
    assert run_update(database).new_flow_count == len(flows)
    stored = [row for table in FlowReader(database).read_all_flows() for row in table.to_pylist()]
    assert {row["flow_id"]: row["predicted_class"] for row in stored if row["predicted_class"]} == expected
    assert expected and not read_events(directory)


def test_flow_alerts_can_be_kept(zeek_model, flows, database, directory):
    env = {"FLOWSIFT_FLOW_STORE": directory / "store", "FLOWSIFT_FLOW_ALERTS": "on"}
    with start_service(zeek_model, env=env, stdout=directory / "events") as service:
        receipt = post_body(service, json.dumps(flows), f"/v1/models/{zeek_model}/ingest")
    assert receipt["alerts"] == len(read_events(directory)) > 0
    assert run_update(database).new_flow_count == len(flows)


def test_model_free_route_needs_a_store(service):
    response = service.http.post("/v1/ingest", json=make_conn())
    assert response.status_code == 404 and "FLOWSIFT_FLOW_STORE" in response.text


def test_concurrent_requests_share_one_file(tmp_path):
    storage = Storage(str(tmp_path))

    async def commit_requests():
        committer = GroupCommitter(storage, timeout_seconds=60)
        await asyncio.gather(*(committer.commit_request(b"%d" % index) for index in range(10)))

    asyncio.run(commit_requests())
    assert list(inbox.list_batches(storage).values()) == [10]


def test_inbox_leaves_disk_space_for_the_detector(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=2**40, free=2**20))
    with pytest.raises(StorageError, match="expected at least 268,435,456"):
        inbox.write_requests(Storage(str(tmp_path)), [b"request"])
