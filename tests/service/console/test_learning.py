"""Jobs, the promotion gate, label files and uploads, through the API."""

import gzip
import tempfile
import threading
from datetime import UTC, datetime, timedelta

import pytest

from flowsift.models.store import ModelStore
from flowsift.triage.database import open_database
from flowsift.triage.tables import jobs
from service.console.drift import list_tags_in_use
from service.console.routes.labels import MAX_LABEL_BYTES
from tests.helpers.console import add_test_users, run_console
from tests.helpers.sensor_logs import run_update, wait_until


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


def wait_for_job(client, job_id):
    wait_until(lambda: client.get(f"/api/v1/jobs/{job_id}").json()["state"] != "running")
    return client.get(f"/api/v1/jobs/{job_id}").json()


def list_finding_ids(client, status="open"):
    entries = client.get("/api/v1/findings", params={"status": status}).json()["entries"]
    return [entry["finding"]["id"] for entry in entries]


def test_jobs_are_exclusive_cancellable_and_fail_without_a_heartbeat(
    database, empty_store, temporary_directory
):
    add_test_users(database)
    run_update(database)
    with run_console(database) as console:
        analyst1, analyst2, admin = map(console.create_client, ("analyst1", "analyst2", "admin"))
        is_ended = threading.Event()

        def run_until_cancelled(context):
            while not is_ended.wait(0.05):
                context.report_progress(0.5, "Working")

        job = console.app.state.job_runner.start_job(
            "training", {"subject": "flows"}, "analyst1", run_until_cancelled
        )
        assert analyst2.post("/api/v1/models/flows/train").status_code == 409
        assert analyst2.get("/api/v1/models/flows").json()["job"]["id"] == job.id
        assert analyst2.get("/api/v1/models/findings").json()["job"] is None
        assert analyst2.post(f"/api/v1/jobs/{job.id}/cancel").status_code == 403
        assert admin.post(f"/api/v1/jobs/{job.id}/cancel").json()["message"] == "Cancelled by admin."
        wait_until(lambda: not list(temporary_directory.glob("flowsift-*")))
        with database.write() as connection:
            connection.execute(
                jobs.update().values(state="running", updated_at=datetime.now(UTC) - timedelta(1))
            )
        assert analyst1.get(f"/api/v1/jobs/{job.id}").json()["state"] == "failed"
        stopped_id = analyst1.post("/api/v1/models/flows/train").json()["id"]
    with database.read() as connection:
        assert connection.execute(jobs.select().where(jobs.c.id == stopped_id)).one().state == "failed"
    assert not list(temporary_directory.glob("flowsift-*"))


def test_promotion_needs_an_admin_and_a_current_diff_without_lost_attacks(
    canonical_model, console, monkeypatch, tmp_path
):
    bundle = ModelStore().resolve_model(canonical_model).read_bundle()
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "store"))
    analyst1, admin = map(console.create_client, ("analyst1", "admin"))
    url, store = "/api/v1/models/flows", ModelStore()
    name = analyst1.get(url).json()["name"]
    store.save_model(name, bundle)  # never promoted
    first = store.save_model(name, bundle)
    bundle.manifest.threshold = 2.0
    silent = store.save_model(name, bundle)
    analyst1.post(
        "/api/v1/decisions", json={"finding_ids": list_finding_ids(analyst1), "verdict": "malicious"}
    )

    def post_version(client, action, tag, **fields):
        return client.post(f"{url}/{action}", json={"version": tag.partition(":")[2], **fields})

    def compare_version(tag):
        job = wait_for_job(analyst1, post_version(analyst1, "compare", tag).json()["id"])
        assert job["state"] == "succeeded", job["message"]
        return job["result"]["diff"]

    def update_tags_in_use():
        run_update(console.database)
        return [model["tag"] for model in analyst1.get("/api/v1/models").json()]

    assert post_version(admin, "promote", first).status_code == 409
    found_count = compare_version(first)["counts"]["found_attacks"]
    assert update_tags_in_use() == []
    assert post_version(analyst1, "promote", first).status_code == 403
    assert post_version(admin, "promote", first).json()["promoted"] == first
    assert update_tags_in_use() == [first]
    drift = analyst1.get("/api/v1/models").json()[0]["drift"]
    assert drift["row_count"] == 1141 and max(drift["features"].values()) > 0.25
    assert "Large drift" in analyst1.get("/status").text
    assert (
        f"Traffic has drifted from the training data of {first}."
        in analyst1.get("/api/v1/status").json()["problems"]
    )
    with open_database(str(tmp_path / "other.db")) as other_database:  # shares the model store
        run_update(other_database)
        assert list_tags_in_use(other_database) == []

    assert compare_version(silent)["counts"]["lost_attacks"] == found_count > 0
    assert "known attacks" in post_version(admin, "promote", silent).json()["detail"]
    assert "Override the gate" in admin.get("/models?subject=flows").text
    assert post_version(admin, "promote", silent, override=True).json()["promoted"] == silent
    assert analyst1.post(f"{url}/rollback").status_code == 403
    assert admin.post(f"{url}/rollback").json()["promoted"] == first
    assert analyst1.get(url).json()["is_diff_current"]
    analyst1.post(
        "/api/v1/decisions", json={"finding_ids": list_finding_ids(analyst1, "all"), "verdict": "malicious"}
    )
    assert post_version(admin, "promote", silent, override=True).status_code == 409
    assert admin.post(f"{url}/rollback").json()["promoted"] is None
    assert update_tags_in_use() == []


def test_finding_labels_survive_export_and_import(console):
    analyst1 = console.create_client("analyst1")
    finding_ids = list_finding_ids(analyst1)
    body = {"finding_ids": finding_ids, "verdict": "malicious", "class_name": "scan;=1+1"}
    decision_ids = analyst1.post("/api/v1/decisions", json=body).json()["decision_ids"]
    content = console.create_client("viewer").get("/api/v1/labels/findings").content
    assert b"scan;'=1+1" in content and b',"=' not in content
    assert console.create_client("analyst2").delete(f"/api/v1/answers/{decision_ids[0]}").status_code == 403
    analyst1.post("/api/v1/decisions/undo", json={"decision_ids": decision_ids}).raise_for_status()
    content += f"{'0' * 20},benign\n".encode()
    result = analyst1.post("/api/v1/labels?name=labels.csv", content=content).json()
    assert result["finding_count"] == len(finding_ids)
    assert result["skipped"] == [f"line 6: the database has no finding {'0' * 20}"]
    assert list_finding_ids(analyst1, "malicious") == finding_ids


def test_an_invalid_or_oversized_label_file_records_nothing(console, temporary_directory):
    analyst1 = console.create_client("analyst1")
    for content, expected_status, expected_text in (
        (b"address,label\n10.0.0.1,scan\nnowhere,scan\n", 422, "mine.csv, line 3"),
        (b"", 422, "empty"),
        (gzip.compress((b"x" * 999 + b"\n") * (MAX_LABEL_BYTES // 1000 + 1), 1), 422, "decompressed"),
        (b"\n" * (MAX_LABEL_BYTES + 1), 413, ""),
    ):
        response = analyst1.post("/api/v1/labels?name=mine.csv", content=content)
        assert (response.status_code, expected_text in response.text) == (expected_status, True)
    assert analyst1.get("/api/v1/models/flows").json()["decision_counts"] == {}
    assert not list(temporary_directory.iterdir())


def test_an_unreadable_upload_fails_with_its_cause(console, temporary_directory):
    analyst1 = console.create_client("analyst1")
    response = analyst1.post("/api/v1/uploads", params={"name": "../<b>a.log"}, content=b"\0\1" * 2**20)
    job = wait_for_job(analyst1, response.json()["id"])
    assert (job["state"], "not a flow file" in job["message"]) == ("failed", True)
    assert "../&lt;b&gt;a.log" in analyst1.get("/upload").text
    assert not list(temporary_directory.iterdir())
