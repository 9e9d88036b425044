"""Sign-in, sessions, roles and the checks on every request."""

import re
from datetime import timedelta

import pytest

from flowsift.errors import FlowsiftError
from service.console import accounts
from service.console.app import MAX_BODY_BYTES
from service.console.settings import ConsoleSettings
from tests.helpers.console import PASSWORD, add_test_users, run_console

SIGN_IN_OPERATIONS = {("post", "/api/v1/session"), ("post", "/api/v1/session/link")}
OWN_ACCOUNT_OPERATIONS = {("delete", "/api/v1/session"), ("post", "/api/v1/password")}


def list_operations(console):
    paths = console.app.openapi()["paths"]
    operations = {(method, re.sub("{.*?}", "1", path)) for path in paths for method in paths[path]}
    return sorted(operations - SIGN_IN_OPERATIONS)


def test_every_operation_and_page_needs_a_user(console):
    client = console.create_client()
    for method, path in [*list_operations(console), ("get", "/api/v1/openapi.json")]:
        assert client.request(method, path, json={}).status_code == 401, path
    for path in ("/", "/findings/1", "/hosts/10.0.1.1", "/suppressions", "/status", "/account", "/reference"):
        assert client.get(path).headers["Location"].startswith("/sign-in?next="), path


def test_every_write_rejects_a_viewer_and_a_missing_csrf_token(console):
    viewer, admin = console.sign_in("viewer"), console.sign_in("admin")
    admin.headers["X-CSRF-Token"] = viewer.headers["X-CSRF-Token"]
    writes = [(method, path) for method, path in list_operations(console) if method != "get"]
    assert ("post", "/api/v1/decisions") in writes
    for method, path in writes:
        assert "CSRF" in admin.request(method, path, json={}).json()["detail"], path
        if (method, path) not in OWN_ACCOUNT_OPERATIONS:
            response = viewer.request(method, path, json={})
            assert (response.status_code, "viewer role" in response.text) == (403, True), path


def test_admin_operations_reject_an_analyst(console):
    analyst1, analyst2, admin = map(console.create_client, ("analyst1", "analyst2", "admin"))
    finding_id = analyst1.get("/api/v1/findings").json()["entries"][0]["finding"]["id"]
    decided = analyst1.post(
        "/api/v1/decisions", json={"finding_ids": [finding_id], "verdict": "benign"}
    ).json()
    for method, path, body in (
        ("get", "/api/v1/users", None),
        ("post", "/api/v1/decisions/undo", {"decision_ids": decided["decision_ids"]}),
        ("post", "/api/v1/suppressions", {"dst_port": 1, "reason": "known", "expires_in_days": 0}),
    ):
        assert analyst2.request(method, path, json=body).status_code == 403, path
        assert admin.request(method, path, json=body).is_success, path


def test_tokens_are_revoked_by_sign_out_password_change_and_removal(database):
    add_test_users(database)
    with run_console(database) as console:
        first, copy, second, script = (
            console.sign_in("analyst1"),
            console.create_client(),
            console.sign_in("analyst1"),
            console.create_client("analyst1"),
        )
        copy.cookies = first.cookies

        def list_statuses(*clients):
            return [client.get("/api/v1/session").status_code for client in clients]

        assert list_statuses(copy, second, script) == [200, 200, 200]
        first.delete("/api/v1/session").raise_for_status()
        assert list_statuses(copy, second, script) == [401, 200, 200]
        change = {"current_password": "wrong", "new_password": "another long password"}
        assert second.post("/api/v1/password", json=change).status_code == 403
        second.post("/api/v1/password", json=change | {"current_password": PASSWORD}).raise_for_status()
        third = console.sign_in("analyst1", change["new_password"])
        assert list_statuses(second, script, third) == [401, 401, 200]
        with database.write() as connection:
            accounts.remove_user(connection, "analyst1")
        assert list_statuses(third) == [401]


def test_a_token_works_only_as_its_kind_and_until_it_expires(console):
    client = console.create_client()
    for kind, days, expected_status in (
        ("api", 1, 200),
        ("api", -1, 401),
        ("link", 1, 401),
        ("session", 1, 401),
    ):
        with console.database.write() as connection:
            token = accounts.create_token(connection, "analyst1", kind, timedelta(days))
        response = client.get("/api/v1/session", headers={"Authorization": f"Bearer {token}"})
        assert response.status_code == expected_status, kind


def test_sign_in_attempts_are_limited_per_name(console):
    client = console.create_client()
    statuses = [
        client.post("/api/v1/session", json={"name": "analyst1", "password": password}).status_code
        for password in [*["wrong"] * 5, PASSWORD]
    ]
    assert statuses == [401] * 5 + [429]
    assert console.sign_in("analyst2").get("/").status_code == 200


def test_foreign_hosts_cross_site_writes_and_large_bodies_are_rejected(console):
    client, credentials = console.create_client("analyst1"), {"name": "analyst1", "password": PASSWORD}
    assert client.get("/", headers={"Host": "other.example"}).status_code == 400
    assert client.get("/healthz", headers={"Host": "other.example"}).status_code == 200
    assert (
        client.post("/api/v1/session", json=credentials, headers={"Sec-Fetch-Site": "same-site"}).status_code
        == 403
    )
    assert client.post("/api/v1/session", data=credentials).status_code == 422
    assert client.post("/api/v1/session", json={"name": "a" * MAX_BODY_BYTES}).status_code == 413
    for path in ("/", "/missing", "/static/console.js"):
        assert client.get(path).headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_a_public_url_gives_secure_cookies_and_disables_links(console):
    with run_console(console.database, ConsoleSettings(public_url="https://console.example")) as public:
        client = public.create_client()
        client.headers["Host"] = "console.example"
        cookie = client.post("/api/v1/session", json={"name": "analyst1", "password": PASSWORD}).headers[
            "Set-Cookie"
        ]
        assert cookie.startswith("__Host-") and {"secure", "httponly", "samesite=lax"} <= {
            *cookie.split("; ")
        }
        with console.database.write() as connection:
            token = accounts.create_token(connection, "admin", "link", timedelta(1))
        assert client.post("/api/v1/session/link", json={"token": token}).status_code == 401


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"host": "0.0.0.0"}, "expected --public-url"),
        ({"host": ""}, "expected --public-url"),
        ({"public_url": "http://console.example"}, "expected https,"),
        ({"public_url": "https://console.example/path"}, "without a path"),
        ({"public_url": "https://*"}, "expected https://NAME"),
        ({"tls_cert": "cert.pem"}, "both"),
    ],
)
def test_unsafe_settings_are_rejected(options, expected_message):
    with pytest.raises(FlowsiftError, match=expected_message):
        ConsoleSettings(**options)
