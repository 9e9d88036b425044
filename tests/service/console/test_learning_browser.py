"""Questions, retraining and uploads in Chromium."""

import io

from playwright.sync_api import expect

from flowsift.connections.writers import write_csv
from flowsift.flow_store import inbox
from flowsift.flow_store.storage import Storage
from flowsift.triage.decisions import list_effective_decisions
from flowsift.triage.manifest import get_detector_status
from tests.helpers.canonical_flows import build_flow_table
from tests.helpers.sensor_logs import run_update, wait_until
from tests.helpers.stored_findings import make_scan_flows

PHONE = {"width": 375, "height": 700}


def list_answers(console, subject_type):
    with console.database.read() as connection:
        return [
            (each.verdict, each.class_name) for each in list_effective_decisions(connection, subject_type)
        ]


def press_key(page, key):
    """Each key reloads the page."""
    with page.expect_event("load"):
        page.keyboard.press(key)


def test_flow_questions_are_answered_by_key_and_labels_are_imported(console, open_page, check_accessibility):
    page = open_page("analyst1", "/questions?subject=flows", viewport=PHONE, color_scheme="dark")
    page.get_by_role("button", name="Select questions").click()
    expect(page.locator("#question")).to_contain_text("0 of")
    expect(page.get_by_role("group", name="Flows")).to_be_visible()
    check_accessibility(page)
    page.get_by_label("Class, if malicious").fill("scan")
    page.keyboard.press("Escape")
    press_key(page, "m")
    press_key(page, "b")
    assert list_answers(console, "flow") == [("malicious", "scan"), ("benign", None)]
    press_key(page, "z")
    assert list_answers(console, "flow") == [("malicious", "scan")]
    exported = page.request.get("/api/v1/labels/flows").body().replace(b'"scan"', b'"benign"')
    page.get_by_label("Import labels").set_input_files(
        {"name": "a.csv", "mimeType": "text/csv", "buffer": exported}
    )
    expect(page.locator("#toast")).to_contain_text("1 on flows")
    assert list_answers(console, "flow") == [("benign", None)]
    viewer_page = open_page("viewer", "/questions?subject=flows")
    expect(viewer_page.locator("#question")).to_contain_text("1 of")
    expect(viewer_page.get_by_role("button", name="Malicious")).to_have_count(0)


def test_an_answer_is_trained_promoted_and_rolled_back(
    console, open_page, check_accessibility, empty_store, monkeypatch
):
    monkeypatch.setenv("FLOWSIFT_METHOD", "drx")
    monkeypatch.setenv("FLOWSIFT_PROMOTE", "1")  # must not bypass the gate
    page = open_page("admin", "/models")
    expect(page.get_by_role("button", name="Retrain on findings")).to_be_disabled()
    page.goto("/questions")
    page.get_by_role("button", name="Select questions").click()
    expect(page.get_by_role("heading", name="Why it has this score")).to_be_visible()
    check_accessibility(page)
    press_key(page, "b")
    assert list_answers(console, "finding") == [("benign", None)]

    page.goto("/models")
    page.get_by_role("button", name="Retrain on findings").click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.reload()
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.get_by_role("heading", name="would change")).to_be_visible(timeout=120_000)
    check_accessibility(page)
    page.get_by_role("button", name="Promote").click()
    expect(page.get_by_text("is promoted")).to_be_visible()

    def is_reranked():
        run_update(console.database)
        return "the model triage-findings-" in page.request.get("/api/v1/findings?status=all").text()

    assert is_reranked()
    page.get_by_role("button", name="Roll back").click()
    expect(page.locator("#toast")).to_contain_text("Rolled back triage-findings-")
    expect(page.get_by_role("button", name="Compare")).to_be_visible()
    assert not is_reranked()


def test_an_uploaded_log_gives_findings(console, open_page, check_accessibility):
    write_csv([build_flow_table(make_scan_flows("10.0.7.7", "10.0.8.8"))], content := io.BytesIO())
    with console.database.read() as connection:
        storage = Storage(get_detector_status(connection).store_location)
    page, name = open_page("analyst1", "/upload"), "<img src=x>.csv"
    page.get_by_label("Drop a file").set_input_files(
        {"name": name, "mimeType": "text/csv", "buffer": content.getvalue()}
    )
    expect(page.get_by_role("heading", name=name)).to_be_visible()
    check_accessibility(page)
    wait_until(lambda: inbox.list_batches(storage))

    def is_analyzed():
        run_update(console.database)
        return page.get_by_text("300 flows analysed.").is_visible()

    wait_until(is_analyzed)
    page.get_by_role("link", name="Show the new findings").click()
    expect(page.locator(".findings li")).to_contain_text(["10.0.7.7"])
