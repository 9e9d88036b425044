"""Bearer token authentication. Without a token, only local clients are accepted."""

import base64
import hmac
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from flowsift.errors import FlowsiftError
from service.errors import ForbiddenError, UnauthorizedError
from service.settings import ServiceSettings


class Authenticator:
    def __init__(self, settings: ServiceSettings) -> None:
        tokens = (settings.token, settings.previous_token)
        self._tokens = [token.get_secret_value().encode() for token in tokens if token]
        self.local_only = not self._tokens and settings.auth == "on"

    def check_listener(self, host: str) -> None:
        if self.local_only and not is_loopback(host):
            raise FlowsiftError(
                f"Serving on {host} requires authentication. Set FLOWSIFT_TOKEN, "
                "or FLOWSIFT_AUTH=off if a proxy authenticates the clients."
            )

    def check_token(self, authorization: bytes, allow_basic: bool = False) -> None:
        """With `allow_basic`, also accept the token as a Basic password, which a browser can send."""
        if not self._tokens:
            return
        scheme, _, credentials = authorization.partition(b" ")
        if allow_basic and scheme.lower() == b"basic":
            with suppress(ValueError):
                scheme, credentials = b"bearer", base64.b64decode(credentials).partition(b":")[2]
        matches = [hmac.compare_digest(credentials.strip(), token) for token in self._tokens]
        if scheme.lower() != b"bearer" or not any(matches):
            raise UnauthorizedError("Send the service's token as `Authorization: Bearer TOKEN`.")

    def check_origin(self, host: bytes, origin: bytes | None) -> None:
        """Without a token, block cross-site and DNS-rebinding requests from a local browser."""
        if self.local_only and not (
            _is_loopback_url(b"//" + host) and (origin is None or _is_loopback_url(origin))
        ):
            raise ForbiddenError("Without FLOWSIFT_TOKEN, the Host and Origin headers must be localhost.")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@lru_cache(maxsize=16)
def _is_loopback_url(url: bytes) -> bool:
    try:
        return is_loopback(urlsplit(url.decode()).hostname or "")
    except ValueError:
        return False
