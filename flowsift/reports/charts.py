"""Chart geometry for findings. Coordinates are percentages, which templates draw as inline SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from flowsift.detection.formatting import format_count, format_duration

TIME_TICK_COUNT = 5


@dataclass(frozen=True)
class Chart:
    title: str
    points: list[tuple[float, float]]  # from the left, and from the top
    is_line: bool
    y_max_label: str
    x_labels: tuple[str, str]


@dataclass(frozen=True)
class TimeAxis:
    start: datetime
    end: datetime

    def get_position(self, time: datetime) -> float:
        return round(
            100 * (time - self.start).total_seconds() / max((self.end - self.start).total_seconds(), 1), 2
        )

    def list_tick_labels(self) -> list[str]:
        step = (self.end - self.start) / (TIME_TICK_COUNT - 1)
        return [f"{self.start + index * step:%b %d %H:%M}" for index in range(TIME_TICK_COUNT)]


def build_time_axis(findings: Sequence[Mapping[str, Any]]) -> TimeAxis | None:
    times = [finding[key] for finding in findings for key in ("first_seen", "last_seen") if finding[key]]
    return TimeAxis(min(times), max(times)) if times else None


def build_chart(finding: Mapping[str, Any]) -> Chart | None:
    """Return the fan-out of a scan, or else the intervals of repeated contacts, if there are any."""
    evidence = finding["evidence"]
    intervals, fan_out_times = evidence["recent_intervals"], evidence["fan_out_times"]
    if fan_out_times and fan_out_times[-1] is not None and not (intervals and finding["type"] == "beacon"):
        return _build_fan_out_chart(fan_out_times, evidence["measurements"]["conversation_count"])
    return _build_interval_chart(intervals, evidence["measurements"]["interval"]) if intervals else None


def _build_fan_out_chart(times: Sequence[float], conversation_count: float) -> Chart:
    last_index, span = len(times) - 1, max(times[-1], 0.001)
    points = [(100 * time / span, 100 - 100 * index / last_index) for index, time in enumerate(times)]
    return Chart(
        "Fan-out: conversations opened",
        points,
        True,
        f"{conversation_count:,.0f}",
        ("start", format_duration(span)),
    )


def _build_interval_chart(intervals: Sequence[float], typical_interval: float) -> Chart:
    # A pause would flatten the other intervals, so it is drawn at the top edge.
    y_max = max(2.5 * typical_interval, 0.001)
    points = [
        (100 * (index + 0.5) / len(intervals), 100 - 100 * min(interval / y_max, 1))
        for index, interval in enumerate(intervals)
    ]
    x_labels = (f"{format_count(len(intervals), 'flow')} ago", "latest")
    return Chart("Interval between flows", points, False, format_duration(y_max), x_labels)
