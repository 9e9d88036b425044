"""Remote file systems, file identity and atomic writes."""

import errno
import fcntl
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

lazy import fsspec

from flowsift.errors import FlowsiftError
from flowsift.runtime.text import sanitize_for_display

DRAFT_PREFIX = ".flowsift-draft-"
DRAFT_LOCK_TIMEOUT_SECONDS = 60


def open_remote_filesystem(url: str) -> tuple[Any, str]:
    """Return the file system of a URL such as s3://bucket/key, and the path within it."""
    try:
        return fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise FlowsiftError(f"{url}: {error}") from error


def get_file_id(location: str) -> object | None:
    """Return a key shared by all paths of one file, or None for a pipe, device or missing local file."""
    if "://" in location:
        filesystem, location = open_remote_filesystem(location)
        if not getattr(filesystem, "local_file", False):
            return filesystem.unstrip_protocol(location)
    if not Path(location).is_file():
        return None
    status = Path(location).stat()
    return status.st_dev, status.st_ino


def normalize_provenance_path(location: str) -> str:
    """Return the path that a model's provenance stores: absolute, and without URL credentials."""
    return sanitize_for_display(str(Path(location).resolve()) if Path(location).is_file() else location)


@contextmanager
def write_atomically(path: str | Path, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Create or replace `path` atomically, and only if the `with` block succeeds."""
    if "://" in str(path):
        filesystem, target = open_remote_filesystem(str(path))
        mode = "overwrite" if overwrite else "create"
        with _open_draft(
            Path(tempfile.gettempdir()),
            lambda draft: filesystem.put_file(str(draft), target, mode=mode),
            0o600,
        ) as stream:
            yield stream
        return
    path = Path(path)
    if path.exists() and not path.is_file():  # a pipe or device cannot be replaced
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise FlowsiftError(f"the directory {path.parent} does not exist; create it first")

    def commit_draft(draft: Path) -> None:
        if not overwrite and path.exists():
            raise FlowsiftError(f"{path} already exists, and was not modified; choose another name")
        draft.replace(path)

    try:
        with _open_draft(path.parent, commit_draft, 0o666) as stream:
            if path.exists():
                os.fchmod(stream.fileno(), path.stat().st_mode)
            yield stream
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise FlowsiftError(
            f"{path} was not modified: {error.strerror}. Free disk space and retry"
        ) from error


@contextmanager
def _open_draft(directory: Path, commit: Callable[[Path], object], permissions: int) -> Iterator[BinaryIO]:
    """A temporary file in `directory`, passed to `commit` if the block succeeds.

    With O_TMPFILE it has no name until then, so a killed process leaves no file. On other file systems,
    the next write to `directory` removes it.
    """
    _remove_abandoned_drafts(directory)
    draft = directory / f"{DRAFT_PREFIX}{secrets.token_hex(8)}"
    try:
        descriptor = os.open(directory, os.O_TMPFILE | os.O_WRONLY, permissions)
    except OSError, AttributeError:  # the file system, or macOS, does not support it
        descriptor = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, permissions)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            with suppress(OSError):  # on a file system without locks, no process can remove it either
                fcntl.flock(stream, fcntl.LOCK_EX)
            yield stream
            stream.flush()
            os.fsync(descriptor)
            if not draft.exists():
                os.link(f"/proc/self/fd/{descriptor}", draft, follow_symlinks=True)
            commit(draft)
    finally:
        draft.unlink(missing_ok=True)


def _remove_abandoned_drafts(directory: Path) -> None:
    """A writer locks its draft before the first byte, and holds the lock until it exits."""
    for draft in filter(Path.is_file, directory.glob(f"{DRAFT_PREFIX}*")):
        with suppress(OSError), draft.open("rb") as file:
            status = draft.stat()
            if status.st_size or time.time() - status.st_mtime > DRAFT_LOCK_TIMEOUT_SECONDS:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                draft.unlink()
