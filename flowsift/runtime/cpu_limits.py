"""The number of CPU cores that this process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from flowsift.errors import FlowsiftError

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def get_cpu_limit() -> int:
    """Return FLOWSIFT_THREADS if it is set, otherwise the minimum of CPU affinity and cgroup limits."""
    if setting := os.environ.get("FLOWSIFT_THREADS", "").strip():
        if not setting.isdecimal() or int(setting) < 1:
            raise FlowsiftError(f"FLOWSIFT_THREADS is {setting!r}; expected an integer of 1 or more")
        return int(setting)
    return min([os.process_cpu_count() or 1, *_read_cgroup_limits()])


def _read_cgroup_limits() -> Iterator[int]:
    # cgroup v1 stores a container's limit in cpu/. In v2, every ancestor's limit applies too.
    limits = [
        _read_tokens(CGROUP_ROOT / "cpu/cpu.cfs_quota_us")
        + _read_tokens(CGROUP_ROOT / "cpu/cpu.cfs_period_us")
    ]
    process_group = Path(
        next((line[4:] for line in _read_tokens(CGROUP_MEMBERSHIP_FILE) if line.startswith("0::/")), "")
    )
    limits += [
        _read_tokens(CGROUP_ROOT / group / "cpu.max") for group in (process_group, *process_group.parents)
    ]
    for limit in limits:
        if len(limit) == 2 and limit[0].isdecimal():
            yield max(1, math.ceil(int(limit[0]) / int(limit[1])))


def _read_tokens(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
