"""The interface between `bench_release` and its cases."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from loadtests.environments import REPOSITORY, install_revision
from loadtests.large_file_generator import ResourceUsage, measure_command

RELEASE = "c41a6be"  # 0.1.0
INPUT_CACHE = REPOSITORY / "results" / "release-inputs"


@dataclass(frozen=True)
class Installation:
    """One version of flowsift."""

    name: str
    environment: Path
    output_directory: Path  # its own, and empty at the start of each case

    def run_command(self, *arguments: object) -> ResourceUsage:
        # `python -m flowsift` would import this checkout from the working directory.
        return measure_command(self.environment / "bin" / "flowsift", *arguments)


@dataclass(frozen=True)
class Workspace:
    data: Path  # the public data sets
    cache: Path  # generated inputs, kept between runs
    baseline: Installation
    current: Installation
    scale: float  # of the row counts

    def get_cached_file(self, name: str, write: Callable[[Path], object]) -> Path:
        """Return the cached file `name`, which `write` creates if it is missing."""
        path = self.cache / name
        if not path.exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            write(partial_path := path.with_name(f"{os.getpid()}-{name}"))
            partial_path.rename(path)
        return path


@contextmanager
def open_workspace(data: Path, revision: str = RELEASE, scale: float = 1) -> Iterator[Workspace]:
    """Install `revision` if it is not cached, and point BENTOML_HOME at an empty store."""
    environment = install_revision(revision)
    # The baseline would otherwise compile every module in every run.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["BENTOML_HOME"] = str(Path(directory, "store"))
        baseline = Installation(environment.parent.name, environment, Path(directory, "baseline"))
        current = Installation("this checkout", Path(sys.prefix), Path(directory, "current"))
        current.output_directory.mkdir()
        yield Workspace(data, INPUT_CACHE, baseline, current, scale)


@dataclass(frozen=True)
class Case:
    """Both installations share one model store, in BENTOML_HOME."""

    title: str
    run: Callable[[Installation], ResourceUsage]
    # Takes the baseline and this checkout after their last runs. It raises an error if their results
    # differ, and otherwise returns the text of the table's last column.
    compare: Callable[[Installation, Installation], str]
    warm_up: Callable[[Installation], object]  # fills the kernel cache
    max_runs: int = 3


type CaseFactory = Callable[[Workspace], Case]


def get_median_usage(usages: Sequence[ResourceUsage]) -> ResourceUsage:
    return sorted(usages)[len(usages) // 2]
