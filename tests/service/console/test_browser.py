"""End-to-end tests in Chromium."""

from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from flowsift.triage.findings import read_findings
from service.console.accounts import create_token
from tests.helpers.console import BEACON_SERVER, HOSTILE_DOMAIN, PASSWORD, VISITOR
from tests.helpers.stored_findings import make_finding, store_findings

ROWS = "#inbox [data-id]"


def list_row_ids(page):
    return page.locator(ROWS).evaluate_all("rows => rows.map(row => row.dataset.id)")


def get_beacon_path(console):
    (entry,) = console.create_client("viewer").get("/api/v1/findings?type=beacon").json()["entries"]
    return f"/findings/{entry['finding']['id']}"


def test_sign_in_returns_to_the_requested_page_and_sign_out_ends_the_session(open_page, check_accessibility):
    page = open_page(None, "/?type=beacon")
    page.get_by_label("Name").fill("viewer")
    page.get_by_label("Password").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("wrong")
    check_accessibility(page)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.locator(ROWS)).to_have_count(1)
    expect(page.locator("[data-verdict]")).to_have_count(0)
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("/sign-in")
    page.goto("/status")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.goto("/sign-in?next=//other.invalid/")
    expect(page.locator("form")).to_have_attribute("data-next", "/")


def test_keyboard_triage_bulk_decisions_and_undo(open_page):
    page = open_page("analyst1")
    first, second, third, fourth = list_row_ids(page)
    page.keyboard.type("jbu")  # typed ahead of the responses
    expect(page.locator(ROWS)).to_have_count(2)
    assert list_row_ids(page) == [first, fourth]
    page.keyboard.type("z")
    expect(page.locator(".current")).to_have_attribute("data-id", third)
    page.keyboard.type("a")
    page.get_by_label("Class, if malicious").fill("scan")
    page.get_by_role("button", name="Malicious").click()
    expect(page.get_by_text("Nothing to decide")).to_be_visible()
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(ROWS)).to_have_count(3)
    page.keyboard.type("/probed\n")
    page.wait_for_url("/?q=probed")
    page.goto("/?status=benign")
    assert list_row_ids(page) == [second]
    page.keyboard.press("Enter")
    expect(page.locator("#history")).to_contain_text("analyst1 decided Benign")


def test_two_analysts_keep_both_decisions_and_log_text_stays_text(console, open_page):
    analyst1, analyst2 = (open_page(name, get_beacon_path(console)) for name in ("analyst1", "analyst2"))
    analyst1.get_by_label("Comment").fill(HOSTILE_DOMAIN)
    analyst1.get_by_role("button", name="Benign").click()
    expect(analyst1.locator("blockquote")).to_have_text(HOSTILE_DOMAIN)
    analyst2.keyboard.type("m")
    expect(analyst2.get_by_role("status")).to_contain_text("supersedes analyst1 (benign)")
    expect(analyst2.locator("#history")).to_contain_text("analyst1 decided Benign")
    expect(analyst2.locator("#finding .tag")).to_have_text("Malicious")
    analyst2.locator("#history").get_by_role("button", name="Undo").click()
    expect(analyst2.locator("#finding .tag")).to_have_text("Benign")
    expect(analyst2.locator("dd", has_text=HOSTILE_DOMAIN)).to_be_visible()
    expect(analyst2.locator("main img")).to_have_count(0)
    analyst2.get_by_role("link", name=VISITOR).click()
    expect(analyst2.get_by_role("group", name="Hosts it connects to")).to_contain_text(BEACON_SERVER)


def test_new_findings_keep_the_position_and_the_selection(console, open_page):
    with console.database.read() as connection:
        findings = read_findings(connection).to_pylist() + [
            make_finding(f"old{index}") for index in range(30)
        ]
    store_findings(console.database, *findings)
    page = open_page("analyst1", "/account")
    page.clock.install()
    page.goto("/")
    row = page.locator(f"[data-id='{list_row_ids(page)[25]}']")
    row.get_by_role("checkbox").check()
    position = row.bounding_box()["y"]
    badge_heights = page.locator(".severity").evaluate_all("badges => badges.map(each => each.offsetHeight)")
    assert len(set(badge_heights)) == 1, "a severity wraps"
    store_findings(
        console.database,
        *findings,
        make_finding("new1", 1.0),
        make_finding("new2", 1.0),
        now=datetime.now(UTC),
    )
    page.clock.fast_forward(10_000)
    page.get_by_role("button", name="Show 2 new findings").click()
    expect(page.locator(ROWS)).to_have_count(36)
    expect(row).to_have_class("current")
    expect(row.get_by_role("checkbox")).to_be_checked()
    assert abs(row.bounding_box()["y"] - position) <= 1


def test_suppression_is_previewed_created_and_revoked(console, open_page, check_accessibility):
    page = open_page("analyst1", get_beacon_path(console))
    page.get_by_role("link", name="Suppress traffic like this").click()
    page.get_by_label("Domain").fill("cdn.example")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#preview")).to_contain_text("would hide 1 open finding")
    page.get_by_label("Reason").fill("Update service")
    page.get_by_role("button", name="Create rule").click()
    page.wait_for_url("/suppressions")
    check_accessibility(page)
    inbox_page = open_page("viewer")
    expect(inbox_page.locator(ROWS)).to_have_count(3)
    page.get_by_role("button", name="Revoke").click()
    expect(page.get_by_text("Revoked")).to_be_visible()
    inbox_page.reload()
    expect(inbox_page.locator(ROWS)).to_have_count(4)


def test_pages_are_accessible_in_both_themes_and_at_phone_width(console, open_page, check_accessibility):
    page, urls = open_page("admin", "/account"), []
    page.on("request", lambda request: urls.append(request.url))
    main_paths = ("/?direction=internal", get_beacon_path(console), "/suppressions?dst_port=4444", "/status")
    for path in main_paths:
        page.goto(path)
        check_accessibility(page)
    page.get_by_role("button", name="Switch between light and dark themes").click()
    page.set_viewport_size({"width": 360, "height": 740})
    for path in (*main_paths, f"/hosts/{BEACON_SERVER}", "/account", "/reference", "/missing"):
        page.goto(path)
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
        check_accessibility(page)
    assert urls and all(url.startswith(f"{console.url}/") for url in urls)


def test_a_sign_in_link_works_once(console, open_page):
    with console.database.write() as connection:
        path = f"/sign-in#{create_token(connection, 'admin', 'link', timedelta(1))}"
    expect(open_page(None, path).locator(ROWS)).to_have_count(4)
    expect(open_page(None, path).get_by_role("alert")).to_contain_text("used or expired")
