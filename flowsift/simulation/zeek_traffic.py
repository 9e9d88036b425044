"""Simulated Zeek traffic, for the demo and for tests. It is no measure of accuracy on real networks."""

import random
from collections.abc import Callable
from typing import Any

START_EPOCH_SECONDS = 1_700_000_000
HEADER_BYTES = 52
type ZeekRecord = dict[str, Any]


def make_zeek_record(
    source: str,
    destination: str,
    port: int,
    pattern: str,
    duration: float,
    sent_bytes: float,
    received_bytes: float,
) -> ZeekRecord:
    """`pattern` is the protocol, service, state and history."""
    proto, service, state, history = pattern.split()
    handshake = 4 if proto == "tcp" and state == "SF" else 0
    packets_out = 1 + handshake + int(sent_bytes // 1400 + received_bytes // 5600)
    packets_in = 0 if state == "S0" else 1 + handshake + int(received_bytes // 1400 + sent_bytes // 5600)
    return {
        "id.orig_h": source,
        "id.resp_h": destination,
        "id.resp_p": port,
        "proto": proto,
        **({} if service == "-" else {"service": service}),
        "duration": round(duration, 6),
        "orig_bytes": int(sent_bytes),
        "resp_bytes": int(received_bytes),
        "conn_state": state,
        "missed_bytes": 0,
        "history": history,
        "orig_pkts": packets_out,
        "orig_ip_bytes": int(sent_bytes) + HEADER_BYTES * packets_out,
        "resp_pkts": packets_in,
        "resp_ip_bytes": int(received_bytes) + HEADER_BYTES * packets_in,
    }


def _list_traffic_types(rng: random.Random) -> list[tuple[str, int, Callable[[], ZeekRecord]]]:
    """Return the label, sampling weight and flow factory of each traffic type."""

    def sample_client() -> str:
        return f"10.0.0.{rng.randrange(10, 200)}"

    def sample_server() -> str:
        return f"198.51.100.{rng.randrange(1, 250)}"

    def sample_lognormal(median: float, sigma: float = 0.8) -> float:
        return median * rng.lognormvariate(0, sigma)

    def make_web_flow() -> ZeekRecord:
        port, service = rng.choices([(443, "ssl"), (80, "http")], [5, 1])[0]
        termination = rng.choices(["SF ShADadFf", "SF ShADadfF", "RSTO ShADadR"], [5, 4, 1])[0]
        return make_zeek_record(
            sample_client(),
            sample_server(),
            port,
            f"tcp {service} {termination}",
            sample_lognormal(3, 1.4),
            sample_lognormal(1500),
            sample_lognormal(2e4, 1.5),
        )

    def make_dns_flow() -> ZeekRecord:
        return make_zeek_record(
            sample_client(),
            "10.0.0.2",
            53,
            "udp dns SF Dd",
            sample_lognormal(0.02),
            sample_lognormal(40, 0.2),
            sample_lognormal(120, 0.4),
        )

    def make_ssh_flow() -> ZeekRecord:
        return make_zeek_record(
            sample_client(),
            "10.0.0.5",
            22,
            "tcp ssh SF ShAdDaFf",
            sample_lognormal(200),
            sample_lognormal(2e4),
            sample_lognormal(9e4),
        )

    def make_unanswered_flow() -> ZeekRecord:
        return make_zeek_record(
            sample_client(), sample_server(), 443, "tcp - S0 S", sample_lognormal(3, 0.1), 0, 0
        )

    def make_scan_flow() -> ZeekRecord:
        pattern = rng.choice(["tcp - S0 S", "tcp - REJ Sr"])
        return make_zeek_record(
            "203.0.113.7", sample_client(), rng.randrange(1, 10_000), pattern, sample_lognormal(2e-4), 0, 0
        )

    def make_brute_force_flow() -> ZeekRecord:
        sizes = sample_lognormal(1200, 0.1), sample_lognormal(2100, 0.1)
        return make_zeek_record(
            "203.0.113.40", "10.0.0.5", 22, "tcp ssh SF ShAdDaFf", sample_lognormal(2.5, 0.3), *sizes
        )

    def make_beacon_flow() -> ZeekRecord:
        sizes = sample_lognormal(210, 0.05), sample_lognormal(90, 0.2)
        return make_zeek_record(
            "10.0.0.66", "203.0.113.99", 8080, "tcp http SF ShADadfF", sample_lognormal(0.3, 0.2), *sizes
        )

    return [
        ("benign", 500, make_web_flow),
        ("benign", 300, make_dns_flow),
        ("benign", 20, make_ssh_flow),
        ("benign", 10, make_unanswered_flow),
        ("portscan", 110, make_scan_flow),
        ("brute-force", 40, make_brute_force_flow),
        ("c&c", 20, make_beacon_flow),
    ]


def simulate_zeek_flows(count: int, seed: int = 0) -> list[ZeekRecord]:
    """Return conn.log records in Zeek's JSON form, in time order, each with a `label`."""
    rng = random.Random(seed)
    traffic_types = _list_traffic_types(rng)
    weights = [weight for _, weight, _ in traffic_types]
    return [
        {
            "ts": round(START_EPOCH_SECONDS + index + rng.random(), 6),
            "uid": f"C{rng.getrandbits(64):016x}",
            "id.orig_p": rng.randrange(49152, 65536),
            **make_flow(),
            "label": label,
        }
        for index, (label, _, make_flow) in enumerate(rng.choices(traffic_types, weights, k=count))
    ]
