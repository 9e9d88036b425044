"""A fast path for a connection that repeats one request head, with only Content-Length varying.

Equal bytes give equal results for parsing, authentication and routing, and those steps, with the ASGI task,
cost more than scoring one flow. A route opts in by storing a BodyHandler in the scope of a request.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

BODY_HANDLER_KEY = "flowsift.body_handler"
_MAX_REQUEST_BYTES = 16 * 1024
_MAX_LENGTH_DIGITS = 5
_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: (\d+)(?=\r\n)", re.IGNORECASE)

type Headers = Sequence[tuple[bytes, bytes]]
type Responder = Callable[[tuple[int, Headers, bytes] | None], None]


class BodyHandler(Protocol):
    def __call__(self, body: bytes, respond: Responder) -> bool:
        """Return whether `respond` will be called later, with (status, headers, body) or None.

        After False or None, the request takes the normal path.
        """


class HeadTemplate(NamedTuple):
    """The bytes before and after the value of Content-Length."""

    prefix: bytes
    suffix: bytes

    @classmethod
    def from_request(cls, data: bytes) -> HeadTemplate | None:
        """Return None unless `data`, which the parser has accepted, is exactly one request."""
        head_end = data.find(b"\r\n\r\n") + 4
        if not data.startswith(b"POST ") or not (match := _CONTENT_LENGTH.search(data, 0, head_end)):
            return None
        template = cls(data[: match.start(1)], data[match.end(1) : head_end])
        return template if template.extract_body(data) else None

    def extract_body(self, data: bytes) -> bytes | None:
        """Return None unless `data` is exactly one request with this head."""
        prefix, suffix = self
        start = len(prefix)
        end = data.find(suffix, start, start + _MAX_LENGTH_DIGITS + len(suffix))
        if end < 0 or not data.startswith(prefix):
            return None
        body = data[end + len(suffix) :]
        return body if data[start:end] == b"%d" % len(body) else None


def encode_response(status: int, headers: Headers, body: bytes) -> bytes:
    return b"".join([STATUS_LINE[status], *[b"%b: %b\r\n" % header for header in headers], b"\r\n", body])


class RepeatedRequestProtocol(HttpToolsProtocol):
    """Subclasses override `parse_data`, not `data_received`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._parsed_data = b""  # the parser's last input, if that started at a request boundary
        self._fast_path: tuple[HeadTemplate, BodyHandler] | None = None
        self._pending_data = b""  # the request that the handler has not answered yet
        self._pipelined_data = b""  # what arrived meanwhile
        self._was_active = self._is_closing = False

    def data_received(self, data: Any) -> None:
        if self._pending_data:
            self._pipelined_data += data
            self.flow.pause_reading()
            return
        if self._fast_path and len(data) <= _MAX_REQUEST_BYTES and not self.flow.write_paused:
            template, handler = self._fast_path
            if (
                self.deadline == math.inf
                and (body := template.extract_body(data))
                and handler(body, self._respond)
            ):
                self._pending_data, self._was_active = data, True
                return
        self.parse_data(data)

    def parse_data(self, data: bytes) -> None:
        cycle = self.cycle
        is_idle = cycle and cycle.scope is self.scope and cycle.response_complete and not cycle.more_body
        self._parsed_data = data if is_idle and len(data) <= _MAX_REQUEST_BYTES else b""
        self._fast_path, self._was_active = None, False
        super().data_received(data)

    def on_response_complete(self) -> None:
        handler: Any = self.scope.get(BODY_HANDLER_KEY)
        if handler and (template := HeadTemplate.from_request(self._parsed_data)):
            self._fast_path = template, handler
        super().on_response_complete()

    def timeout_keep_alive_handler(self) -> None:
        """The fast path does not restart the timer for each request."""
        if self._was_active or self._pending_data:
            self._was_active = False
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )
        else:
            super().timeout_keep_alive_handler()

    def shutdown(self) -> None:
        self._is_closing = True
        if not self._pending_data:
            super().shutdown()

    def _respond(self, response: tuple[int, Headers, bytes] | None) -> None:
        data, self._pending_data = self._pending_data, b""
        if self.transport.is_closing():
            return
        if response:
            status, headers, body = response
            self.transport.write(
                encode_response(status, [*self.server_state.default_headers, *headers], body)
            )
        else:
            self.parse_data(data)
        if self._is_closing:
            self.shutdown()
        elif self._pipelined_data:
            data, self._pipelined_data = self._pipelined_data, b""
            self.flow.resume_reading()
            self.parse_data(data)
