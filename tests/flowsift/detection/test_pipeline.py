import random
from ipaddress import ip_network

import pyarrow.compute as pc
import pytest

from flowsift.detection.conversations import aggregate_conversations
from flowsift.detection.findings import FINDING_SCHEMA
from flowsift.detection.partitions import partition_flows
from flowsift.detection.pipeline import DetectionOptions, detect_in_conversations, detect_in_flows
from tests.helpers.canonical_flows import (
    SERVER,
    UNANSWERED,
    build_flow_table,
    detect_findings,
    make_browsing_flows,
    make_flow,
    make_periodic_flows,
)

BEACON = make_periodic_flows(60, 900, 0.3)
FLOWS = [
    *BEACON,
    *(flow for host in range(5, 12) for flow in make_browsing_flows(f"10.0.0.{host}", 200, host)),
    *(make_flow(port, "10.0.0.7", SERVER, port, **UNANSWERED) for port in range(1, 90)),
    *make_periodic_flows(2, 90, 0.3, src_ip="10.0.0.9", dst_ip=SERVER, dst_port=22),
]


@pytest.mark.parametrize("seed", range(3))
def test_findings_do_not_depend_on_order_batches_duplicates_or_partitions(seed):
    draw = random.Random(seed)
    flows = FLOWS + draw.choices(FLOWS, k=1000)
    draw.shuffle(flows)
    batch_size = draw.randrange(50, 900)
    tables = [
        build_flow_table(flows[start : start + batch_size]) for start in range(0, len(flows), batch_size)
    ]
    partitions = list(partition_flows(tables, max_rows=800))
    result = detect_in_conversations(map(aggregate_conversations, partitions), DetectionOptions())
    assert len(partitions) > 1
    assert result.flow_count == len(FLOWS)
    assert {*result.findings["type"].to_pylist()} == {"port_scan", "beacon", "brute_force"}
    assert result.findings.to_pylist() == detect_findings(FLOWS)


def test_finding_keeps_its_id_as_it_grows():
    later_flows = [
        make_flow(60_000 + index * 60, dst_ip="203.0.113.77", domain="a.example") for index in range(300)
    ]
    named_beacon = [flow | {"domain": "a.example"} for flow in BEACON]
    (early,), (late,) = detect_findings(named_beacon[:200]), detect_findings(named_beacon + later_flows)
    assert (late["id"], late["flow_count"]) == (early["id"], 1200)


@pytest.mark.parametrize(
    ("fields", "local_networks", "expected"),
    [
        ({"src_ip": "192.0.2.4"}, [], "external"),
        ({"src_ip": "192.0.2.4"}, ["192.0.2.0/24"], "outbound"),
        ({"src_ip": "192.0.2.4", "src_local": True}, [], "outbound"),
        ({"src_ip": "192.0.2.4", "src_local": True}, ["203.0.113.0/24"], "inbound"),
        ({"src_local": False}, [], "outbound"),
        ({}, ["192.0.2.0/24"], "outbound"),
        ({}, ["10.9.0.0/16"], "external"),
        ({"src_ip": "fd00::5", "dst_ip": "2001:db8::9"}, [], "outbound"),
    ],
)
def test_direction_follows_networks_then_flags_and_private_ranges(fields, local_networks, expected):
    flows = [flow | fields for flow in BEACON]
    (finding,) = detect_findings(flows, local_networks=list(map(ip_network, local_networks)))
    assert finding["direction"] == expected


def test_capture_of_one_public_host_takes_it_as_local():
    flows = [flow | {"src_ip": "192.0.2.4"} for flow in BEACON + make_browsing_flows()]
    result = detect_in_flows([build_flow_table(flows)], DetectionOptions())
    assert result.findings["direction"].to_pylist() == ["outbound"]
    assert "192.0.2.4" in result.local_addresses


def test_allowlist_counts_what_it_hides():
    options = DetectionOptions(match_allowlist=lambda rows: pc.equal(rows["src_ip"], "10.0.0.7").to_numpy())
    result = detect_in_flows([build_flow_table(FLOWS)], options)
    assert {*result.findings["type"].to_pylist()} == {"beacon", "brute_force"}
    assert (result.hidden_finding_count, result.hidden_flow_count) == (1, 89)


def test_no_flows_give_an_empty_table():
    findings = detect_in_flows([], DetectionOptions()).findings
    assert (len(findings), findings.schema) == (0, FINDING_SCHEMA)


@pytest.mark.parametrize(
    "absent_fields",
    [
        ["start_time", "duration"],
        ["src_packets", "dst_packets", "src_bytes", "dst_bytes"],
        ["flow_id", "src_port"],
    ],
)
def test_scan_is_found_in_a_source_that_lacks_fields(absent_fields):
    findings = detect_findings([flow | dict.fromkeys(absent_fields) for flow in FLOWS])
    assert ("port_scan", "10.0.0.7") in [(finding["type"], finding["src_ip"]) for finding in findings]
