import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from flowsift.cli.demo import list_console_commands
from tests.helpers.environment import run_flowsift


@pytest.fixture
def environment(tmp_path, empty_store):
    """User settings that the demo must ignore, and a TMPDIR to check for leftover files."""
    (tmp_path / "tmp").mkdir()
    settings = {"FLOWSIFT_TOKEN": "secret", "FLOWSIFT_METHOD": "none", "http_proxy": "http://127.0.0.1:0"}
    return {**os.environ, **settings, "no_proxy": "", "TMPDIR": str(tmp_path / "tmp")}


def test_demo_detects_simulated_attacks_and_removes_its_files(tmp_path, environment):
    result = run_flowsift("demo", env=environment, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    alert_rates = {
        label: int(alert_count) / int(flow_count.replace(",", ""))
        for label, alert_count, flow_count in re.findall(r"(\S+) +(\d+) of ([\d,]+) ", result.stdout)
    }
    assert alert_rates.pop("benign") < 0.02
    assert len(alert_rates) == 3 and min(alert_rates.values()) > 0.9
    assert "simulated" in result.stdout
    findings = re.findall(r"^ +\d+ +(high|medium|low) +[\d.]+ +(\w+) .*? (\S+) \w+ed ", result.stdout, re.M)
    assert {(finding_type, source) for severity, finding_type, source in findings if severity != "low"} == {
        ("beacon", "10.0.0.66"),
        ("port_scan", "10.0.0.66"),
        ("brute_force", "203.0.113.40"),
    }
    assert [path.name for path in tmp_path.rglob("*")] == ["tmp"]


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_demo_cleans_up(tmp_path, environment, stop_signal):
    command = [sys.executable, "-m", "flowsift", "demo"]
    # Under a background pytest process, the child would inherit SIG_IGN for SIGINT.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as demo:
        signal.signal(signal.SIGINT, handler)
        while not (children := demo.children()):
            assert demo.poll() is None
            time.sleep(0.02)
        time.sleep(0.1)
        demo.send_signal(stop_signal)
        assert b"Traceback" not in demo.stderr.read()
    assert not any(child.is_running() for child in children)
    assert [path.name for path in tmp_path.rglob("*")] == ["tmp"]


def test_console_commands_name_an_executable_and_the_kept_directory(monkeypatch):
    monkeypatch.setenv("PATH", "")
    ((program, *arguments),) = map(shlex.split, list_console_commands(Path("my demo")))
    assert os.access(program, os.X_OK)
    assert arguments == ["console", "my demo/conn.log", "--database", "my demo/flowsift.db"]
    assert list_console_commands(None)[0].endswith(" demo --keep demo")
