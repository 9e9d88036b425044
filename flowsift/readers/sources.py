"""Listing and opening of input files, URLs and standard input."""

import io
import stat
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from flowsift.errors import FlowsiftError
from flowsift.runtime.filesystem import get_file_id, open_remote_filesystem

type Location = str | PathLike[str]


class InputFile(NamedTuple):
    path: str
    in_directory: bool  # whether it was found in a directory, in contrast to being named explicitly


class FileVersion(NamedTuple):
    """Equal on two machines if a location is the same file on both."""

    size: int
    tag: object


def list_files(locations: Iterable[Location]) -> list[InputFile]:
    """Expand directories recursively, and list each file once."""
    files: dict[object, InputFile] = {}
    for location in map(str, locations):
        members = _list_directory(location)
        if members is not None and not members:
            raise FlowsiftError(f"{location}: the directory is empty")
        for path in sorted(members or [location]):
            key = (path != "-" and get_file_id(path)) or path
            if key not in files or members is None:
                files[key] = InputFile(path, members is not None)
    return list(files.values())


def _list_directory(location: str) -> list[str] | None:
    """Return the paths below `location`, or None if it is not a directory."""
    if "://" in location:
        filesystem, root = open_remote_filesystem(location)
        if getattr(filesystem, "local_file", False):  # its `find` skips symlinked directories
            paths = _list_directory(root)
        else:
            paths = filesystem.find(root) if filesystem.isdir(root) else None
        return paths and [
            filesystem.unstrip_protocol(name) for name in paths if "/." not in name[len(root) :]
        ]
    if location == "-":
        return None
    try:
        is_directory = stat.S_ISDIR(Path(location).stat().st_mode)
    except FileNotFoundError, NotADirectoryError:
        raise FlowsiftError(f"{location}: no such file or directory") from None
    try:
        return list(_walk_directory(Path(location))) if is_directory else None
    except OSError as error:
        raise FlowsiftError(
            f"cannot read {error.filename} in {location}: {error.strerror}; "
            "correct its permissions or its symlink, or name the other paths"
        ) from error


def _walk_directory(root: Path) -> Iterator[str]:
    """Every file below `root` once, through symlinks too. An unreadable entry raises OSError."""
    # A symlink to a parent of `root` is a cycle as well.
    visited = {(status.st_dev, status.st_ino) for status in map(Path.stat, root.resolve().parents)}
    pending = deque([root])
    while pending:
        path = pending.popleft()
        status = path.stat()
        if (status.st_dev, status.st_ino) in visited:
            continue
        visited.add((status.st_dev, status.st_ino))
        if stat.S_ISREG(status.st_mode):
            yield str(path)
        elif stat.S_ISDIR(status.st_mode):
            for child in sorted(path.iterdir(), reverse=True):
                if not child.name.startswith(".") and child.name != "lost+found":
                    # Symlinks come last, so that a file is listed under its own name.
                    (pending.append if child.is_symlink() else pending.appendleft)(child)


def is_rereadable(location: str) -> bool:
    """False for standard input, a pipe or a device."""
    return "://" in location or (location != "-" and Path(location).is_file())


def get_file_size(location: str) -> int | None:
    """Return the size in bytes, or None if it is unknown."""
    if not is_rereadable(location):
        return None
    if "://" not in location:
        return Path(location).stat().st_size
    filesystem, path = open_remote_filesystem(location)
    try:
        return filesystem.size(path)
    except OSError:  # opening the file reports the error
        return None


def get_file_version(location: str) -> FileVersion | None:
    """Return None for a pipe, or if the file or its file system is unavailable."""
    # Each file system has its own exception types, such as for missing credentials.
    with suppress(Exception):
        if "://" in location:
            filesystem, path = open_remote_filesystem(location)
            return FileVersion(int(filesystem.size(path)), filesystem.ukey(path))
        if is_rereadable(location):
            status = Path(location).stat()
            return FileVersion(status.st_size, status.st_mtime_ns)
    return None


def open_binary(location: str) -> AbstractContextManager[Any]:
    if location == "-":
        stdin: Any = sys.stdin.buffer
        # A separate buffer: Python aborts at exit if a thread is blocked on sys.stdin.buffer.
        return nullcontext(io.BufferedReader(getattr(stdin, "raw", stdin)))
    if "://" in location:
        filesystem, path = open_remote_filesystem(location)
        return io.BufferedReader(filesystem.open(path, "rb"))
    return Path(location).open("rb")
