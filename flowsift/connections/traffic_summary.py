"""Summarise canonical flows: their time range, busiest hosts and ports, and the sensor's blind spots."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

TOP_COUNT = 5
MAX_TRACKED_KEYS = 200_000  # beyond this many distinct hosts, the least busy are dropped between merges
MIN_ONE_SIDED_FRACTION = 0.2
MIN_FLOWS_WITHOUT_REPLY = 20
MIN_CLOCK_TIME = datetime(1980, 1, 1, tzinfo=UTC)
CORE_FIELDS = "duration src_port dst_port protocol src_packets dst_packets src_bytes dst_bytes".split()


class TrafficSummary(TypedDict):
    connections: int
    first_seen: str | None
    last_seen: str | None  # the latest start
    busiest_sources: list[dict[str, Any]]
    busiest_destinations: list[dict[str, Any]]
    busiest_ports: list[dict[str, Any]]
    missing_fields: list[str]
    blind_spots: dict[str, str]  # type -> description


class _Ranking:
    """Counts flows by the values of `keys`, in bounded memory."""

    def __init__(self, *keys: str) -> None:
        self._keys = list(keys)
        self._counts: list[pa.Table] = []

    def add_flows(self, flows: pa.Table) -> None:
        keys = flows.select(self._keys).drop_null()
        counts = keys.group_by(self._keys, use_threads=False).aggregate([([], "count_all")])
        self._counts.append(counts.rename_columns({"count_all": "flows"}))
        if sum(map(len, self._counts)) > 4 * MAX_TRACKED_KEYS:
            self._counts = [self._merge_counts(MAX_TRACKED_KEYS)]

    def list_busiest(self) -> list[dict[str, Any]]:
        return self._merge_counts(TOP_COUNT).to_pylist() if self._counts else []

    def _merge_counts(self, max_rows: int) -> pa.Table:
        counts = pa.concat_tables(self._counts).group_by(self._keys).aggregate([("flows", "sum")])
        order = [("flows", "descending"), *((key, "ascending") for key in self._keys)]
        return counts.rename_columns({"flows_sum": "flows"}).sort_by(order)[:max_rows]


def summarize_traffic(tables: Iterable[pa.Table]) -> TrafficSummary:
    rankings = _Ranking("src_ip"), _Ranking("dst_ip"), _Ranking("dst_port", "protocol")
    counts: Counter[str] = Counter()
    times: list[datetime] = []
    for flows in tables:
        for ranking in rankings:
            ranking.add_flows(flows)
        counts.update(_count_flows(flows))
        times += filter(None, pc.min_max(flows["start_time"]).as_py().values())
    missing_fields = [name for name in CORE_FIELDS if counts["flows"] and not counts[name]]
    sources, destinations, ports = (ranking.list_busiest() for ranking in rankings)
    return {
        "connections": counts["flows"],
        "first_seen": _format_time(min(times)) if times else None,
        "last_seen": _format_time(max(times)) if times else None,
        "busiest_sources": sources,
        "busiest_destinations": destinations,
        "busiest_ports": ports,
        "missing_fields": missing_fields,
        "blind_spots": _describe_blind_spots(counts, missing_fields),
    }


def _count_flows(flows: pa.Table) -> dict[str, int]:
    is_tcp = pc.field("protocol") == "tcp"
    src_packets, dst_packets = pc.field("src_packets"), pc.field("dst_packets")
    conditions = {
        "tcp": is_tcp,
        "one_sided_tcp": is_tcp
        & (pc.field("state") == "unknown")
        & ((src_packets == 0) | (dst_packets == 0)),
        "two_sided": (src_packets > 0) & (dst_packets > 0),
        "sampled": pc.field("sampling_rate") > 1,
        "with_clock": pc.field("start_time") >= MIN_CLOCK_TIME,
    }
    columns = flows.select(["start_time", "protocol", "state", "src_packets", "dst_packets", "sampling_rate"])
    return {
        "flows": len(flows),
        **{name: len(flows) - flows[name].null_count for name in CORE_FIELDS},
        **{name: len(columns.filter(condition)) for name, condition in conditions.items()},
    }


def _describe_blind_spots(counts: Counter[str], missing_fields: list[str]) -> dict[str, str]:
    blind_spots = {}
    if counts["one_sided_tcp"] > MIN_ONE_SIDED_FRACTION * counts["tcp"]:
        blind_spots["one_direction"] = (
            f"{counts['one_sided_tcp']:,} of {counts['tcp']:,} TCP connections have one direction only"
        )
    elif counts["src_packets"] >= MIN_FLOWS_WITHOUT_REPLY and not counts["two_sided"]:
        blind_spots["one_direction"] = (
            "no flow has packets in both directions, so the sensor may see one only"
        )
    if counts["sampled"]:
        blind_spots["sampling"] = f"{counts['sampled']:,} flows are sampled, so short connections are missed"
    if missing_fields:
        blind_spots["missing_fields"] = f"no flow has a value for {', '.join(missing_fields)}"
    if clockless_count := counts["flows"] - counts["with_clock"]:
        blind_spots["no_clock"] = f"{clockless_count:,} flows have no start time, or one before 1980"
    return blind_spots


def _format_time(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")
