"""Minimal request and response types over ASGI."""

from typing import Any, NamedTuple
from urllib.parse import parse_qs

import msgspec
from starlette.types import Receive, Scope, Send

from flowsift.errors import FlowsiftError, LimitExceededError
from service.core.admission import MemoryReservation
from service.errors import ClientDisconnectedError
from service.http.schemas import Error
from service.runtime.repeated_requests import BODY_HANDLER_KEY, BodyHandler
from service.runtime.uvicorn_protocol import COMPLETE_RESPONSE

JSON_MEDIA_TYPE = b"application/json"
NDJSON_MEDIA_TYPE = b"application/x-ndjson"
ARROW_MEDIA_TYPE = b"application/vnd.apache.arrow.stream"
_CHUNK_BYTES = 256 * 1024

JSON_ENCODER = msgspec.json.Encoder()


class Request:
    __slots__ = ("_receive", "_scope", "headers", "model_key", "reservation")

    def __init__(
        self, scope: Scope, receive: Receive, reservation: MemoryReservation, model_key: tuple[str, ...] = ()
    ) -> None:
        self._scope = scope
        self.model_key = model_key  # the name and the version in the path
        self._receive = receive
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.reservation = reservation

    def get_parameter(self, name: str, default: str = "") -> str:
        if not (query := self._scope["query_string"]):
            return default
        return parse_qs(query.decode("latin-1"), keep_blank_values=True).get(name, [default])[-1]

    def get_boolean_parameter(self, name: str) -> bool:
        if not self._scope["query_string"]:
            return False
        value = self.get_parameter(name, "false").lower()
        if value not in ("", "true", "1", "false", "0"):
            raise FlowsiftError(f"The query parameter `{name}` is {value[:40]!r}; expected true or false.")
        return value not in ("false", "0")

    def register_body_handler(self, handler: BodyHandler) -> None:
        """Let `handler` answer the connection's next requests that have the same head."""
        if b"content-encoding" not in self.headers and b"expect" not in self.headers:
            self._scope[BODY_HANDLER_KEY] = handler

    async def read_raw_body(self, max_bytes: int) -> bytes:
        """Reserve memory as bytes arrive, so that a Content-Length header alone reserves none."""
        content_length = int(self.headers.get(b"content-length", 0))
        if content_length > max_bytes:
            raise _build_size_error(max_bytes)
        self.reservation.admit_request(content_length)
        chunks, size_bytes = [], 0
        while True:
            message = await self._receive()
            if message["type"] != "http.request":
                raise ClientDisconnectedError
            chunks.append(message["body"])
            size_bytes += len(message["body"])
            if size_bytes > max_bytes:
                raise _build_size_error(max_bytes)
            self.reservation.reserve_bytes(size_bytes)
            if not message["more_body"]:
                return b"".join(chunks)


class Response(NamedTuple):
    body: bytes
    media_type: bytes = JSON_MEDIA_TYPE
    status: int = 200
    headers: tuple[tuple[bytes, bytes], ...] = ()

    def list_headers(self) -> list[tuple[bytes, bytes]]:
        return [
            (b"content-type", self.media_type),
            (b"content-length", b"%d" % len(self.body)),
            *self.headers,
        ]

    async def send(self, send: Send, reservation: MemoryReservation) -> None:
        body, headers = self.body, self.list_headers()
        if len(body) <= _CHUNK_BYTES:
            await send({"type": COMPLETE_RESPONSE, "status": self.status, "headers": headers, "body": body})
            return
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        # Each chunk waits for the client, so an unread response keeps its memory reserved.
        reservation.force_reserve_bytes(len(body))
        for start in range(0, len(body), _CHUNK_BYTES):
            chunk = body[start : start + _CHUNK_BYTES]
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body", "body": b""})


def build_json_response(value: Any, status: int = 200, *headers: tuple[bytes, bytes]) -> Response:
    return Response(JSON_ENCODER.encode(value) + b"\n", JSON_MEDIA_TYPE, status, headers)


def build_error_response(message: str, status: int, *headers: tuple[bytes, bytes]) -> Response:
    return build_json_response(Error(message), status, *headers)


def _build_size_error(max_bytes: int) -> LimitExceededError:
    return LimitExceededError(
        f"The body is over the limit of {max_bytes:,} bytes (FLOWSIFT_MAX_BODY_BYTES). Send smaller batches."
    )
