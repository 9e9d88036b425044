"""The load generator and alert sink detect incorrect responses and lost alerts."""

import asyncio

import httpx
import numpy as np

from loadtests import request_builders
from loadtests.alert_sink import AlertSink
from loadtests.load_generator import LoadClient
from loadtests.servers import find_free_ports
from tests.helpers.mock_http_server import start_mock_server


def test_client_classifies_responses():
    verdicts = [{"label": "dos", "score": 0.9}, {"label": "benign", "score": 0.1}]
    cases = [
        ((200, verdicts), "correct"),
        ((200, verdicts), "correct"),
        ((200, verdicts[::-1]), "incorrect"),
        ((200, verdicts[:1]), "incorrect"),
        ((200, [verdicts[0], {"label": "benign", "score": 0.11}]), "incorrect"),
        ((200, b"<html>"), "incorrect"),
        ((500, verdicts), "HTTP 500"),
        ((503, {}), "HTTP 503"),  # without Retry-After
        ((None, None), "lost"),
    ]
    request = request_builders.build_json_request(
        request_builders.FlowSample([{}, {}], np.zeros((2, 1)), ["dos", "benign"], np.array([0.9, 0.1]))
    )
    responses = (response for response, _ in cases)

    async def send_requests(port):
        client = LoadClient(port, *find_free_ports(1))
        outcomes = [await client.send(request) for _ in cases]
        outcomes.append(
            await client.send(
                request_builders.build_grpc_request(request_builders.FlowSample([{"a": 1}], None, [], None))
            )
        )
        await client.close()
        return outcomes

    with start_mock_server(lambda _: next(responses)) as server:
        outcomes = asyncio.run(send_requests(httpx.URL(server.url).port))
    assert outcomes == [*(outcome for _, outcome in cases), "gRPC UNAVAILABLE"]


def test_sink_counts_acknowledged_alerts_once_per_id():
    (port,) = find_free_ports(1)

    async def send_requests():
        async with AlertSink(port) as sink, httpx.AsyncClient(trust_env=False) as http:

            async def post_alert(uid):
                alert = {"event": {"id": uid}, "flowsift": {"flow_uid": uid, "count": 3}}
                return (await http.post(f"http://127.0.0.1:{port}", json=[alert])).status_code

            statuses = [await post_alert("a"), await post_alert("a")]
            outage = asyncio.create_task(sink.simulate_outage("http_500", 60))
            statuses.append(await post_alert("b"))
            outage.cancel()
            return statuses, sink.flow_counts

    assert asyncio.run(send_requests()) == ([200, 200, 500], {"a": 3})
