"""Fixtures for a real PostgreSQL and a real S3-compatible server, both on loopback."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import fsspec
import psycopg
import pytest

from flowsift.triage.database import open_database
from tests.helpers.environment import find_executable

POSTGRESQL_PASSWORD = "correct-horse"
STARTUP_TIMEOUT_SECONDS = 120


def find_free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


@contextmanager
def run_server(command, directory, check_ready, stop_signal, **options):
    log_path = Path(directory, "server.log")
    with (
        log_path.open("wb") as log,
        subprocess.Popen(command, cwd=directory, stdout=log, stderr=log, **options) as server,
    ):
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while True:
                try:
                    check_ready()
                    break
                except Exception:
                    assert server.poll() is None and time.monotonic() < deadline, log_path.read_text()
                    time.sleep(0.1)
            yield
        finally:
            server.send_signal(stop_signal)


@pytest.fixture(scope="session")
def postgresql_server():
    """The server's URL, without a database name."""
    debian_programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = debian_programs[-1] if debian_programs else Path(find_executable("initdb")).resolve()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root
    (port,) = find_free_ports(1)
    url = f"postgresql://flowsift:{POSTGRESQL_PASSWORD}@127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "password").write_text(POSTGRESQL_PASSWORD)
        if user:
            shutil.chown(directory, user)
        subprocess.run(
            [
                initdb,
                *"-D data -U flowsift -A scram-sha-256 -E UTF8 --no-locale --no-sync".split(),
                "--pwfile=password",
            ],
            cwd=directory,
            user=user,
            check=True,
            capture_output=True,
        )
        command = [initdb.with_name("postgres"), *f"-D data -F -h 127.0.0.1 -p {port} -k".split(), ""]
        with run_server(
            command, directory, lambda: psycopg.connect(f"{url}/postgres").close(), signal.SIGQUIT, user=user
        ):
            yield url


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def create_database_url(request, tmp_path_factory):
    """A function that returns the URL of a new, empty database."""
    if request.param == "sqlite":
        return lambda: f"sqlite:///{tmp_path_factory.mktemp('database')}/flowsift.db"
    server_url = request.getfixturevalue("postgresql_server")

    def create_database():
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server_url}/{name}"

    return create_database


@pytest.fixture
def database_url(create_database_url):
    return create_database_url()


@pytest.fixture
def database(database_url):
    with open_database(database_url) as opened:
        yield opened


@pytest.fixture
def sqlite_database(tmp_path):
    with open_database(str(tmp_path / "flowsift.db")) as opened:
        yield opened


@pytest.fixture(scope="module")
def bucket_url(tmp_path_factory):
    """An S3 URL on SeaweedFS. The environment points S3 clients at it, and at nothing else."""
    directory = tmp_path_factory.mktemp("seaweedfs")
    options = [
        f"-{role}.port{suffix}" for role in ("s3", "master", "volume", "filer") for suffix in ("", ".grpc")
    ]
    ports = find_free_ports(len(options))
    command = [
        find_executable("weed"),
        *"server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1".split(),
        *"-s3 -s3.ip.bind=127.0.0.1 -s3.port.iceberg=0".split(),
        *"-master.telemetry=false -master.peers=none -master.volumeSizeLimitMB=64 -volume.max=32".split(),
        *(f"-{role}.localSocket={role}.sock" for role in ("s3", "filer")),
        *(f"{option}={port}" for option, port in zip(options, ports, strict=True)),
    ]

    def write_object():
        socket.create_connection(("127.0.0.1", ports[0])).close()
        filesystem = fsspec.filesystem("s3", skip_instance_cache=True)
        filesystem.makedirs("flows", exist_ok=True)
        filesystem.pipe_file("flows/ready", b"ready")

    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")
        ]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports[0]}")
        patch.setenv("AWS_ACCESS_KEY_ID", "flowsift")
        patch.setenv("AWS_SECRET_ACCESS_KEY", secrets.token_hex(16))
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        with run_server(command, directory, write_object, signal.SIGKILL):
            yield "s3://flows/store"
        fsspec.get_filesystem_class("s3").clear_instance_cache()
