"""The following detector and PostgreSQL as child processes, which a load test can kill and restart."""

import os
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import click
import psutil
import psycopg

from flowsift.triage.database import Database
from flowsift.triage.manifest import get_detector_status
from loadtests.large_file_generator import FLOWSIFT_COMMAND
from loadtests.load_generator import HOST
from loadtests.servers import find_free_ports

TIMEOUT_SECONDS = 600


class ChildProcess:
    def __init__(self, command: Sequence[object], log_path: Path, stop_signal: int, **options: Any) -> None:
        self._command, self._stop_signal, self._options = list(map(str, command)), stop_signal, options
        self.log_path = log_path

    def __enter__(self) -> Self:
        self.start_process()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.send_signal(self._stop_signal)
        self._process.wait()

    def start_process(self) -> None:
        with self.log_path.open("ab") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)

    def kill_process(self) -> None:
        """Send SIGKILL to the process and its descendants."""
        for process in list_process_tree(self._process.pid):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()

    def measure_memory(self) -> int:
        return measure_tree_memory(self._process.pid)

    def wait_until(self, condition: Callable[[], object], timeout_seconds: float = TIMEOUT_SECONDS) -> None:
        deadline = time.monotonic() + timeout_seconds
        while not condition():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise click.ClickException(
                    f"The process of {self.log_path.name} exited, or timed out after {timeout_seconds} s:\n"
                    + self.log_path.read_text()[-2000:]
                )
            time.sleep(0.1)


def list_process_tree(pid: int) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def measure_tree_memory(pid: int) -> int:
    """Return the sum of the resident sets, in bytes. Processes may exit meanwhile."""
    total_bytes = 0
    for process in list_process_tree(pid):
        with suppress(psutil.NoSuchProcess):
            total_bytes += process.memory_info().rss
    return total_bytes


def create_detector(directory: Path, **env: str) -> ChildProcess:
    """Its events go to `directory`/events.jsonl. Inherited FLOWSIFT_ variables could name a real SIEM."""
    variables: Mapping[str, str] = {
        **{key: value for key, value in os.environ.items() if not key.startswith("FLOWSIFT_")},
        "FLOWSIFT_ALERT_OUTPUT": "file",
        "FLOWSIFT_ALERT_PATH": str(directory / "events.jsonl"),
        **env,
    }
    command = [*FLOWSIFT_COMMAND, "detect", "--follow", "--wait", "--retention-gib=1000"]
    return ChildProcess(command, directory / "detector.log", signal.SIGKILL, env=variables)


def create_postgresql(directory: Path) -> tuple[ChildProcess, str]:
    """Initialise a cluster in the empty `directory`. Return its server, with fsync on, and its URL."""
    debian_programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := debian_programs[-1] if debian_programs else shutil.which("initdb")):
        raise click.ClickException("initdb is not on PATH; install PostgreSQL.")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root
    password, [port] = secrets.token_hex(), find_free_ports(1)
    (directory / "password").write_text(password)
    if user:
        shutil.chown(directory, user)
    arguments = "-D data -U flowsift -A scram-sha-256 -E UTF8 --no-locale --no-sync --pwfile=password".split()
    subprocess.run([initdb, *arguments], cwd=directory, user=user, check=True, capture_output=True)
    command = [Path(initdb).resolve().with_name("postgres"), "-D", "data", "-h", HOST, "-p", port, "-k", ""]
    server = ChildProcess(command, directory / "postgresql.log", signal.SIGQUIT, cwd=directory, user=user)
    return server, f"postgresql://flowsift:{password}@{HOST}:{port}/postgres"


def accepts_connections(database_url: str) -> bool:
    with suppress(psycopg.OperationalError), psycopg.connect(database_url):
        return True
    return False


def read_status(database: Database) -> Any:
    with database.read() as connection:
        return get_detector_status(connection)
