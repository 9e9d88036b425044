"""Where the console listens, and the names under which browsers may reach it."""

from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from flowsift.errors import FlowsiftError

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 3100


@dataclass(frozen=True)
class ConsoleSettings:
    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT
    public_url: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    store_location: str | None = None  # overrides the one that the detector recorded

    def __post_init__(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise FlowsiftError("give both --tls-cert and --tls-key, or neither")
        if self.public_url:
            _check_public_url(self.public_url)
        elif not _is_loopback(self.host):
            raise FlowsiftError(
                f"--host is {self.host}, which other machines can reach; "
                "expected --public-url https://NAME too, "
                "with --tls-cert and --tls-key or a proxy that terminates TLS"
            )

    @property
    def is_local(self) -> bool:
        return _is_loopback(self.host) and not self.public_url

    @property
    def url(self) -> str:
        scheme = "https" if self.tls_cert else "http"
        return (self.public_url or f"{scheme}://{_format_host(self.host)}:{self.port}").rstrip("/")

    def list_allowed_hosts(self) -> list[str]:
        """Any other Host header is rejected, which prevents DNS rebinding."""
        return [_format_host(urlsplit(self.url).hostname or ""), "localhost", "127.0.0.1", "[::1]"]


def _check_public_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_origin = (
            parts.hostname and parts.port != 0 and url.rstrip("/") == f"{parts.scheme}://{parts.netloc}"
        )
    except ValueError:
        is_origin = False
    if not is_origin or any(character in url for character in "*@"):
        raise FlowsiftError(f"--public-url is {url!r}; expected https://NAME[:PORT], without a path")
    if parts.scheme != "https" and not (parts.scheme == "http" and _is_loopback(parts.hostname or "")):
        raise FlowsiftError(f"--public-url is {url!r}; expected https, which keeps passwords off the network")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _format_host(host: str) -> str:
    return f"[{host}]" if ":" in host else host
