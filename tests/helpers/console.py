"""A console on loopback, and its clients."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta

import httpx
from argon2 import PasswordHasher

from flowsift.triage.database import Database
from service.console import accounts
from service.console.server import create_server, open_listener
from service.console.settings import ConsoleSettings
from tests.helpers.canonical_flows import HOST, make_flow
from tests.helpers.stored_findings import make_scan_flows

BEACON_SERVER, VISITOR, SCANNERS = "203.0.113.50", "10.0.2.2", (HOST, "10.0.1.1", "10.0.1.2")
HOSTILE_DOMAIN = '=1+1"><img src=x onerror=alert(1)>.cdn.example'
PASSWORD = "correct horse battery"
ROLES_BY_NAME = {"viewer": "viewer", "analyst1": "analyst", "analyst2": "analyst", "admin": "admin"}


def add_test_users(database):
    """A hash records its parameters, so a cheap one is also quick to verify."""
    password_hash = PasswordHasher(time_cost=1, memory_cost=64).hash(PASSWORD)
    with database.write() as connection:
        for name, role in ROLES_BY_NAME.items():
            accounts.add_user(connection, name, role, password_hash)


@dataclass
class RunningConsole:
    url: str
    database: Database
    app: object

    def create_client(self, name=None):
        """Return a client with the API token of `name`, or an anonymous one."""
        headers = {}
        if name:
            with self.database.write() as connection:
                headers["Authorization"] = (
                    f"Bearer {accounts.create_token(connection, name, 'api', timedelta(1))}"
                )
        # verify=False skips loading the certificate store, which plain HTTP does not use.
        return httpx.Client(base_url=self.url, headers=headers, trust_env=False, verify=False, timeout=60)

    def sign_in(self, name, password=PASSWORD):
        """Return a client with a session cookie and its CSRF header."""
        client = self.create_client()
        response = client.post("/api/v1/session", json={"name": name, "password": password})
        client.headers["X-CSRF-Token"] = response.raise_for_status().json()["csrf_token"]
        return client


@contextmanager
def run_console(database, settings=ConsoleSettings()):  # noqa: B008
    with open_listener("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        server = create_server(database, replace(settings, port=port))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield RunningConsole(f"http://127.0.0.1:{port}", database, server.config.app)
        finally:
            server.should_exit = True
            thread.join()


def make_console_flows():
    """Return a beacon to BEACON_SERVER, one flow there from VISITOR, and a scan by each of SCANNERS."""
    beacon = [make_flow(60 * index, HOST, BEACON_SERVER, 4444, domain=HOSTILE_DOMAIN) for index in range(240)]
    scans = [flow for address in SCANNERS for flow in make_scan_flows(address, "10.0.9.9")]
    return [*beacon, make_flow(30, VISITOR, BEACON_SERVER, 443), *scans]
