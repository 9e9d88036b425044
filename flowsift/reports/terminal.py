"""Findings as a short ranked table."""

import sys
from collections import Counter

import pyarrow as pa
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from flowsift.detection.findings import SEVERITIES
from flowsift.detection.formatting import format_count
from flowsift.runtime.text import escape_control_characters

SEVERITY_STYLES = frozendict(high="bold red", medium="bold yellow", low="cyan", info="dim")
UNLIMITED_WIDTH = 10_000


def print_findings(findings: pa.Table, row_limit: int) -> None:
    """Lines wrap only on a terminal, so that a pipe gets one line per finding."""
    if not len(findings):
        return
    headers = ("#", "severity", "score", "type", "direction", "flows")
    columns = [
        Column(name, justify="right" if name in ("#", "flows") else "left", no_wrap=True) for name in headers
    ]
    console = Console(width=None if sys.stdout.isatty() else UNLIMITED_WIDTH, highlight=False)
    table = Table(*columns, Column("summary", overflow="fold", min_width=24), box=None, pad_edge=False)
    for rank, finding in enumerate(findings[:row_limit].drop_columns("evidence").to_pylist(), start=1):
        table.add_row(
            str(rank),
            Text(finding["severity"], SEVERITY_STYLES[finding["severity"]]),
            f"{finding['score']:.2f}",
            finding["type"],
            finding["direction"],
            f"{finding['flow_count']:,}",
            Text(escape_control_characters(finding["summary"])),
        )
    with console.capture() as capture:
        console.print(table)
    sys.stdout.writelines(f"{line.rstrip()}\n" for line in capture.get().splitlines())


def describe_severities(findings: pa.Table) -> str:
    counts = Counter(findings["severity"].to_pylist())
    parts = [f"{counts[severity]:,} {severity}" for severity in reversed(SEVERITIES) if counts[severity]]
    return format_count(len(findings), "finding") + (f" ({', '.join(parts)})" if parts else "")
