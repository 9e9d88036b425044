"""The charts that need stored flows. `flowsift.reports.charts` has those that a finding alone gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from flowsift.detection.formatting import format_bytes, format_count
from flowsift.reports.charts import Chart, TimeAxis, build_chart

MIN_BAR_COUNT = 12


@dataclass(frozen=True)
class BarChart:
    bars: list[tuple[datetime, int]]  # every hour, oldest first
    max_count: int


def build_finding_charts(finding: Mapping[str, Any], flows: Sequence[Mapping[str, Any]]) -> list[Chart]:
    return list(filter(None, [build_chart(finding), *build_size_charts(flows)]))


def build_size_charts(flows: Sequence[Mapping[str, Any]]) -> list[Chart]:
    charts = (
        _build_size_chart("Bytes sent", "src_bytes", flows),
        _build_size_chart("Bytes received", "dst_bytes", flows),
    )
    return list(filter(None, charts))


def build_hourly_chart(counts: Mapping[datetime, int]) -> BarChart | None:
    if not counts:
        return None
    last_hour = max(counts)
    hour_count = max((last_hour - min(counts)) // timedelta(hours=1) + 1, MIN_BAR_COUNT)
    hours = (last_hour - timedelta(hours=age) for age in reversed(range(hour_count)))
    return BarChart([(hour, counts.get(hour, 0)) for hour in hours], max(counts.values()))


def _build_size_chart(title: str, column: str, flows: Sequence[Mapping[str, Any]]) -> Chart | None:
    sizes = [
        (flow["start_time"], flow[column])
        for flow in flows
        if flow["start_time"] and flow[column] is not None
    ]
    if len(sizes) < 2 or not (max_size := max(size for _, size in sizes)):
        return None
    axis = TimeAxis(min(sizes)[0], max(sizes)[0])
    points = [(axis.get_position(time), 100 - 100 * size / max_size) for time, size in sizes]
    x_labels = (f"{axis.start:%b %d %H:%M:%S}", f"{axis.end:%b %d %H:%M:%S}")
    return Chart(
        f"{title}, latest {format_count(len(sizes), 'flow')}", points, False, format_bytes(max_size), x_labels
    )
