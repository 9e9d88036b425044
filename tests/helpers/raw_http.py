"""HTTP over a plain socket, for tests that control the timing of each write."""

import socket
from contextlib import suppress

from tests.helpers.service_process import (
    TOKEN,
)


def open_connection(service):
    return socket.create_connection(("127.0.0.1", service.port), timeout=60)


def build_request_head(path, length):
    lines = [
        f"POST {path} HTTP/1.1",
        "Host: localhost",
        f"Authorization: Bearer {TOKEN}",
        f"Content-Length: {length}",
    ]
    return "\r\n".join([*lines, "", ""]).encode()


def read_to_end(connection):
    with suppress(ConnectionResetError):
        return connection.makefile("rb").read()
    return b""
