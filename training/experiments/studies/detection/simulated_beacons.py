"""Simulated beacons at a grid of intervals and jitters, each on a host that also browses."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

from flowsift.detection.pipeline import DetectionOptions, detect_in_flows
from flowsift.schema.canonical import FLOW_SCHEMA
from training.experiments.results import TrialResult
from training.experiments.studies.detection.capture_trials import BUILTIN
from training.experiments.studies.detection.captures import Behavior
from training.experiments.studies.detection.merged_network import DAY_SECONDS, DAY_START_SECONDS

SIMULATED = "simulated"
INTERVALS = frozendict({"5 s": 5, "30 s": 30, "2 min": 120, "10 min": 600, "30 min": 1800, "2 h": 7200})
JITTERS = (0, 0.1, 0.2, 0.3, 0.5)  # each interval is uniform within this fraction of its mean
PORTS = (443, 4444)  # one that is no sign of its own, and an unusual one
BROWSING_FLOW_COUNT = 2_000


def format_setting(port: int, interval: str, jitter: float) -> str:
    return f"port {port}, every {interval}, jitter {jitter:.0%}"


def run_simulated_trial(data_directory: Path, seed: int) -> Iterator[TrialResult]:
    rng, tables, beacons = np.random.default_rng(seed), [], {}
    for index, (port, interval, jitter) in enumerate(product(PORTS, INTERVALS, JITTERS), 1):
        host, server, seconds = f"10.0.0.{index}", f"198.51.100.{index}", INTERVALS[interval]
        beacons[format_setting(port, interval, jitter)] = Behavior("beacon", host, server, port)
        times = np.cumsum(seconds * rng.uniform(1 - jitter, 1 + jitter, 2 * DAY_SECONDS // seconds))
        times = times[times < DAY_SECONDS]
        tables.append(_build_flows(times, host, [server] * len(times), port, rng.normal(900, 30, len(times))))
        sites = [f"203.0.113.{site}" for site in rng.integers(1, 255, BROWSING_FLOW_COUNT)]
        times, sizes = rng.uniform(0, DAY_SECONDS, len(sites)), 700 + rng.lognormal(9, 1.5, len(sites))
        tables.append(_build_flows(times, host, sites, 443, sizes))
    findings = detect_in_flows(tables, DetectionOptions()).findings.to_pylist()
    for setting, beacon in beacons.items():
        finding_index = beacon.find_index(findings)
        yield TrialResult(
            dataset=SIMULATED,
            setting=setting,
            method=BUILTIN,
            protocol=SIMULATED,
            seed=seed,
            labels=0,
            metrics={"score": None if finding_index is None else findings[finding_index]["score"]},
        )


def _build_flows(
    times: np.ndarray, host: str, servers: list[str], port: int, received_bytes: np.ndarray
) -> pa.Table:
    """Return short, answered TCP connections, as a sensor without names or services records them."""
    constants = {
        "duration": 0.4,
        "src_ip": host,
        "dst_port": port,
        "protocol": "tcp",
        "src_packets": 8,
        "dst_packets": 7,
        "src_bytes": 800,
        "state": "established",
    }
    columns = {
        "start_time": ((DAY_START_SECONDS + times) * 1e6).astype(np.int64),
        "src_port": 32_768 + np.arange(len(times)) % 28_000,
        "dst_ip": servers,
        "dst_bytes": received_bytes.astype(np.int64),
    }
    return pa.table(
        {
            field.name: columns[field.name]
            if field.name in columns
            else pa.repeat(pa.scalar(constants.get(field.name), field.type), len(times))
            for field in FLOW_SCHEMA
        },
        FLOW_SCHEMA,
    )
