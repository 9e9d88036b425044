"""Which existing file a command may overwrite: its own earlier output, never an input, a log or labels."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from flowsift.errors import FlowsiftError
from flowsift.runtime.filesystem import get_file_id, open_remote_filesystem, write_atomically

# Decides from a non-empty file's content whether the calling command wrote it.
type OutputPredicate = Callable[[BinaryIO], bool]


def check_not_input(output: str, inputs: Iterable[str]) -> None:
    """`-` is standard input or output, which the shell may have redirected to a file."""
    target = get_file_id("/dev/stdout" if output == "-" else output)
    for path in inputs if target else ():
        if get_file_id("/dev/stdin" if path == "-" else path) == target:
            raise FlowsiftError(f"the output is among the input files ({path}); write it elsewhere")


def check_replaceable(output: str | Path, is_own_output: OutputPredicate) -> None:
    """Raise unless `output` is absent, empty, a pipe or device, or accepted by `is_own_output`."""
    if "://" in str(output):
        system, path = open_remote_filesystem(str(output))
        if not system.isfile(path):
            return
        file = system.open(path, "rb")
    elif Path(output).is_file():
        file = Path(output).open("rb")  # noqa: SIM115
    else:
        return
    with file:
        is_empty = not file.read(1)
        file.seek(0)
        if not is_empty and not is_own_output(file):
            raise FlowsiftError(
                f"{output} exists and is not this command's unedited output, so it was not modified; "
                "choose another name, or delete it first"
            )


@contextmanager
def open_output(output: str | Path, is_own_output: OutputPredicate) -> Iterator[BinaryIO]:
    """`write_atomically`, with `check_replaceable` before the block, and after it if the file has changed."""
    version = _get_file_version(output)
    check_replaceable(output, is_own_output)
    with write_atomically(output) as stream:
        yield stream
        if version is None or _get_file_version(output) != version:
            check_replaceable(output, is_own_output)


def _get_file_version(output: str | Path) -> tuple[int, int, int] | None:
    """None unless `output` is a local file."""
    if "://" in str(output) or not Path(output).is_file():
        return None
    status = Path(output).stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
