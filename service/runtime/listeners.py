"""The listening addresses. gRPC uses the same host and certificate as HTTP."""

import socket
import ssl
from typing import NamedTuple

import click

from flowsift.errors import FlowsiftError
from service.settings import ServiceSettings


class ListenerConfig(NamedTuple):
    host: str
    port: int
    grpc_port: int  # 0 disables gRPC
    tls_cert: str | None
    tls_key: str | None

    def format_address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    def __str__(self) -> str:
        url = f"{'https' if self.tls_cert else 'http'}://{self.format_address(self.port)}"
        return f"{url}, gRPC at {self.format_address(self.grpc_port)}" if self.grpc_port else url

    def check_available(self) -> None:
        """Run before the workers start: they bind with SO_REUSEPORT, which hides a gRPC port in use."""
        if self.port == self.grpc_port:
            raise FlowsiftError(f"--port and --grpc-port are both {self.port}; expected different ports.")
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        for option, port in (("--port", self.port), ("--grpc-port", self.grpc_port)):
            try:
                socket.create_server((self.host, port), family=family).close()
            except OSError as error:
                raise FlowsiftError(
                    f"Cannot listen on {self.format_address(port)}: "
                    f"{error.strerror}. Change --host or {option}."
                ) from None
        if self.tls_cert:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.tls_cert, self.tls_key, "")
            except OSError as error:
                raise FlowsiftError(
                    f"Cannot use {self.tls_cert} and {self.tls_key} for TLS: {error.strerror}. "
                    "Expected a PEM certificate and its key, without a passphrase."
                ) from None


def resolve_listeners(settings: ServiceSettings) -> ListenerConfig:
    """Options of `bentoml serve` override `settings`. They are available only from the click context."""
    context = click.get_current_context(silent=True)
    options = context.params if context else {}
    host, port = options.get("host") or str(settings.host), options.get("port") or settings.port
    if "fd" in options:  # a worker inherits the listening socket
        inherited = socket.socket(fileno=options["fd"])
        host, port = inherited.getsockname()[:2]
        inherited.detach()
    cert, key = (
        options.get("ssl_certfile") or settings.tls_cert,
        options.get("ssl_keyfile") or settings.tls_key,
    )
    return ListenerConfig(
        "127.0.0.1" if host == "localhost" else host,
        port,
        port + 1 if settings.grpc_port is None else settings.grpc_port,
        str(cert) if cert else None,
        str(key or cert) if cert else None,
    )
