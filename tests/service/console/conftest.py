import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from flowsift.flow_store.update import open_detector
from flowsift.triage.database import open_database
from flowsift.triage.manifest import update_detector_status
from tests.helpers.console import PASSWORD, add_test_users, make_console_flows, run_console
from tests.helpers.environment import find_executable
from tests.helpers.state_servers import create_database_url, database, database_url, postgresql_server  # noqa: F401
from tests.helpers.stored_findings import OPTIONS, build_batches

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("console")
    with open_database(str(directory / "flowsift.db")) as opened, open_detector(opened) as detector:
        detector.append_records(build_batches(make_console_flows()))
        detector.update_findings(OPTIONS)
        add_test_users(opened)
    return directory


@pytest.fixture
def console(template_directory, tmp_path):
    """A console with its own copy of the findings of `make_console_flows`, and the users of ROLES_BY_NAME."""
    directory = shutil.copytree(template_directory, tmp_path / "state")
    with open_database(str(directory / "flowsift.db")) as opened, run_console(opened) as running:
        with opened.write() as connection:
            update_detector_status(connection, store_location=str(directory / "flowsift.db-flows"))
        yield running


@pytest.fixture(scope="module")
def browser():
    """Not session-scoped: Playwright's event loop would break later tests that call asyncio.run."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_executable("chromium"))


@pytest.fixture
def open_page(browser, console):
    """Return a page on which `name` is signed in. A script error or a CSP violation fails the test."""
    contexts, problems = [], []

    def open_page_as(name, path="/", **context_options):
        context = browser.new_context(base_url=console.url, **context_options)
        contexts.append(context)
        if name:
            assert context.request.post("/api/v1/session", data={"name": name, "password": PASSWORD}).ok
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on(
            "console", lambda message: "Security Policy" in message.text and problems.append(message.text)
        )
        page.goto(path)
        return page

    yield open_page_as
    for context in contexts:
        context.close()
    assert problems == []


@pytest.fixture(scope="session")
def check_accessibility():
    axe = Axe()

    def check_page(page):
        results = axe.run(page)
        assert results.violations_count == 0, f"{page.url}\n{results.generate_report()}"
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{page.url} overflows"

    return check_page
