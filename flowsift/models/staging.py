"""Atomic changes to the model store: write under a lock to a staging directory, then rename."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowsift.errors import FlowsiftError


@contextmanager
def lock_store(root: Path) -> Iterator[Path]:
    """Hold the store's lock and yield an unused staging path. The lock is released if the process dies."""
    # Outside `models`, where BentoML treats every directory as a model.
    staging_directory = root / "tmp" / "flowsift-stage"
    try:
        staging_directory.parent.mkdir(parents=True, exist_ok=True)
        (root / "models").mkdir(exist_ok=True)
        with (root / "flowsift.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed process
            try:
                yield staging_directory
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
    except OSError as error:
        raise FlowsiftError(
            f"Cannot write to the store at {root}: {error.strerror or error}. "
            "Its models are intact. Free disk space, grant write access, or set BENTOML_HOME."
        ) from error


def publish_path(staged_path: Path, target_directory: Path) -> None:
    """Durably move a file or directory into `target_directory`."""
    for path in [*staged_path.rglob("*"), staged_path]:
        sync_path(path)
    staged_path.replace(target_directory / staged_path.name)
    sync_path(target_directory)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
