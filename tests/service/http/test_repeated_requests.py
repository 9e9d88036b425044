"""Connections that repeat a request head get the same responses as others, in order."""

import http.client
import json
from contextlib import ExitStack

import pytest

from service.core.model_registry import ModelRegistry
from service.http.body_format import BodyFormat
from service.http.v1_routes import V1Routes
from service.runtime.repeated_requests import HeadTemplate
from tests.helpers.raw_http import build_request_head, open_connection
from tests.helpers.service_process import TOKEN, read_metric

CONNECTION_COUNT = 48
REQUEST = b"POST /a HTTP/1.1\r\nHost: h\r\nContent-Length: 2\r\nAccept: */*\r\n\r\n{}"


def test_template_matches_only_one_whole_request_with_the_same_head():
    template = HeadTemplate.from_request(REQUEST)
    assert template.extract_body(REQUEST.replace(b"2", b"12") + b" " * 10) == b"{}" + b" " * 10
    for data in [REQUEST[:-1], REQUEST + b" ", REQUEST * 2, REQUEST.replace(b"2", b"+2")]:
        assert template.extract_body(data) is HeadTemplate.from_request(data) is None
    for old, new in [(b"/a", b"/b"), (b"*/*", b"a/b"), (b"2\r\n", b"2\r\nX: 1\r\n")]:
        assert template.extract_body(REQUEST.replace(old, new)) is None


def test_handler_declines_a_version_that_is_no_longer_served():
    """An exception in the protocol would close the connection; the normal path responds with 404."""
    routes = V1Routes(ModelRegistry([], None, None), None, None, None, None)
    assert routes._score_object(("ids", "replaced"), BodyFormat.JSON_OBJECTS, b"", b"{}", None) is False


def read_response(stream):
    status = int(stream.readline().split()[1])
    headers = http.client.parse_headers(stream)
    return status, headers["content-type"], json.loads(stream.read(int(headers["content-length"])))


@pytest.fixture
def exchange(service):
    """Send each connection its pieces while the worker is stopped, so that all requests are concurrent."""
    (worker,) = service.list_workers()
    with ExitStack() as stack:
        connections = [stack.enter_context(open_connection(service)) for _ in range(CONNECTION_COUNT)]
        streams = [stack.enter_context(connection.makefile("rb")) for connection in connections]

        def send_requests(requests, later_requests=()):
            worker.suspend()
            try:
                for connection, request in zip(connections, requests, strict=True):
                    connection.sendall(request)
            finally:
                worker.resume()
            for connection, request in zip(connections, later_requests, strict=False):
                connection.sendall(request)
            return [read_response(stream) for stream in streams + streams[: len(later_requests)]]

        yield send_requests


def test_repeated_heads_get_the_normal_responses(service, exchange, score_path, flows, verdicts):
    def build_request(record):
        body = json.dumps(record).encode()
        return build_request_head(score_path, len(body)) + body

    def read_counts():
        return [
            read_metric(service, "flowsift_flows_total") or 0,
            read_metric(service, "flowsift_request_seconds_count", route="score", status="200") or 0,
        ]

    requests = list(map(build_request, flows[:CONNECTION_COUNT]))
    expected = [(200, "application/json", verdict) for verdict in verdicts[:CONNECTION_COUNT]]
    counts = read_counts()
    for shift in range(4):
        assert exchange(requests[shift:] + requests[:shift]) == expected[shift:] + expected[:shift]
    assert read_counts() == [count + 4 * CONNECTION_COUNT for count in counts]
    assert exchange(requests, requests[::-1]) == expected + expected[::-1]  # pipelined

    for record in [flows[0] | {"orig_pkts": -1}, {"message": json.dumps(flows[0])}, flows[:2]]:
        exchange(requests)
        response = service.http.post(score_path, json=record)
        first = (response.status_code, "application/json", response.json())
        assert exchange([build_request(record), *requests[1:]]) == [first, *expected[1:]]
    wrong_token = requests[0].replace(TOKEN.encode(), TOKEN[::-1].encode())
    exchange(requests)
    assert exchange([wrong_token, *requests[1:]])[0][0] == 401
