"""Findings as one HTML file that loads nothing and runs nothing."""

from typing import BinaryIO

import pyarrow as pa
from jinja2 import Environment, PackageLoader, StrictUndefined

from flowsift.detection.formatting import format_bytes
from flowsift.reports.charts import build_chart, build_time_axis
from flowsift.reports.terminal import describe_severities

MAX_FINDING_COUNT = 300
MAX_TIMELINE_ROW_COUNT = 25
GENERATOR_TAG = b'<meta name="generator" content="flowsift detect">'


def render_report(findings: pa.Table, notes: list[str]) -> bytes:
    """`notes` describe the input and the assumed settings."""
    environment = Environment(
        loader=PackageLoader("flowsift.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"chart": build_chart, "bytes": format_bytes, "count": "{:,.0f}".format}
    rows = findings[:MAX_FINDING_COUNT].to_pylist()
    html = environment.get_template("report.html").render(
        findings=rows,
        omitted_count=len(findings) - len(rows),
        headline=describe_severities(findings),
        notes=notes,
        timeline_rows=rows[:MAX_TIMELINE_ROW_COUNT],
        axis=build_time_axis(rows),
    )
    return html.encode(errors="backslashreplace")


def is_findings_report(file: BinaryIO) -> bool:
    return GENERATOR_TAG in file.read(1024)
