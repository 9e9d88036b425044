"""`flowsift console` and `flowsift users`."""

import json
import ssl
import subprocess
import sys
import time

import httpx

from flowsift.flow_store.update import open_detector
from flowsift.simulation.office_day import INFECTED_HOST, simulate_office_day
from service.console.settings import ConsoleSettings
from tests.helpers.console import PASSWORD, run_console
from tests.helpers.environment import find_executable, run_flowsift
from tests.helpers.state_servers import find_free_ports


def test_console_follows_a_directory_and_its_link_works_once(tmp_path):
    (tmp_path / "logs").mkdir()
    flows = [flow for flow in simulate_office_day() if flow["label"] == "portscan"]
    command = [sys.executable, "-m", "flowsift", "console", "logs", "--port=0", "--database=flowsift.db"]
    command += ["--interval=0.2", f"--metrics-port={(metrics_port := find_free_ports(1)[0])}"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "works once" in process.stdout.readline()
            url, token = process.stdout.readline().strip().split("/sign-in#")
            (tmp_path / "logs" / "conn.log").write_text("".join(json.dumps(flow) + "\n" for flow in flows))
            client = httpx.Client(base_url=url, trust_env=False, timeout=60)
            statuses = [
                client.post("/api/v1/session/link", json={"token": token}).status_code for _ in range(2)
            ]
            assert statuses == [200, 401]
            deadline = time.monotonic() + 120
            while not (entries := client.get("/api/v1/findings?type=port_scan").json()["entries"]):
                assert time.monotonic() < deadline
                time.sleep(0.5)
            assert entries[0]["finding"]["src_ip"] == INFECTED_HOST
            assert "flowsift_detector_active 1" in client.get(f"http://127.0.0.1:{metrics_port}/metrics").text
        finally:
            process.terminate()
    assert process.returncode == 0


def test_tls_serves_a_secure_session_and_rejects_an_invalid_key(cli, console, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=console -addext subjectAltName=IP:127.0.0.1"
    command = [find_executable("openssl"), *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    with run_console(console.database, ConsoleSettings(tls_cert=certificate, tls_key=key)) as running:
        url, context = running.url.replace("http:", "https:"), ssl.create_default_context(cafile=certificate)
        with httpx.Client(base_url=url, verify=context, trust_env=False, timeout=60) as client:
            response = client.post("/api/v1/session", json={"name": "viewer", "password": PASSWORD})
            assert response.headers["Set-Cookie"].startswith("__Host-")
            assert client.get("/").status_code == 200
    arguments = "--port=0", "--database", console.database.sqlite_path, "--tls-cert", certificate
    assert "not a PEM certificate and its key" in cli("console", *arguments, "--tls-key", certificate).output


def test_console_exits_if_its_detector_cannot_start(console):
    with open_detector(console.database):
        result = run_flowsift("console", "--follow", "--port=0", "--database", console.database.sqlite_path)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "detector" in result.stderr.splitlines()[-1]
    assert "#" not in result.stdout  # accounts exist, so there is no link


def test_console_rejects_a_busy_port_and_unused_options(cli, console):
    assert "cannot listen" in cli("console", "--port", console.url.rpartition(":")[2]).output
    for option in ("--model=any", "--interval=1", "--wait"):
        assert "expected a FILE" in cli("console", option).output


def test_users_are_added_listed_changed_and_removed(cli, console):
    def run_users(*arguments, password=PASSWORD):
        return cli("users", *arguments, "--database", console.database.sqlite_path, input=f"{password}\r\n")

    def get_token_status(token):
        return (
            console.create_client()
            .get("/api/v1/session", headers={"Authorization": f"Bearer {token}"})
            .status_code
        )

    assert "expected 12 to" in run_users("add", "auditor", password="short").output
    assert "already exists" in run_users("add", "analyst1").output
    assert "there is no user" in run_users("remove", "auditor").output
    assert run_users("add", "auditor", "--role", "viewer").exit_code == 0
    assert console.sign_in("Auditor").get("/api/v1/session").json() == {"name": "auditor", "role": "viewer"}
    assert "auditor" in run_users("list").stdout
    for arguments in (("token", "auditor", "--revoke"), ("password", "auditor"), ("remove", "auditor")):
        token = run_users("token", "auditor").stdout.strip()
        assert get_token_status(token) == 200
        assert run_users(*arguments).exit_code == 0
        assert get_token_status(token) == 401
