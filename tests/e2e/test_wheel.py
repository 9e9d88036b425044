"""The wheel contains every source file, and runs the demo outside the checkout."""

import os
import site
import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder

from tests.helpers.environment import REPOSITORY_ROOT


def test_the_demo_runs_from_the_wheel(tmp_path):
    (wheel,) = WheelBuilder(str(REPOSITORY_ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    # -S skips the editable install's path file, so only the wheel's copy can be found.
    path = os.pathsep.join([str(tmp_path / "site"), *site.getsitepackages()])
    options = {
        "cwd": tmp_path,
        "env": {**os.environ, "PYTHONPATH": path},
        "capture_output": True,
        "text": True,
    }
    result = subprocess.run([sys.executable, "-S", "-m", "flowsift", "demo"], timeout=600, **options)
    assert result.returncode == 0, result.stderr
    assert "portscan" in result.stdout
    sources = {
        path.relative_to(REPOSITORY_ROOT)
        for name in ("flowsift", "training", "service")
        for path in (REPOSITORY_ROOT / name).rglob("*.*")
    }
    missing_files = [
        path
        for path in sources
        if "__pycache__" not in path.parts and not (tmp_path / "site" / path).exists()
    ]
    assert missing_files == []
