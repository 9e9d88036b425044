"""Drift, overload, slow clients and oversized bodies, against the real service."""

import json
import socket
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pyarrow as pa
import pytest

from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.raw_http import build_request_head, open_connection, read_to_end
from tests.helpers.service_process import (
    TOKEN,
    build_infer_request,
    call_grpc_infer,
    read_metric,
    start_service,
    wait_until,
)


@pytest.fixture(scope="module")
def short_timeout_service(zeek_model):
    with start_service(zeek_model, env={"FLOWSIFT_CLIENT_TIMEOUT": 3}) as service:
        yield service
        assert "Traceback" not in service.read_log(), service.read_log()


def test_drift_metric_identifies_the_shifted_feature(short_timeout_service, score_path):
    def read_drift(feature):
        return read_metric(short_timeout_service, "flowsift_feature_drift", feature=feature)

    assert read_drift("duration") is None
    baseline_flows = simulate_zeek_flows(1500, seed=5)
    short_timeout_service.http.post(score_path, json=baseline_flows)
    assert read_drift("duration") < 0.1 and read_metric(short_timeout_service, "flowsift_score_drift") < 0.1
    short_timeout_service.http.post(
        score_path, json=[{**flow, "duration": 9000} for flow in baseline_flows * 2]
    )
    assert read_drift("duration") > 0.25 > read_drift("orig_pkts")


def test_requests_are_rejected_until_capacity_is_released(service, zeek_model, score_path, flows, verdicts):
    def has_capacity():
        """Send no body, which would consume capacity."""
        with open_connection(service) as connection:
            connection.sendall(
                build_request_head(score_path, 10**5).replace(b"Host", b"Expect: 100-continue\r\nHost")
            )
            return connection.recv(100).startswith(b"HTTP/1.1 100")

    size = 2**24 - 17_000
    with ExitStack() as stack:
        for _ in range(7):  # unfinished bodies that exhaust the capacity for large requests
            stack.enter_context(open_connection(service)).sendall(
                build_request_head(score_path, size + 1) + bytes(size)
            )
        wait_until(lambda: not has_capacity())
        wait_until(lambda: service.http.post(score_path, json=flows).headers.get("retry-after") == "1")
        with grpc.insecure_channel(service.grpc) as channel, pytest.raises(grpc.RpcError) as raised:
            call_grpc_infer(channel, build_infer_request(zeek_model, flows * 4))
        assert raised.value.code() == grpc.StatusCode.UNAVAILABLE
        assert service.http.post(score_path, json=flows[0]).json() == verdicts[0]
    wait_until(has_capacity)  # disconnecting releases the reservations


def test_slow_clients_are_disconnected(short_timeout_service, score_path, flows, verdicts):
    big_reply = b"[" + b"{}," * 99_000 + b"{}]"
    with ExitStack() as stack:
        idle, in_headers, in_body, non_reading, oversized_headers = (
            stack.enter_context(open_connection(short_timeout_service)) for _ in range(5)
        )
        in_headers.sendall(b"POST / HTTP/1.1\r\nHost:")
        in_body.sendall(build_request_head(score_path, 100) + b"{")
        non_reading.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        non_reading.sendall(build_request_head(score_path, len(big_reply)) + big_reply)
        oversized_headers.sendall(b"GET / HTTP/1.1\r\nX: " + b"x" * 66_000)
        assert b"headers are over" in read_to_end(oversized_headers)
        assert [read_to_end(connection) for connection in (idle, in_headers, in_body)] == [b""] * 3
        (worker,), port = short_timeout_service.list_workers(), non_reading.getsockname()[1]
        wait_until(lambda: port not in [each.raddr.port for each in worker.net_connections() if each.raddr])
        assert short_timeout_service.http.post(score_path, json=flows).json() == verdicts


def test_client_disconnects_do_not_affect_other_requests(
    short_timeout_service, zeek_model, score_path, flows, verdicts
):
    one, many = (json.dumps(body).encode() for body in (flows[0], flows * 20))
    requests = [build_request_head(score_path, len(body)) + body for body in (one, many)]

    def reset_connection(sent):
        with open_connection(short_timeout_service) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # with a reset
            client.sendall(sent)
        return short_timeout_service.http.post(score_path, json=flows[1]).json()

    # In the headers, in the body, and before the reply.
    request_prefixes = [sent[:end] for sent in requests for end in (20, -20, None)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reset_connection, request_prefixes * 3)) == [verdicts[1]] * 18
    with grpc.insecure_channel(short_timeout_service.grpc) as channel:
        for count in (1, len(flows)):
            request = build_infer_request(zeek_model, flows[:count])
            expected = call_grpc_infer(channel, request)
            call_grpc_infer(channel, request, wait=False).cancel()
            assert call_grpc_infer(channel, request) == expected
    # With a small window, and read as a stream, a long reply is still being sent when the client cancels.
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with grpc.insecure_channel(short_timeout_service.grpc, options=small_window) as channel:
        call = channel.unary_stream("/inference.GRPCInferenceService/ModelInfer")(
            build_infer_request(zeek_model, flows * 25).SerializeToString(),
            metadata=[("authorization", f"Bearer {TOKEN}")],
        )
        call.initial_metadata()
        call.cancel()
        assert call_grpc_infer(channel, request) == expected
    assert "Traceback" not in short_timeout_service.read_log()


@pytest.mark.parametrize("encoding", ["deflate", "zstd"])
def test_decompression_limit_returns_413(short_timeout_service, score_path, flows, verdicts, encoding):
    if encoding == "zstd":
        body = pa.compress(bytes(2**24), "zstd", asbytes=True) * 10_000
    else:
        body = zlib.compress(bytes(2**26 + 1), 1)
    reply = short_timeout_service.http.post(score_path, content=body, headers={"Content-Encoding": encoding})
    assert (reply.status_code, "expands to over the limit" in reply.text) == (413, True)
    assert short_timeout_service.http.post(score_path, json=flows).json() == verdicts


def test_grpc_decompression_limit_returns_resource_exhausted(short_timeout_service, zeek_model, flows):
    request = build_infer_request(zeek_model, flows[:1])
    with grpc.insecure_channel(short_timeout_service.grpc, compression=grpc.Compression.Gzip) as channel:
        expected = call_grpc_infer(channel, request)
        request.raw_input_contents.append(bytes(2**26 + 1))
        with pytest.raises(grpc.RpcError) as raised:
            call_grpc_infer(channel, request)
        assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert call_grpc_infer(channel, build_infer_request(zeek_model, flows[:1])) == expected
