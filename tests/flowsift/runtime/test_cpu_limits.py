import os

import pytest

from flowsift.errors import FlowsiftError
from flowsift.runtime import cpu_limits


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu.max": "6400000 100000"}, 8),
        ({"pods/cpu.max": "200000 100000", "pods/own/cpu.max": "400000 100000"}, 2),
        ({"other/cpu.max": "100000 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_cpu_limit_is_minimum_of_affinity_and_cgroups(files, expected, tmp_path, monkeypatch):
    for name, text in {"membership": "1:name=systemd:/\n0::/pods/own", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cpu_limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cpu_limits, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    assert cpu_limits.get_cpu_limit() == expected


def test_environment_variable_overrides_cpu_limit(monkeypatch):
    monkeypatch.setenv("FLOWSIFT_THREADS", "37")
    assert cpu_limits.get_cpu_limit() == 37


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5"])
def test_invalid_thread_count_is_rejected(setting, monkeypatch):
    monkeypatch.setenv("FLOWSIFT_THREADS", setting)
    with pytest.raises(FlowsiftError, match="FLOWSIFT_THREADS"):
        cpu_limits.get_cpu_limit()
