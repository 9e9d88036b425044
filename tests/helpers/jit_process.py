"""Run Python code in a subprocess with its own JIT cache."""

import json
import os
import subprocess
import sys

from tests.helpers.environment import REPOSITORY_ROOT


def run_python(code, directory, warning_count=0, **variables):
    environment = (
        os.environ
        | {"PYTHONPATH": str(REPOSITORY_ROOT), "NUMBA_CACHE_DIR": str(directory / "cache")}
        | variables
    )
    process = subprocess.run(
        [sys.executable, "-B", "-c", code], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("NUMBA_CACHE_DIR") == warning_count
    return json.loads(process.stdout)
