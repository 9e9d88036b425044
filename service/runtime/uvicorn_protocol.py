"""uvicorn's HTTP protocol, extended with a header size limit, a client timeout and one-write responses."""

import asyncio
from typing import Any

import uvicorn.config
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware
from uvicorn.protocols.http import httptools_impl
from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from service.runtime.repeated_requests import RepeatedRequestProtocol, encode_response

COMPLETE_RESPONSE = "http.response.complete"  # an ASGI message with `status`, `headers` and `body`
MAX_HEADER_BYTES = 64 * 1024
_TLS_SHUTDOWN_TIMEOUT_SECONDS = 3
_CLOSE = (b"connection", b"close")
_CHECKS_PER_TIMEOUT = 4  # polling costs less than a timer for each request


class _SingleWriteCycle(RequestResponseCycle):
    """Sends COMPLETE_RESPONSE with one system call. Its headers are trusted, and must have Content-Length."""

    async def send(self, message: Any) -> None:
        if message["type"] != COMPLETE_RESPONSE:
            return await super().send(message)
        is_plain = self.keep_alive and self.scope["method"] == "POST" and _CLOSE not in message["headers"]
        if not is_plain or self.flow.write_paused or self.disconnected or self.access_log:
            await super().send(message | {"type": "http.response.start"})
            return await super().send({"type": "http.response.body", "body": message["body"]})
        headers = self.default_headers + message["headers"]
        self.transport.write(encode_response(message["status"], headers, message["body"]))
        self.response_started = self.response_complete = True
        self.message_event.set()
        self.on_response()


class LimitedHttpProtocol(RepeatedRequestProtocol):
    timeout: float

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if isinstance(self.app, ProxyHeadersMiddleware):  # no route uses the client's address or scheme
            self.app = self.app.app
        self._header_bytes = 0
        self._awaiting_request = True  # a request is expected or incomplete
        self._stalled_check_count = 0
        self._timer = self.loop.call_later(self.timeout / _CHECKS_PER_TIMEOUT, self._check_progress)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def parse_data(self, data: bytes) -> None:
        self._awaiting_request = True
        self._header_bytes += len(data)
        super().parse_data(data)
        if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over {MAX_HEADER_BYTES} bytes.")

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = self._stalled_check_count = 0
        self._awaiting_request = False
        super().on_message_complete()

    def shutdown(self) -> None:
        super().shutdown()
        if self.scheme == "https" and self.transport.is_closing():
            # Closing TLS waits 30 seconds for a close_notify that an idle client never sends.
            self.loop.call_later(_TLS_SHUTDOWN_TIMEOUT_SECONDS, self.transport.abort)

    def _should_upgrade_to_ws(self) -> bool:
        return False

    def _check_progress(self) -> None:
        if self._awaiting_request or self.transport.get_write_buffer_size():
            self._stalled_check_count += 1
        else:
            self._stalled_check_count = 0
        if self._stalled_check_count > _CHECKS_PER_TIMEOUT:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(self.timeout / _CHECKS_PER_TIMEOUT, self._check_progress)


def install_limited_protocol(timeout: float) -> None:
    """Replace uvicorn's default protocol: BentoML starts uvicorn and has no option for it."""
    LimitedHttpProtocol.timeout = timeout
    httptools_impl.RequestResponseCycle = _SingleWriteCycle  # type: ignore[misc]
    uvicorn.config.HTTP_PROTOCOLS["auto"] = f"{__name__}:LimitedHttpProtocol"
