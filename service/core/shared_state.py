"""State shared by the workers of one service: small files in a temporary directory."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil


class SharedState:
    def __init__(self, directory: str) -> None:
        self._directory = Path(directory)

    def write_entry(self, key: str, content: bytes) -> None:
        temporary_path = self._directory / f".{os.getpid()}-{key}"
        temporary_path.write_bytes(content)
        temporary_path.replace(self._directory / key)

    def read_entries(self, key_pattern: str) -> Iterator[bytes]:
        return (path.read_bytes() for path in self._directory.glob(key_pattern))

    def pin_model(self, model: str, tag: str) -> None:
        """Record that `model` resolves to `tag`, so that a restarted worker serves the same version."""
        self.write_entry(f"model-{model}", tag.encode())

    def get_pinned_tag(self, model: str) -> str:
        return next(self.read_entries(f"model-{model}"), model.encode()).decode()

    def register_worker(self) -> None:
        self.write_entry(f"worker-{os.getpid()}", b"%d" % os.getpid())

    def are_workers_alive(self, expected_count: int) -> bool:
        """Return False from a worker's exit until its replacement has registered."""
        running = [_is_running(int(pid)) for pid in self.read_entries("worker-*")]
        return sum(running) >= min(expected_count, len(running))


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
