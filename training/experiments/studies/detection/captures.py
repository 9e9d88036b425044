"""The public captures, and the behaviours that each is known to contain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path
from typing import Any

import pyarrow as pa

from flowsift.connections.reading import read_flows
from flowsift.detection.local_network import PRIVATE_NETWORKS
from flowsift.detection.pipeline import DetectionOptions, detect_in_flows
from flowsift.schema.cidr import Network
from flowsift.schema.label_words import ATTACK, BENIGN
from training.experiments.datasets import DatasetSpec

type Finding = Mapping[str, Any]

CHANNEL = "channel"  # command and control, which either of CHANNEL_TYPES may report
CHANNEL_TYPES = ("beacon", "long_connection")
PROBING_TYPES = ("port_scan", "host_sweep", "brute_force")


@dataclass(frozen=True)
class Behavior:
    kind: str  # CHANNEL, or the expected finding type
    source: str
    destination: str | None = None  # None matches any
    port: int | None = None

    @property
    def name(self) -> str:
        target = f"{self.destination}:{self.port}" if self.port else self.destination
        return f"{self.kind} {self.source}" + (f" > {target}" if target else "")

    def matches_finding(self, finding: Finding) -> bool:
        evidence = finding["evidence"]
        return (
            finding["type"] in (CHANNEL_TYPES if self.kind == CHANNEL else (self.kind,))
            and finding["src_ip"] == self.source
            and self.destination in (None, *evidence["top_destinations"])
            and self.port in (None, *(evidence["top_ports"] or ()))
        )

    def find_index(self, findings: Sequence[Finding]) -> int | None:
        return next((index for index, finding in enumerate(findings) if self.matches_finding(finding)), None)


@dataclass(frozen=True)
class Capture:
    name: str
    path: str  # under the data directory: a directory if it ends in a slash, or else a file, plain or .gz
    group: str  # captures of one malware family or one network are held out together
    behaviors: tuple[Behavior, ...] = ()
    other_attack_destinations: tuple[str, ...] = ()  # labelled malicious, but not required
    local_network: str | None = None  # beyond the private ranges
    is_benign: bool = False

    @property
    def source(self) -> DatasetSpec:
        return DatasetSpec(self.name, (f"{self.path}**/*.log*" if self.path.endswith("/") else self.path,))

    @property
    def named_networks(self) -> tuple[Network, ...]:
        return (ip_network(self.local_network),) if self.local_network else ()

    @property
    def local_networks(self) -> tuple[Network, ...]:
        return (*self.named_networks, *PRIVATE_NETWORKS)

    def read_flows(self, data_directory: Path) -> pa.Table:
        path = data_directory / self.path
        return read_flows([path] if path.is_dir() else self.source.list_files(data_directory))

    def detect_findings(self, flows: pa.Table) -> pa.Table:
        return detect_in_flows([flows], DetectionOptions(local_networks=self.named_networks)).findings


def label_finding(finding: Finding, captures: Sequence[Capture]) -> str:
    """An attack is a known behaviour, other traffic to its destination, or probing from the Internet."""
    behaviors = [behavior for capture in captures for behavior in capture.behaviors]
    destinations = {behavior.destination for behavior in behaviors if behavior.kind in (CHANNEL, "flood")}
    destinations.update(*(capture.other_attack_destinations for capture in captures))
    is_attack = (
        any(behavior.matches_finding(finding) for behavior in behaviors)
        or (finding["direction"] == "outbound" and finding["dst_ip"] in destinations)
        or (finding["direction"] == "inbound" and finding["type"] in PROBING_TYPES)
    )
    return ATTACK if is_attack else BENIGN


def _declare_labelled_log(
    name: str, directory: str, group: str, *behaviors: Behavior, **fields: Any
) -> Capture:
    return Capture(name, f"{directory}/{name}.conn.log.labeled", group, behaviors, **fields)


CAPTURES = (
    Capture(
        "taidoor",
        "captures/taidoor/",
        "windows",
        (Behavior(CHANNEL, "192.168.99.51", "104.248.234.238", 80),),
    ),
    Capture(
        "zetaswitch",
        "captures/zetaswitch/",
        "windows",
        (Behavior(CHANNEL, "192.168.2.115", "172.208.51.75", 53),),
    ),
    _declare_labelled_log(
        "iot23-8-1",
        "captures",
        "iot-malware",
        Behavior(CHANNEL, "192.168.100.113", "128.185.250.50", 50),
        Behavior(CHANNEL, "192.168.100.113", "178.128.185.250", 50),
    ),
    _declare_labelled_log(
        "iot23_capture-34-1",
        "zeek",
        "iot-malware",
        Behavior(CHANNEL, "192.168.1.195", "185.244.25.235", 6667),
        Behavior("flood", "192.168.1.195", "123.59.209.185", 80),
        Behavior("flood", "192.168.1.195", "71.61.66.148", 80),
        Behavior("flood", "192.168.1.195", "74.91.117.248", 5376),
        other_attack_destinations=("66.67.61.168",),
    ),
    _declare_labelled_log(
        "iot23-44-1",
        "captures",
        "iot-malware",
        Behavior(CHANNEL, "192.168.1.199", "46.101.251.172", 23),
        Behavior("flood", "192.168.1.199", "86.136.151.56", 80),
    ),
    _declare_labelled_log(
        "iot23-42-1", "captures", "iot-malware", other_attack_destinations=("104.24.96.120", "104.24.97.120")
    ),
    _declare_labelled_log(
        "ctu-botnet-230-1_head",
        "zeek",
        "ctu-botnet",
        Behavior(CHANNEL, "192.168.1.115", "41.108.179.197", 1177),
    ),
    Capture(
        "nmap-portscan",
        "zeek/nmap-portscan.conn.json",
        "nmap",
        (Behavior("port_scan", "172.16.1.11"), Behavior("host_sweep", "172.16.1.11")),
    ),
    Capture(
        "westermo",
        "captures/westermo-right.pcap",
        "westermo",
        (
            *(Behavior("port_scan", "198.18.134.99", f"198.18.134.{host}") for host in (48, 41, 4)),
            *(Behavior("brute_force", "198.18.134.99", f"198.18.134.{host}", 22) for host in (41, 45)),
        ),
    ),
    Capture(
        "internet-server",
        "captures/internet-server/",
        "internet-server",
        (Behavior(CHANNEL, "73.54.23.243", "64.225.56.201", 80),),
        local_network="64.225.56.201/32",
    ),
    _declare_labelled_log("ctu-ubuntu", "captures", "ubuntu", is_benign=True),
    *(
        _declare_labelled_log(f"iot23-honeypot-{number}-1", "captures", "iot-benign", is_benign=True)
        for number in (4, 5)
    ),
    *(
        _declare_labelled_log(
            f"ctu-normal-{day}", "zeek", "ctu-normal", local_network="147.32.0.0/16", is_benign=True
        )
        for day in (40, 42)
    ),
)
