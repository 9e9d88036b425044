"""Format benchmark results and the hardware description."""

import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def describe_hardware(*packages: str) -> str:
    """Return the CPU model, its widest SIMD extension, and the versions of Python and `packages`."""
    cpu_info = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    name = re.search(r"model name\s*: (.*)", cpu_info)
    simd_names = [label for flag, label in (("avx512bw", "AVX-512"), ("avx2", "AVX2")) if flag in cpu_info]
    processor = " with ".join([name[1] if name else platform.machine(), *simd_names[:1]])
    versions = [f"{package} {version(package)}" for package in packages]
    return ", ".join([processor, f"Python {platform.python_version()}", *versions])
