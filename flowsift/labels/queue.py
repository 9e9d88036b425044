"""The columns of a queue file, and its writer."""

import sys
from collections.abc import Sequence
from pathlib import Path

from flowsift.errors import FlowsiftError
from flowsift.runtime.csv_writer import encode_csv_rows
from flowsift.runtime.filesystem import write_atomically

QueueRow = dict[str, str]  # cells by column name

CONNECTION_COLUMN_NAMES = {
    "time": "time",
    "src_ip": "source",
    "src_port": "source_port",
    "dst_ip": "destination",
    "dst_port": "destination_port",
    "protocol": "protocol",
}
SUGGESTION_COLUMNS = ("guess", "confidence", "why", "similar")


def check_queue_path_unused(path: str) -> None:
    """Call this before selecting flows, to fail early."""
    if path != "-" and (Path(path).is_file() or Path(path).is_dir()):
        raise FlowsiftError(
            f"{path} already exists, and was not modified. Choose another name for the new queue; "
            f"to build on the answers in an old one, add --labels {path}"
        )
    check_parent_directory(path)


def check_parent_directory(path: str) -> None:
    if not Path(path).parent.is_dir():
        raise FlowsiftError(f"there is no directory {Path(path).parent}; create it first")


def write_queue(path: str, queue_rows: Sequence[QueueRow]) -> None:
    data = encode_csv_rows([queue_rows[0], *(row.values() for row in queue_rows)])
    if path == "-":
        sys.stdout.buffer.write(data)
        return
    with write_atomically(path, overwrite=False) as file:
        file.write(data)
