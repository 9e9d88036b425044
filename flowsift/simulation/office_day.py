"""A simulated day of an office's Zeek log, in which attacks have their real timing."""

import random
from collections import defaultdict
from collections.abc import Iterator

from flowsift.simulation.zeek_traffic import (
    START_EPOCH_SECONDS,
    ZeekRecord,
    make_zeek_record,
    simulate_zeek_flows,
)

DAY_SECONDS = 86_400
INFECTED_HOST = "10.0.0.66"
BEACON_INTERVAL_SECONDS, BEACON_JITTER = 120, 0.2
# Benign services that are more regular than the beacon: clients, server, port, pattern, interval, bytes.
PERIODIC_SERVICES = (
    (range(10, 30), "192.0.2.123", 123, "udp ntp SF Dd", 1024, 48),
    (range(10, 30), "192.0.2.80", 443, "tcp ssl SF ShADadFf", 900, 2400),  # update checks
    (range(10, 22), "192.0.2.52", 443, "tcp ssl SF ShADadFf", 300, 900),  # chat presence
    (range(9, 10), "192.0.2.88", 8883, "tcp ssl SF ShADadFf", 600, 700),  # a printer's telemetry
)


def simulate_office_day(seed: int = 0) -> list[ZeekRecord]:
    """Return conn.log records in time order, each with a `label`.

    One host beacons, and later scans three servers. An outside host guesses SSH passwords.
    """
    rng = random.Random(seed)
    flows_by_label = defaultdict(list)
    for flow in simulate_zeek_flows(20_000, seed):
        flows_by_label[flow["label"]].append(flow)
    timed_flows = [(rng.triangular(0, DAY_SECONDS), flow) for flow in flows_by_label["benign"]]
    timed_flows += _simulate_periodic_services(rng)
    beacon_time = 0.3 * DAY_SECONDS
    for flow in flows_by_label["c&c"]:
        beacon_time += BEACON_INTERVAL_SECONDS * rng.uniform(1 - BEACON_JITTER, 1 + BEACON_JITTER)
        timed_flows.append((beacon_time, flow))
    for index, flow in enumerate(flows_by_label["portscan"]):
        endpoints = {"id.orig_h": INFECTED_HOST, "id.resp_h": f"10.0.0.{3 + index % 3}"}
        timed_flows.append((0.6 * DAY_SECONDS + index / 20, flow | endpoints))
    for index, flow in enumerate(flows_by_label["brute-force"]):
        timed_flows.append((0.1 * DAY_SECONDS + 4 * index + rng.random(), flow))
    timed_flows.sort(key=lambda timed_flow: timed_flow[0])
    return [flow | {"ts": round(START_EPOCH_SECONDS + seconds, 6)} for seconds, flow in timed_flows]


def _simulate_periodic_services(rng: random.Random) -> Iterator[tuple[float, ZeekRecord]]:
    for clients, server, port, pattern, interval, byte_count in PERIODIC_SERVICES:
        for client in clients:
            for seconds in range(rng.randrange(interval), DAY_SECONDS, interval):
                flow = make_zeek_record(
                    f"10.0.0.{client}", server, port, pattern, 0.2, byte_count, byte_count
                )
                identifiers = {
                    "ts": 0,
                    "uid": f"C{rng.getrandbits(64):016x}",
                    "id.orig_p": rng.randrange(49152, 65536),
                }
                yield seconds + rng.random(), identifiers | flow | {"label": "benign"}
