"""The test environment: external executables, the data directory and the command as a subprocess."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
DATA_DIRECTORY = Path(os.environ.get("FLOWSIFT_TEST_DATA", REPOSITORY_ROOT.parent / "shared" / "data"))


def skip_or_fail(reason):
    """Skip for users; fail in CI, which installs everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def find_executable(name):
    search_path = os.pathsep.join([str(REPOSITORY_ROOT / ".tools" / "bin"), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=search_path) or skip_or_fail(f"needs the program {name}")


def run_flowsift(*arguments, **options):
    """Run the command in a subprocess. The `cli` fixture is faster if isolation is not needed."""
    command = [sys.executable, "-m", "flowsift", *map(str, arguments)]
    return subprocess.run(command, **{"capture_output": True, "text": True, "timeout": 600, **options})
