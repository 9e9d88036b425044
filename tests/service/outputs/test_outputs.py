import asyncio
import base64
import json
import logging
import ssl
import subprocess
import sys
import threading
import traceback
from collections import Counter

import pytest

from flowsift.errors import DeliveryError, FlowsiftError
from flowsift.outputs.dispatcher import AlertDispatcher
from flowsift.outputs.settings import OutputSettings
from loadtests.servers import find_free_ports
from service.runtime.preflight import check_alert_settings
from tests.helpers.environment import REPOSITORY_ROOT, find_executable
from tests.helpers.event_delivery import deliver_events, make_events, parse_lines
from tests.helpers.mock_http_server import start_mock_server

SECRET = "s3cret-value"


def make_bulk_reply(*statuses):
    error = {"error": {"type": "es_rejected_execution_exception", "reason": SECRET}}
    return {
        "items": [{"create": {"status": status, **(error if status > 201 else {})}} for status in statuses]
    }


def test_a_webhook_gets_arrays_of_bounded_size():
    with start_mock_server() as webhook:
        deliver_events(
            make_events(2000, padding=1000),
            output="webhook",
            url=f"{webhook.url}/in?key=1",
            token=f"{SECRET}\n",
        )
    assert [event["n"] for request in webhook.requests for event in json.loads(request.body)] == [
        *range(2000)
    ]
    assert max(len(request.body) for request in webhook.requests) < 1_000_000
    assert {(r.path, r.headers["Authorization"]) for r in webhook.requests} == {
        ("/in?key=1", f"Bearer {SECRET}")
    }


def test_empty_event_list_sends_no_request():
    with start_mock_server(lambda _: (500, {})) as webhook:
        deliver_events([], output="webhook", url=webhook.url)
    assert not webhook.requests


@pytest.mark.parametrize("code", [0, 24, 25])
def test_splunk_gets_each_event_with_its_own_time(code):
    with start_mock_server(lambda _: (200, {"code": code})) as splunk:
        deliver_events(make_events(), output="splunk", url=splunk.url, token=SECRET, index="ids")
    (request,) = splunk.requests
    assert (request.path, request.headers["Authorization"]) == (
        "/services/collector/event",
        f"Splunk {SECRET}",
    )
    assert [(sent["time"], sent["index"], sent["event"]["n"]) for sent in parse_lines(request.body)] == [
        (1.5, "ids", 0),
        (1.5, "ids", 1),
    ]


@pytest.mark.parametrize(
    ("user", "header"),
    [(None, f"ApiKey {SECRET}"), ("me", "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode())],
)
def test_elasticsearch_creates_by_id_and_a_duplicate_is_delivered(user, header):
    with start_mock_server(lambda _: (200, make_bulk_reply(201, 409))) as elastic:
        deliver_events(
            make_events(), output="elasticsearch", url=f"{elastic.url}/es/", token=SECRET, user=user
        )
    (request,) = elastic.requests
    assert (request.path, request.headers["Authorization"]) == ("/es/_bulk", header)
    assert request.body.endswith(b"\n")
    assert parse_lines(request.body)[2:] == [
        {"create": {"_index": "flowsift-alerts", "_id": "id1"}},
        {"n": 1, "pad": ""},
    ]


@pytest.mark.parametrize(
    ("output", "status", "reply", "cause"),
    [
        ("elasticsearch", 200, make_bulk_reply(201, 429), "rejected 1 of 2 events .es_rejected"),
        ("elasticsearch", 200, make_bulk_reply(201), "1 of 2"),
        ("elasticsearch", 200, b"<html>Log in\xff", "unexpected response format"),
        ("splunk", 200, {}, "unexpected response format"),
        ("splunk", 200, {"code": 9}, "code 9"),
        ("splunk", 400, {"code": 7, "invalid-event-number": 1}, "code 7"),
        ("splunk", 429, {"code": 26}, "HTTP 429"),
        ("webhook", 404, {}, "HTTP 404"),
        ("splunk", 403, {"text": SECRET}, "HTTP 403; check FLOWSIFT_ALERT_TOKEN"),
        ("webhook", 307, {}, "HTTP 307"),
        ("webhook", 500, SECRET.encode(), "HTTP 500"),
        ("webhook", None, None, "no response"),
    ],
)
def test_failure_is_retryable_and_leaks_no_secret(output, status, reply, cause, caplog):
    caplog.set_level(logging.INFO)
    with (
        start_mock_server(lambda _: (status, reply)) as siem,
        pytest.raises(DeliveryError, match=cause) as caught,
    ):
        deliver_events(make_events(), output=output, url=f"{siem.url}/{SECRET}", token=SECRET)
    assert len(siem.requests) == 1
    assert "not delivered" in caplog.text
    assert SECRET not in caplog.text + "".join(traceback.format_exception(caught.value))


def test_connection_error_and_timeout_raise_delivery_error():
    with pytest.raises(DeliveryError, match="ConnectError"):
        deliver_events(make_events(), output="webhook", url=f"http://127.0.0.1:{find_free_ports(1)[0]}")
    release = threading.Event()
    with start_mock_server(lambda _: (release.wait(30) and None, None)) as webhook:
        with pytest.raises(DeliveryError, match=r"timed out after 0\.1 s"):
            deliver_events(make_events(), output="webhook", url=webhook.url, timeout=0.1)
        release.set()


def test_a_certificate_is_checked(tmp_path):
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=siem -addext subjectAltName=IP:127.0.0.1"
    command = [find_executable("openssl"), *options.split(), "-keyout", "key", "-out", "cert"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with start_mock_server(tls=tls) as webhook:
        with pytest.raises(DeliveryError, match="FLOWSIFT_ALERT_CA_FILE"):
            deliver_events(make_events(), output="webhook", url=webhook.url)
        deliver_events(make_events(), output="webhook", url=webhook.url, ca_file=tmp_path / "cert")
    assert len(webhook.requests) == 1


def test_file_output_handles_rotation_partial_line_and_missing_directory(tmp_path):
    path = tmp_path / "logs" / "alerts.jsonl"

    async def deliver_across_failures():
        dispatcher = AlertDispatcher(OutputSettings(output="file", path=path))
        with pytest.raises(DeliveryError, match="No such file"):
            await dispatcher.deliver_events(make_events())
        path.parent.mkdir()
        await dispatcher.deliver_events(make_events())
        path.rename(tmp_path / "rotated")
        path.write_text('{"torn')
        await dispatcher.deliver_events(make_events())

    asyncio.run(deliver_across_failures())
    assert len(parse_lines((tmp_path / "rotated").read_bytes())) == 2
    assert path.read_bytes() == b'{"torn\n' + (tmp_path / "rotated").read_bytes()
    assert (tmp_path / "rotated").stat().st_mode & 0o007 == 0


WRITER_SCRIPT = """
import asyncio, os, sys
from flowsift.alerts.events import EncodedEvent
from flowsift.errors import DeliveryError
from flowsift.outputs.dispatcher import AlertDispatcher
from flowsift.outputs.settings import OutputSettings

async def write(letter, timeout):
    dispatcher = AlertDispatcher(OutputSettings(timeout=timeout))
    batch = [EncodedEvent("", 0, letter * 9000)] * 20
    deliveries = [dispatcher.deliver_events(batch) for _ in range(10)]
    results = await asyncio.gather(*deliveries, return_exceptions=True)
    print(sum(isinstance(result, DeliveryError) for result in results), file=sys.stderr, flush=True)

asyncio.run(write(b"a" if os.fork() else b"b", float(sys.argv[1])))
"""


def start_two_writers(timeout):
    command = [sys.executable, "-W", "ignore", "-c", WRITER_SCRIPT, str(timeout)]
    return subprocess.Popen(command, cwd=REPOSITORY_ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can lock a pipe")
def test_workers_that_share_a_pipe_write_whole_lines():
    output, _ = start_two_writers(timeout=60).communicate()
    assert Counter(output.splitlines()) == {b"a" * 9000: 200, b"b" * 9000: 200}


def test_stalled_reader_causes_timeouts_and_no_partial_lines():
    with start_two_writers(timeout=0.2) as writers:
        failures = b""
        while failures.count(b"10") < 2:
            line = writers.stderr.readline()
            assert line
            failures += line
        assert {len(line) for line in writers.stdout} == {9001}


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"OUTPUT": "kafka"}, "expected one of stdout, file"),
        ({"FORMAT": "cef"}, "FORMAT: expected ocsf or ecs"),
        ({"OUTPUT": "file"}, "needs FLOWSIFT_ALERT_PATH"),
        ({"OUTPUT": "splunk", "URL": "http://127.0.0.1"}, "needs FLOWSIFT_ALERT_TOKEN"),
        ({"URL": f"http://127.0.0.1/{SECRET}"}, "does not use FLOWSIFT_ALERT_URL"),
        ({"OUTPUT": "webhook", "URL": f"siem/{SECRET}"}, "URL: expected a URL"),
        ({"OUTPUT": "webhook", "URL": f"http://127.0.0.1:{SECRET}"}, "URL: expected a URL"),
        (
            {"OUTPUT": "webhook", "URL": "http://127.0.0.1", "TOKEN": f"{SECRET}\nX: y"},
            "TOKEN: expected printable",
        ),
        ({"OUTPUT": "webhook", "URL": "http://127.0.0.1", "CA_FILE": "absent.pem"}, "CA_FILE"),
        ({"TIMEOUT": "0"}, "TIMEOUT"),
        ({"ALLOWLIST": "absent.toml"}, "absent.toml"),
    ],
)
def test_invalid_setting_error_names_the_variable_and_omits_its_value(variables, cause, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(f"FLOWSIFT_ALERT_{name}", value)
    with pytest.raises(FlowsiftError, match=cause) as caught:
        check_alert_settings()
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_output_settings_ignore_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWSIFT_ALERT_URL", "http://127.0.0.1")
    deliver_events(make_events(), output="file", path=tmp_path / "alerts.jsonl")
    assert [event["n"] for event in parse_lines((tmp_path / "alerts.jsonl").read_bytes())] == [0, 1]
