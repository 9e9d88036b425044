from datetime import UTC, datetime

import pyarrow as pa
import pytest

from flowsift.connections.traffic_summary import summarize_traffic
from flowsift.schema.canonical import FLOW_SCHEMA

FLOW = {
    "start_time": datetime(2024, 3, 1, tzinfo=UTC), "duration": 1, "src_ip": "10.0.0.5", "src_port": 40000,
    "dst_ip": "192.0.2.9", "dst_port": 443, "protocol": "tcp", "src_packets": 4, "dst_packets": 3,
    "src_bytes": 400, "dst_bytes": 900, "state": "established",
}  # fmt: skip


def make_table(row_count, **fields):
    return pa.Table.from_pylist([FLOW | fields] * row_count, FLOW_SCHEMA)


def test_rankings_and_times_span_tables():
    later = datetime(2024, 3, 2, tzinfo=UTC)
    summary = summarize_traffic(
        [make_table(2), make_table(3, src_ip="10.0.0.6", start_time=later), make_table(2)]
    )
    assert summary["busiest_sources"] == [
        {"src_ip": "10.0.0.5", "flows": 4},
        {"src_ip": "10.0.0.6", "flows": 3},
    ]
    assert summary["busiest_ports"] == [{"dst_port": 443, "protocol": "tcp", "flows": 7}]
    assert (summary["first_seen"], summary["last_seen"]) == ("2024-03-01T00:00:00Z", "2024-03-02T00:00:00Z")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, []),
        ({"src_packets": 0, "state": "unknown"}, ["one_direction"]),
        ({"dst_packets": 0, "state": "no_reply", "protocol": "udp"}, ["one_direction"]),
        ({"sampling_rate": 1000}, ["sampling"]),
        ({"dst_bytes": None}, ["missing_fields"]),
        ({"start_time": None}, ["no_clock"]),
        ({"start_time": datetime(1970, 1, 2, tzinfo=UTC)}, ["no_clock"]),
    ],
)
def test_blind_spots(fields, expected):
    assert list(summarize_traffic([make_table(30, **fields)])["blind_spots"]) == expected
