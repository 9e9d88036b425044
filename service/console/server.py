"""Run the console's HTTP server."""

import socket
import ssl

import uvicorn

from flowsift.errors import FlowsiftError
from flowsift.triage.database import Database
from service.console.app import create_app
from service.console.settings import ConsoleSettings

SHUTDOWN_TIMEOUT_SECONDS = 5


def open_listener(host: str, port: int) -> socket.socket:
    """Binding first makes a busy port a plain error, and lets the printed link work at once."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise FlowsiftError(f"cannot listen on --host {host} --port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def create_server(database: Database, settings: ConsoleSettings) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(database, settings),
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    try:
        config.load()
    except ssl.SSLError as error:
        raise FlowsiftError(
            f"--tls-cert and --tls-key are not a PEM certificate and its key: {error}"
        ) from None
    return uvicorn.Server(config)
