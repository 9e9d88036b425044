"""Invented canonical flows for detection tests."""

import itertools
import random

import pyarrow as pa

from flowsift.detection.pipeline import DetectionOptions, detect_in_flows
from flowsift.schema.canonical import FLOW_SCHEMA

START_SECONDS = 1_700_000_000
HOST, SERVER, REMOTE = "10.0.0.5", "10.0.0.80", "203.0.113.9"
UNANSWERED = {"state": "no_reply", "src_packets": 1, "src_bytes": 60, "dst_packets": 0, "dst_bytes": 0}
_flow_numbers = itertools.count()


def make_flow(seconds, src_ip=HOST, dst_ip=REMOTE, dst_port=443, **fields):
    """A short, answered TCP connection, `seconds` after START_SECONDS."""
    flow_number = next(_flow_numbers)
    return {
        "start_time": round((START_SECONDS + seconds) * 1e6),
        "duration": 0.4,
        "src_ip": src_ip,
        "src_port": 33_000 + flow_number % 28_000,
        "dst_ip": dst_ip,
        "dst_port": dst_port,
        "protocol": "tcp",
        "src_packets": 8,
        "dst_packets": 7,
        "src_bytes": 1400,
        "dst_bytes": 2600,
        "state": "established",
        "flow_id": f"F{flow_number}",
    } | fields


def make_periodic_flows(interval, count, jitter=0.0, **fields):
    draw = random.Random(0)
    times = itertools.accumulate(interval * draw.uniform(1 - jitter, 1 + jitter) for _ in range(count))
    return [make_flow(seconds, **fields) for seconds in times]


def make_browsing_flows(src_ip=HOST, count=600, seed=0):
    """A day of web traffic at random times and of random sizes."""
    draw = random.Random(seed)
    return [
        make_flow(
            draw.uniform(0, 86_400),
            src_ip,
            f"198.{draw.randrange(51, 60)}.{draw.randrange(10)}.7",
            dst_bytes=int(draw.lognormvariate(9, 1.5)) + 700,
        )
        for _ in range(count)
    ]


def build_flow_table(flows):
    has_verdicts = any("predicted_class" in flow for flow in flows)
    schema = FLOW_SCHEMA.append(pa.field("predicted_class", pa.string())) if has_verdicts else FLOW_SCHEMA
    return pa.Table.from_pylist(flows, schema)


def detect_findings(flows, **options):
    return detect_in_flows([build_flow_table(flows)], DetectionOptions(**options)).findings.to_pylist()


def detect_example_findings(**fields):
    """A table with a beacon and a port scan, whose flows all have `fields`."""
    scan = [make_flow(port, "10.0.0.6", SERVER, port, **UNANSWERED) for port in range(1, 51)]
    flows = [flow | fields for flow in make_periodic_flows(60, 500, dst_port=4444) + scan]
    return detect_in_flows([build_flow_table(flows)], DetectionOptions()).findings
