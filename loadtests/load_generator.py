"""A low-overhead HTTP and gRPC client that validates each response against its request.

wrk has less overhead, but cannot pair responses with requests or hold a fixed rate.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import grpc
import httptools

HOST = "127.0.0.1"
TOKEN = "load-test-token"
MODEL_INFER = "/inference.GRPCInferenceService/ModelInfer"
RESPONSE_TIMEOUT_SECONDS = 60


@dataclass
class RequestSpec:
    """A reusable request with its response validator. `path` is None for gRPC."""

    path: str | None
    body: bytes
    flow_count: int
    is_correct: Callable[[bytes], bool]
    content_type: str = "application/json"
    _validated_response: bytes | None = None

    def __post_init__(self) -> None:
        self.route = self.path.rpartition("/")[2] if self.path else "gRPC"
        self.head = (
            f"POST {self.path} HTTP/1.1\r\nHost: {HOST}\r\nAuthorization: Bearer {TOKEN}\r\n"
            f"Content-Type: {self.content_type}\r\nContent-Length: {len(self.body)}\r\n\r\n"
        ).encode()

    def validate_response(self, response: bytes) -> bool:
        """Apply `is_correct`, unless `response` equals the last validated response."""
        if response != self._validated_response:
            try:
                if not self.is_correct(response):
                    return False
            except Exception:  # any decoding error means an incorrect response
                return False
            self._validated_response = response
        return True


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._response: asyncio.Future[tuple[str, bytes]] | None = None
        self._chunks: list[bytes] = []
        self._retry_after = False
        self.last_used = 0.0

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_header(self, name: bytes, _: bytes) -> None:
        self._retry_after |= name.lower() == b"retry-after"

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        status = self._parser.get_status_code()
        if not self._parser.should_keep_alive():
            self.transport.close()
        is_retryable = status in (429, 503) and self._retry_after
        self._complete_response("correct" if status == 200 else "retry" if is_retryable else f"HTTP {status}")

    def connection_lost(self, _: Exception | None) -> None:
        self._complete_response("lost")

    def _complete_response(self, outcome: str) -> None:
        if self._response and not self._response.done():
            self._response.set_result((outcome, b"".join(self._chunks)))

    async def send(self, request: RequestSpec) -> tuple[str, bytes]:
        loop = asyncio.get_running_loop()
        self._chunks, self._retry_after, self._response = [], False, loop.create_future()
        deadline = loop.call_later(RESPONSE_TIMEOUT_SECONDS, self.transport.abort)
        self.transport.writelines((request.head, request.body))
        try:
            return await self._response
        finally:
            deadline.cancel()
            self.last_used = time.monotonic()


class LoadClient:
    """Opens a connection whenever all the others are busy."""

    def __init__(self, http_port: int, grpc_port: int) -> None:
        self._port = http_port
        self._idle_connections: list[_Connection] = []
        self._channel = grpc.aio.insecure_channel(f"{HOST}:{grpc_port}", [("grpc.enable_http_proxy", 0)])
        self._infer = self._channel.unary_unary(MODEL_INFER)

    async def send(self, request: RequestSpec) -> str:
        """Return `correct`, `retry`, `incorrect`, `lost` or an unexpected status."""
        outcome, response = await (self._send_http(request) if request.path else self._send_grpc(request))
        return "incorrect" if outcome == "correct" and not request.validate_response(response) else outcome

    async def _acquire_connection(self) -> _Connection:
        while self._idle_connections:
            connection = self._idle_connections.pop()
            # Discard idle connections, to avoid a race with the server's keep-alive timeout.
            if not connection.transport.is_closing() and time.monotonic() - connection.last_used < 1:
                return connection
            connection.transport.close()
        return (await asyncio.get_running_loop().create_connection(_Connection, HOST, self._port))[1]

    async def _send_http(self, request: RequestSpec) -> tuple[str, bytes]:
        try:
            connection = await self._acquire_connection()
        except OSError:
            return "lost", b""
        result = await connection.send(request)
        self._idle_connections.append(connection)
        return result

    async def _send_grpc(self, request: RequestSpec) -> tuple[str, bytes]:
        metadata = (("authorization", f"Bearer {TOKEN}"),)
        try:
            return "correct", await self._infer(
                request.body, metadata=metadata, timeout=RESPONSE_TIMEOUT_SECONDS
            )
        except grpc.aio.AioRpcError as error:
            # Connection failures are also UNAVAILABLE, so check the details.
            is_overloaded = error.code() is grpc.StatusCode.UNAVAILABLE and "overloaded" in (
                error.details() or ""
            )
            return "retry" if is_overloaded else f"gRPC {error.code().name}", b""

    async def close(self) -> None:
        for connection in self._idle_connections:
            connection.transport.close()
        await self._channel.close()


@dataclass
class LoadStatistics:
    outcomes: Counter[str] = field(default_factory=Counter)
    flow_count: int = 0
    flow_counts_by_route: Counter[str] = field(default_factory=Counter)
    latencies: list[float] = field(default_factory=list)
    seconds: float = 0.0

    async def send(self, client: LoadClient, request: RequestSpec) -> str:
        start_time = time.perf_counter()
        outcome = await client.send(request)
        self.outcomes[outcome] += 1
        if outcome == "correct":
            self.flow_count += request.flow_count
            self.flow_counts_by_route[request.route] += request.flow_count
            self.latencies.append(time.perf_counter() - start_time)
        return outcome


async def run_closed_loop(
    client: LoadClient,
    requests: Iterator[RequestSpec],
    concurrency: int,
    seconds: float,
    statistics: LoadStatistics | None = None,
) -> LoadStatistics:
    """Keep `concurrency` requests in flight for `seconds`. Pass `statistics` to read them meanwhile."""
    statistics, start_time = statistics or LoadStatistics(), time.perf_counter()

    async def send_until_deadline() -> None:
        while time.perf_counter() - start_time < seconds:
            await statistics.send(client, next(requests))

    await asyncio.gather(*(send_until_deadline() for _ in range(concurrency)))
    statistics.seconds = time.perf_counter() - start_time
    return statistics
