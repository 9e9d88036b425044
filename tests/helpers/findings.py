"""Findings of a simulated network, for tests of finding models."""

from flowsift.detection.pipeline import DetectionOptions, detect_in_flows
from tests.helpers.canonical_flows import UNANSWERED, build_flow_table, make_flow, make_periodic_flows

AGENT_PORT, MALWARE_PORT = 10051, 4444
AGENT_HOSTS = [f"10.0.1.{number}" for number in range(1, 13)]
MALWARE_HOSTS = [f"10.0.2.{number}" for number in range(1, 13)]
FLOOD_HOST, SCAN_HOST = "10.0.3.1", "10.0.3.2"


def detect_network_findings(contact_count=300):
    """Monitoring agents and malware that beacon alike but on different ports, a flood and a port scan."""
    flows = [
        make_flow(0, FLOOD_HOST, "192.0.2.1", 80, protocol="udp", duration=60, **UNANSWERED)
        | {"src_packets": 2_000_000, "src_bytes": 10**9},
        *(make_flow(port, SCAN_HOST, "10.0.0.80", port, **UNANSWERED) for port in range(1, 51)),
    ]
    for index, (agent, malware) in enumerate(zip(AGENT_HOSTS, MALWARE_HOSTS, strict=True), 1):
        for host, server, port in ((agent, "198.51.100", AGENT_PORT), (malware, "203.0.113", MALWARE_PORT)):
            endpoints = {"src_ip": host, "dst_ip": f"{server}.{index}", "dst_port": port}
            flows += make_periodic_flows(60 + index, contact_count + 5 * index, 0.1, **endpoints)
    return detect_in_flows([build_flow_table(flows)], DetectionOptions()).findings


def index_by_host(findings):
    return {row["src_ip"]: row for row in findings.to_pylist()}
