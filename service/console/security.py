"""Checks and headers that apply to every request."""

import math
import threading
import time

from fastapi import HTTPException
from limits import parse
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SAFE_METHODS = ("GET", "HEAD")
HEALTH_PATH = "/healthz"
SECURITY_HEADERS = frozendict(
    {
        "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
    }
)


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, allowed_hosts: list[str]) -> None:
        self._app = app
        self._host_checked_app = TrustedHostMiddleware(app, allowed_hosts, www_redirect=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_static = scope["path"].startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                cache_control = {"Cache-Control": "no-cache" if is_static else "no-store"}
                MutableHeaders(scope=message).update(SECURITY_HEADERS | cache_control)
            await send(message)

        # An orchestrator's probe addresses the container, not the public name.
        app = self._app if scope["path"] == HEALTH_PATH else self._host_checked_app
        fetch_site = Headers(scope=scope).get("Sec-Fetch-Site", "same-origin")
        if scope["method"] not in SAFE_METHODS and fetch_site != "same-origin":
            app = JSONResponse({"detail": f"Sec-Fetch-Site is {fetch_site!r}; expected same-origin"}, 403)
        await app(scope, receive, send_with_headers)


class SignInLimiter:
    """Limits password attempts. The limit per name is the highest, so one client cannot lock a user out."""

    PER_CLIENT, PER_CLIENT_AND_NAME, PER_NAME = map(parse, ("30/minute", "5/5 minutes", "50/5 minutes"))

    def __init__(self) -> None:
        self._limiter = MovingWindowRateLimiter(MemoryStorage())
        self._lock = threading.Lock()

    def record_attempt(self, client_address: str, name: str) -> None:
        """Count before verifying, so that concurrent attempts cannot exceed a limit."""
        limits = (
            (self.PER_CLIENT, [client_address]),
            (self.PER_CLIENT_AND_NAME, [client_address, name]),
            (self.PER_NAME, [name]),
        )
        with self._lock:
            for limit, key in limits:
                if not self._limiter.hit(limit, *key):
                    seconds = math.ceil(self._limiter.get_window_stats(limit, *key).reset_time - time.time())
                    message = f"Too many sign-in attempts. Try again in {seconds} s."
                    raise HTTPException(429, message, {"Retry-After": str(seconds)})

    def record_success(self, client_address: str, name: str) -> None:
        self._limiter.clear(self.PER_CLIENT_AND_NAME, client_address, name)
