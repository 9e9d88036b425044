"""Each behaviour is one finding of the right type and severity, and its benign look-alike is none."""

import random

import pytest

from tests.helpers.canonical_flows import (
    HOST,
    REMOTE,
    SERVER,
    UNANSWERED,
    detect_findings,
    make_browsing_flows,
    make_flow,
    make_periodic_flows,
)

UDP_UNANSWERED = UNANSWERED | {"protocol": "udp"}
BEHAVIORS = {
    "port_scan/fast": [make_flow(i / 100, HOST, SERVER, i + 1, **UNANSWERED) for i in range(300)],
    "port_scan/slow": [make_flow(i * 2000, HOST, SERVER, i + 1, **UNANSWERED) for i in range(40)],
    "host_sweep/local": [make_flow(i * 300, HOST, f"10.0.3.{i}", 445, **UNANSWERED) for i in range(1, 60)],
    "host_sweep/worm": [make_flow(i, HOST, f"{20 + i % 70}.{i}.1.1", 23, **UNANSWERED) for i in range(250)],
    "brute_force/ssh": make_periodic_flows(2, 150, 0.3, dst_ip=SERVER, dst_port=22),
    "brute_force/other port": make_periodic_flows(0.5, 400, 0.3, dst_ip=SERVER, dst_port=7001),
    "beacon/jitter": make_periodic_flows(60, 1400, 0.5),
    "beacon/unanswered": make_periodic_flows(600, 140, dst_port=4444, **UNANSWERED),
    "beacon/addresses": [
        make_flow(i * 45, HOST, f"203.0.113.{i % 7 + 1}", domain="cdn.example.net") for i in range(1800)
    ],
    "beacon/ports": [make_flow(i * 120, HOST, REMOTE, 20_000 + i) for i in range(600)],
    "beacon/peers": [
        make_flow(i * 300 + peer, HOST, f"{30 + peer}.1.1.1", 9000 + peer, protocol="udp")
        for i in range(200)
        for peer in range(12)
    ],
    "long_connection/heartbeat": [
        make_flow(0, dst_port=7777, duration=80_000, src_packets=2000, src_bytes=200_000)
    ],
    "flood/connections": [make_flow(i / 300, dst_port=80, **UNANSWERED) for i in range(5000)],
    "flood/one flow": [
        make_flow(0, duration=60, **UDP_UNANSWERED | {"src_packets": 10**6, "src_bytes": 10**9})
    ],
    "flood/random ports": [
        make_flow(i / 500, dst_port=i + 1, **UDP_UNANSWERED | {"src_bytes": 540}) for i in range(5000)
    ],
    "flood/distributed": [
        make_flow(i / 500, f"{20 + i % 70}.{i // 70}.9.9", SERVER, 80, **UNANSWERED) for i in range(5000)
    ],
    "large_upload/one flow": [
        make_flow(
            0, duration=700, src_packets=10**6, src_bytes=15 * 10**8, dst_packets=10**5, dst_bytes=6 * 10**6
        )
    ],
}
LOOK_ALIKES = {
    "ntp": make_periodic_flows(64, 1300, dst_port=123, protocol="udp", src_bytes=76, dst_bytes=76),
    "single-purpose device": make_periodic_flows(600, 144, src_ip="10.0.0.9", dst_port=8883),
    "update check": make_periodic_flows(900, 96, domain="updates.example.com"),
    "push connection": [make_flow(0, dst_port=5223, duration=86_000, src_packets=300, src_bytes=40_000)],
    "unreachable web servers": [
        make_flow(i * 400, HOST, f"{20 + i % 70}.{i}.1.1", **UNANSWERED) for i in range(180)
    ],
    "traceroute": [make_flow(i, dst_port=33_434 + i, **UDP_UNANSWERED) for i in range(60)],
    "passive ftp": [make_flow(i * i / 9, dst_port=20_000 + i, dst_bytes=9000 + 999 * i) for i in range(60)],
    "ssh monitoring": make_periodic_flows(300, 280, dst_ip=SERVER, dst_port=22),
    "download": [
        make_flow(0, src_packets=10**6, src_bytes=6 * 10**7, dst_packets=2 * 10**6, dst_bytes=3 * 10**9)
    ],
    "multicast discovery": make_periodic_flows(
        30, 2800, dst_ip="224.0.0.251", dst_port=5353, **UDP_UNANSWERED
    ),
    "shared agent": [
        flow
        for index in range(40)
        for flow in make_periodic_flows(300, 280, src_ip=f"10.0.1.{index}", domain="agent.example.com")
    ],
}


def list_actionable(findings):
    return [finding for finding in findings if finding["severity"] in ("medium", "high")]


@pytest.mark.parametrize("name", BEHAVIORS)
def test_behavior_is_one_actionable_finding(name):
    (finding,) = list_actionable(detect_findings(make_browsing_flows() + BEHAVIORS[name]))
    assert (finding["type"], finding["flow_count"]) == (name.partition("/")[0], len(BEHAVIORS[name]))
    assert finding["evidence"]["technique_id"].startswith("T1")
    assert {*finding["evidence"]["sample_flow_ids"]} <= {flow["flow_id"] for flow in BEHAVIORS[name]}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_benign_look_alike_is_not_actionable(name):
    assert list_actionable(detect_findings(make_browsing_flows() + LOOK_ALIKES[name])) == []


def test_beacon_summary_names_the_endpoints_and_interval():
    (finding,) = detect_findings(make_periodic_flows(33, 2618, dst_port=80))
    assert finding["summary"] == "10.0.0.5 contacted 203.0.113.9:80 every 33 s for 24 h; no other host did"
    assert finding["evidence"]["recent_intervals"] == [33] * 60


def test_internet_scans_are_one_info_finding():
    flows = [
        make_flow(source * 900 + port, f"{20 + source}.1.1.1", SERVER, port, **UNANSWERED)
        for source in range(30)
        for port in range(1, 41)
    ]
    (finding,) = detect_findings(flows)
    assert (finding["type"], finding["severity"], finding["direction"]) == ("port_scan", "info", "inbound")
    assert (finding["src_ip"], finding["dst_ip"], finding["flow_count"]) == (None, SERVER, 1200)


def test_successful_login_leaves_the_background_and_is_high():
    flows = [
        flow
        for source in range(20)
        for flow in make_periodic_flows(7, 80, 0.2, src_ip=f"{20 + source}.1.1.1", dst_ip=SERVER, dst_port=22)
    ]
    flows.append(make_flow(700, "25.1.1.1", SERVER, 22, duration=400, dst_packets=300, dst_bytes=90_000))
    success, background = detect_findings(flows)
    assert (success["src_ip"], success["severity"], success["flow_count"]) == ("25.1.1.1", "high", 81)
    assert (background["type"], background["severity"], background["src_ip"]) == ("brute_force", "info", None)


def test_weaker_sign_of_a_channel_is_evidence():
    flows = [*make_periodic_flows(30, 1000, dst_port=6667), make_flow(31_000, dst_port=6667, duration=9000)]
    (finding,) = detect_findings(flows)
    assert (finding["type"], finding["evidence"]["other_signs"]) == ("beacon", ["long_connection"])


def test_connection_seen_midstream_is_attributed_to_its_client():
    flow = make_flow(0, REMOTE, HOST, 50_516, src_port=4975, state="unknown", duration=30_000)
    (finding,) = detect_findings([flow])
    assert (finding["src_ip"], finding["dst_port"], finding["direction"]) == (HOST, 4975, "outbound")


def test_icmp_errors_for_scanners_are_no_sweep():
    draw = random.Random(0)
    sources = [f"45.9.148.{index}" for index in range(1, 200)]
    flows = [make_flow(draw.uniform(0, 999), source, SERVER, 161, **UDP_UNANSWERED) for source in sources]
    flows += [
        make_flow(1000, SERVER, source, None, **UNANSWERED | {"protocol": "icmp"}) for source in sources
    ]
    assert detect_findings(flows) == []


def test_flow_verdicts_join_a_finding_or_form_their_own():
    beacon = make_periodic_flows(60, 600, predicted_class="c&c")
    exploits = [make_flow(i * i, "10.0.0.6", SERVER, 80, predicted_class="exploit") for i in range(5)]
    first, second = detect_findings(beacon + exploits + [make_flow(0, predicted_class=None, dst_port=80)])
    assert (first["type"], first["evidence"]["predicted_class"]) == ("beacon", "c&c")
    assert (second["type"], second["src_ip"], second["flow_count"]) == ("model", "10.0.0.6", 5)


def test_controller_on_the_swept_port_stays_a_beacon():
    controller = make_periodic_flows(20, 500, dst_port=23, **UNANSWERED)
    findings = detect_findings(BEHAVIORS["host_sweep/worm"] + controller)
    assert {(finding["type"], finding["flow_count"]) for finding in findings} == {
        ("beacon", 500),
        ("host_sweep", 250),
    }
