"""The entry point imports neither modules in the working directory nor unused libraries."""

import os
import subprocess
import sys

import pytest

from tests.helpers.environment import run_flowsift

POOL_COMMAND = """
import click
from flowsift.cli.main import main
from flowsift.runtime.parallel import map_in_order
command = click.Command("pool", callback=lambda: print(*map_in_order(abs, [-1, -2], processes=2)))
main.get_command = lambda context, name: command
main(["pool"])
"""


@pytest.fixture
def shadowing_directory(tmp_path):
    """A working directory with modules named like ours, a dependency and the standard library's."""
    (tmp_path / "training").mkdir()
    for name in ("service.py", "training/__init__.py", "click.py", "selectors.py"):
        (tmp_path / name).write_text(f"raise SystemExit('{name} was imported')")
    return tmp_path


@pytest.mark.parametrize("command", ["serve", "train"])
def test_working_directory_does_not_shadow_commands(shadowing_directory, command):
    result = run_flowsift(command, "--help", cwd=shadowing_directory)
    assert result.returncode == 0, result.stderr
    assert f"Usage: flowsift {command}" in result.stdout


def test_working_directory_does_not_shadow_imports_of_worker_processes(shadowing_directory):
    # As with the installed script, only the parent's sys.path starts without the working directory.
    code = f"import sys; del sys.path[0]\n{POOL_COMMAND}"
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=shadowing_directory, capture_output=True, text=True, timeout=300
    )
    assert result.stdout == "1 2\n", result.stderr


def test_command_restores_safe_path_variable(cli, empty_store, monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    assert cli("models", "list").exit_code == 0
    assert "PYTHONSAFEPATH" not in os.environ


@pytest.mark.parametrize("name", ["inspect", "score", "detect"])
def test_reading_commands_do_not_import_pandas(zeek_log, zeek_model, name):
    script = (
        "import sys; from flowsift.cli.main import main; main(standalone_mode=False); "
        "print('pandas' in sys.modules)"
    )
    options = ["--model", zeek_model] if name == "score" else []
    command = [sys.executable, "-c", script, name, zeek_log, *options]
    assert subprocess.check_output(command, text=True).endswith("False\n")
