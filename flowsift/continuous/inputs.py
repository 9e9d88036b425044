"""List the files to read: those under the given paths, and what rotation has made of them."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fsspec.utils import tokenize

from flowsift.connections.name_logs import has_name_log_name
from flowsift.errors import FlowsiftError
from flowsift.readers.sources import open_binary
from flowsift.runtime.filesystem import open_remote_filesystem

ZEEK_ARCHIVE_PATTERN = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


class WatchedFile(NamedTuple):
    path: str
    signature: str  # changes whenever the content does
    modified_at: float  # epoch seconds; 0 for an object in a bucket, which appears complete
    is_named: bool  # in contrast to being found in a directory
    is_archive: bool  # outside the given paths: read only if it continues or follows what was read


def normalize_location(location: str) -> str:
    """Symlinks are kept, because rotation may change their targets."""
    if "://" in location:
        return location
    path = Path(location).absolute()
    if location == "-" or (path.exists() and not (path.is_file() or path.is_dir())):
        raise FlowsiftError(f"{location} is a pipe; with a database, expected a file, a directory or a URL")
    return str(path)


def list_watched_files(location: str, since: float) -> list[WatchedFile]:
    """`since` is when `location` was first read. A file may vanish at any time, and is then omitted."""
    if "://" in location:
        with _translate_remote_errors():
            return _list_objects(location)
    root, files = Path(location), []
    paths = [(path, False) for path in _walk_directory(root)] if root.is_dir() else [(root, False)]
    paths += _list_related_paths(root, since)
    for path, is_archive in paths:
        if path.name.startswith((".", "nfcapd.current")) and path != root:
            continue
        try:
            status = path.stat()
        except FileNotFoundError:
            continue
        except OSError:  # opening it reports the cause
            files.append(WatchedFile(str(path), "unreadable", 0, path == root, is_archive))
            continue
        if path.is_file() or (path.is_dir() and not is_archive):
            signature = f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"
            files.append(WatchedFile(str(path), signature, status.st_mtime, path == root, is_archive))
    if not files and not root.exists():
        raise FlowsiftError("no such file or directory")
    return files


@contextmanager
def open_watched_file(path: str) -> Iterator[BinaryIO]:
    """An object is downloaded first, so that a failed transfer is not mistaken for a corrupt file."""
    if "://" not in path:
        with Path(path).open("rb") as file:
            yield file
        return
    with tempfile.TemporaryFile() as copy:
        with _translate_remote_errors(), open_binary(path) as source:
            shutil.copyfileobj(source, copy)
        copy.seek(0)
        yield copy


@contextmanager
def _translate_remote_errors() -> Iterator[None]:
    try:
        yield
    except FlowsiftError, OSError:
        raise
    except Exception as error:  # bucket clients share no base class
        raise OSError(str(error)) from error


def _list_objects(url: str) -> list[WatchedFile]:
    """One listing gives every object's version. fsspec would otherwise repeat its first listing for ever."""
    filesystem, root = open_remote_filesystem(url)
    filesystem.invalidate_cache()
    if not filesystem.isdir(root):
        return [WatchedFile(url, str(filesystem.ukey(root)), 0, True, False)]
    return [
        WatchedFile(filesystem.unstrip_protocol(path), tokenize(details), 0, False, False)
        for path, details in sorted(filesystem.find(root, detail=True).items())
        if not re.search(r"/(\.|nfcapd\.current|$)", path[len(root) :])
    ]


def _walk_directory(root: Path) -> Iterator[Path]:
    """Yield the files, and the directories that cannot be listed. Unlike `list_files`, this never fails."""
    errors: list[OSError] = []
    visited = set(root.resolve().parents)
    for directory, subdirectories, names in root.walk(on_error=errors.append, follow_symlinks=True):
        if (target := directory.resolve()) in visited:
            subdirectories.clear()
            continue
        visited.add(target)
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith((".", "lost+found"))
        )
        yield from (directory / name for name in names)
    yield from (Path(error.filename) for error in errors)


def _list_related_paths(root: Path, since: float) -> Iterator[tuple[Path, bool]]:
    """Yield a file's rotated copies and name logs, and Zeek's archives, each with `is_archive`."""
    directory = root if root.is_dir() else root.parent
    archives = []
    if directory.name == "current":
        days = (day for day in directory.parent.glob(ZEEK_ARCHIVE_PATTERN) if day.stat().st_mtime >= since)
        archives = [path for day in days for path in day.glob("*")]
    if root.is_dir():
        yield from ((path, True) for path in archives)
        return
    # Such as conn.log.1, conn.log-20270101.gz, conn.log.gz and conn.10:00:00-11:00:00.log.gz.
    rotated_name = re.compile(rf"{re.escape(root.name)}([._-]\d|\.\w+$)|{re.escape(root.stem)}[.-]\d")
    for path in (*directory.glob("*"), *archives):
        if has_name_log_name(str(path), str(root)):
            yield path, path.parent != directory
        elif path != root and rotated_name.match(path.name):
            yield path, True
