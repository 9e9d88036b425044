"""Immutable files in a directory or bucket. Service replicas use this, so it needs no database or DuckDB."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

from flowsift.errors import FlowsiftError
from flowsift.runtime.filesystem import open_remote_filesystem, write_atomically


class StorageError(FlowsiftError):
    """The flow store is unreachable, full or damaged. A retry may succeed."""


class MissingFileError(StorageError):
    """A file is not in the flow store."""


class Storage:
    def __init__(self, location: str) -> None:
        location = location.removeprefix("file://")
        self.is_local = "://" not in location
        if not self.is_local and "@" in urlsplit(location).netloc and ":" in urlsplit(location).netloc:
            raise FlowsiftError("the flow store URL holds a password; expected it in the environment")
        self.location = str(Path(location).expanduser().resolve()) if self.is_local else location.rstrip("/")
        self._filesystem, self._root = open_remote_filesystem(self.location)

    def write_file(self, name: str, content: bytes | memoryview) -> None:
        """Return once the whole file is durable. A failure leaves no part of it."""
        with self._translate_errors(name):
            if not self.is_local:
                self._filesystem.pipe_file(f"{self._root}/{name}", bytes(content))
                return
            path = Path(self._root, name)
            if not path.parent.is_dir():
                Path(self._root).mkdir(0o700, parents=True, exist_ok=True)
                path.parent.mkdir(parents=True, exist_ok=True)
                for relative_path in Path(name).parents:
                    _sync_directory(Path(self._root, relative_path).parent)
            with write_atomically(path) as stream:
                stream.write(content)
            _sync_directory(path.parent)

    def check_free_space(self, min_free_bytes: int) -> None:
        """Require `min_free_bytes`, or a tenth of a smaller disk. A bucket always has space."""
        with self._translate_errors("free space"):
            if self.is_local and Path(self._root).is_dir():
                usage = shutil.disk_usage(self._root)
                if usage.free < (required_bytes := min(min_free_bytes, usage.total // 10)):
                    raise OSError(f"{usage.free:,} bytes; expected at least {required_bytes:,}")

    @contextmanager
    def open_file(self, name: str) -> Iterator[BinaryIO]:
        with (
            self._translate_errors(name),
            self._filesystem.open(f"{self._root}/{name}", cache_type="none") as file,
        ):
            yield file

    def list_files(self, directory: str) -> dict[str, int]:
        """Return the size of each file under `directory`, by name."""
        with self._translate_errors(directory):
            self._filesystem.invalidate_cache()
            files = self._filesystem.find(f"{self._root}/{directory}", detail=True)
        return {path.removeprefix(f"{self._root}/"): details["size"] for path, details in files.items()}

    def delete_file(self, name: str) -> None:
        with self._translate_errors(name), suppress(FileNotFoundError):
            self._filesystem.rm_file(f"{self._root}/{name}")

    @contextmanager
    def _translate_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # bucket clients share no base class
            error_class = MissingFileError if isinstance(error, FileNotFoundError) else StorageError
            raise error_class(f"flow store {self.location}, {name}: {error}") from error


def _sync_directory(path: Path) -> None:
    """A new name survives a power failure only once its directory is synchronized."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
