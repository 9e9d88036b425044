import gzip
import io
import json
import socket
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime

import psutil
import pyarrow as pa
import pytest

import flowsift
from flowsift.connections.assembly import assemble_flows
from flowsift.errors import FlowsiftError
from flowsift.readers.nfdump import SIGNATURE_BYTES, detect_binary_format, read_binary_records
from tests.helpers.environment import find_executable
from tests.helpers.packet_factories import START_SECONDS, make_pcap, make_pcapng, make_udp_frame

FRAMES = [make_udp_frame(1000), make_udp_frame(28)]


@pytest.fixture(autouse=True)
def _require_nfdump():
    find_executable("nfdump")


def read_batches(content, report_warning=pytest.fail):
    binary_format = detect_binary_format(content[:SIGNATURE_BYTES])
    return read_binary_records(io.BytesIO(content), binary_format, "-w $(name)", report_warning)


def list_rows(batches):
    return pa.Table.from_batches(batches).to_pylist()


def read_flows(content, **options):
    return list_rows(assemble_flows(read_batches(content, **options)))


def sum_counts(rows, unit):
    return sum(row.get(f"{side}_{unit}") or 0 for row in rows for side in ("src", "dst"))


@pytest.mark.parametrize("first_bytes", [b"", b"\n\r\r\nts,proto,ip", b"#separator \\x09", b"PAR1"])
def test_other_formats_are_not_detected(first_bytes):
    assert detect_binary_format(first_bytes) is None


@pytest.mark.parametrize(
    "content",
    [
        make_pcap(FRAMES),
        make_pcap(FRAMES, snap_bytes=64),
        make_pcap(FRAMES, byte_order=">"),
        make_pcap(FRAMES, magic=0xA1B23C4D),
        make_pcapng(FRAMES),
    ],
    ids=["pcap", "snapped", "big-endian", "nanosecond", "pcapng"],
)
def test_capture_counts_ip_bytes_in_utc(content, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    [flow] = read_flows(content)
    assert (flow["src_ip"], flow["dst_port"], flow["src_packets"], flow["src_bytes"]) == (
        "192.0.2.1",
        4444,
        2,
        1028,
    )
    assert flow["start_time"] == datetime.fromtimestamp(START_SECONDS, UTC)


@pytest.mark.parametrize("make_capture", [make_pcap, make_pcapng])
def test_truncated_capture_gives_its_complete_packets(make_capture):
    warnings = []
    assert sum_counts(read_flows(make_capture(FRAMES)[:-30], report_warning=warnings.append), "bytes") == 1000
    assert "truncated" in warnings[0]


@pytest.mark.parametrize("packet_count", [4, 300])
def test_truncated_gzip_file_gives_every_complete_packet(packet_count, tmp_path, caplog):
    compressed = gzip.compress(make_pcap([make_udp_frame(1000)] * packet_count), compresslevel=0)
    (path := tmp_path / "edge.pcap.gz").write_bytes(compressed[:-500])
    assert sum(flowsift.read_flows(path)["src_packets"].to_pylist()) == packet_count - 1
    assert "compressed file is truncated" in caplog.text


def test_truncated_gzip_gives_its_complete_packets():
    warnings, compressed = [], gzip.compress(make_pcap(FRAMES), compresslevel=0)
    stream = gzip.GzipFile(fileobj=io.BytesIO(compressed[:-30]))
    assert sum_counts(list_rows(read_binary_records(stream, "pcap", "a", warnings.append)), "bytes") == 1000
    assert "compressed file is truncated" in warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_pcap(FRAMES, link_type=127), "link type 127"),
        (make_pcap([]), "0 IP packets"),
        (make_pcap([bytes(12) + b"\x08\x06" + bytes(46)]), "0 IP packets"),
        (make_pcap(FRAMES)[:14], "cannot decode"),
        (make_pcap(FRAMES) + b"\xff" * 99, "cannot decode"),
        (make_pcapng(FRAMES, link_types=(1, 113)), "cannot decode"),
        (b"\x0c\xa5\x02\x00" + b"\xff" * 99, "nfdump cannot read"),
    ],
    ids=["802.11", "empty", "ARP", "header", "corrupt", "mixed links", "nfcapd"],
)
def test_undecodable_input_is_an_error(content, message):
    with pytest.raises(FlowsiftError, match=message):
        read_flows(content)


def test_missing_nfdump_error_gives_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FlowsiftError, match="apt-get install nfdump"):
        read_flows(make_pcap(FRAMES))


def test_closing_the_reader_removes_temporary_files(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    batches = read_batches(make_pcap(FRAMES))
    next(batches)
    assert list(tmp_path.iterdir())
    batches.close()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("interval_seconds", [15, 30, 600])
def test_beacon_in_a_sparse_capture_stays_many_flows(interval_seconds):
    flows = read_flows(make_pcap([make_udp_frame()] * 21, interval_seconds))
    actual = [(flow["start_time"].timestamp() - START_SECONDS, flow["src_bytes"]) for flow in flows]
    assert actual == [(index * interval_seconds, 100) for index in range(21)]


def test_capture_agrees_with_its_zeek_log(data):
    flows = read_flows(gzip.decompress((data / "captures/iot23-42-1.snaplen-128.pcap.gz").read_bytes()))
    with gzip.open(data / "captures/iot23-42-1.conn.log.labeled.gz", "rt") as log:
        connections = [line.split("\t") for line in log if not line.startswith("#")]
    assert sum_counts(flows, "packets") == 22_748
    assert sum_counts(flows, "bytes") == sum(int(row[17]) + int(row[19]) for row in connections)

    flows_by_endpoints = defaultdict(list)
    for flow in flows:
        endpoints = frozenset([(flow["src_ip"], flow["src_port"]), (flow["dst_ip"], flow["dst_port"])])
        flows_by_endpoints[flow["protocol"], endpoints].append(flow)
    states = {"S0": "no_reply", "REJ": "rejected", "OTH": "unknown"}
    agreements = [
        (flow["src_ip"], flow["state"]) == (row[2], states.get(row[11], "established"))
        for row in connections
        for flow in flows_by_endpoints[row[6], frozenset([(row[2], int(row[3])), (row[4], int(row[5]))])]
        if abs(flow["start_time"].timestamp() - float(row[0])) < 1
    ]
    assert len(agreements) >= 0.98 * len(flows)
    assert sum(agreements) >= 0.98 * len(agreements)


def test_truncated_nfcapd_file_is_reported(data):
    content = (data / "formats/nfdump/nfcapd.sample").read_bytes()
    assert len(list_rows(read_batches(content))) == 4593
    with pytest.raises(FlowsiftError, match="nfdump cannot read"):
        read_flows(content[:100_000])


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def collect_datagrams(paths, output_directory):
    """Send the datagrams, templates first, to an nfcapd on loopback, and return the file that it writes."""
    assert paths
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    command = [
        find_executable("nfcapd"),
        "-b",
        address[0],
        "-p",
        str(address[1]),
        "-w",
        output_directory,
        "-t",
        "86400",
    ]
    with subprocess.Popen(command) as collector, socket.socket(type=socket.SOCK_DGRAM) as sender:

        def is_queue_empty():
            with open(f"/proc/{collector.pid}/net/udp") as table:  # noqa: PTH123
                rows = [line.split() for line in table]
            return any(
                row[1] == f"0100007F:{address[1]:04X}" and row[4].endswith(":00000000") for row in rows
            )

        def is_idle():
            return is_queue_empty() and psutil.Process(collector.pid).status() == psutil.STATUS_SLEEPING

        try:
            wait_until(lambda: is_idle() and list(output_directory.glob("nfcapd.current*")))
            for path in sorted(paths, key=lambda path: "tpl" not in path.name):
                sender.sendto(path.read_bytes(), address)
            wait_until(is_idle)
        finally:
            collector.terminate()
    [path] = output_directory.glob("nfcapd.2*")
    return path.read_bytes()


@pytest.fixture
def read_datagrams(data, tmp_path):
    directory = data / "formats/netflow-datagrams"
    return lambda pattern: list(read_batches(collect_datagrams(list(directory.glob(pattern)), tmp_path)))


@pytest.mark.parametrize(
    ("pattern", "expected_name"),
    [
        ("*openbsd*", "IPFIX-OpenBSD-pflow"),
        ("ipfix*mikrotik*", "IPFIX-Mikrotik-RouterOS-6.39.2"),
        ("*asa_1*", "Netflow-9-Cisco-ASA"),
        ("*asa_2*", "Netflow-9-Cisco-ASA-2"),
        ("*fortios_521*", "Netflow-9-Fortigate-FortiOS-5.2.1"),
        ("*fortios_542*", "Netflow-9-Fortigate-FortiOS-54x-appid"),
        ("*panos*", "Netflow-9-Palo-Alto-PAN--OS-with-app--id"),
        ("*paloalto_81*", "Netflow-9-Palo-Alto-1-flowset-in-large-zero-filled-packet"),
        ("*ubnt*", "Netflow-9-Ubiquiti-Edgerouter-with-MPLS-labels"),
    ],
)
def test_router_records_match_the_reference_decoder(data, read_datagrams, pattern, expected_name):
    reference = json.loads(
        (data / f"formats/netflow-datagrams/expected/{expected_name}.golden.json").read_text()
    )
    expected = Counter()
    for event in reference["events"]:
        if (fields := event["Fields"]["netflow"])["type"] == "netflow_flow":
            src_ip = fields.get("source_ipv4_address") or fields["source_ipv6_address"]
            dst_port = (
                fields["destination_transport_port"] if fields["protocol_identifier"] in (6, 17) else None
            )
            size_bytes = (
                fields.get("octet_delta_count")
                or fields.get("initiator_octets")
                or fields.get("octet_total_count", 0)
            )
            expected[src_ip, dst_port, size_bytes] += 1
    batches = read_datagrams(pattern)
    assert (
        Counter((row["src_ip"], row["dst_port"], row["src_bytes"] or 0) for row in list_rows(batches))
        == expected
    )
    for flow in list_rows(assemble_flows(batches)):
        assert flow["start_time"].year >= 2015
        assert 0 <= (flow["duration"] or 0) < 3600


def test_sampled_counts_are_as_the_router_sent_them(read_datagrams):
    record = list_rows(read_datagrams("*mx80*"))[0]
    assert (record["src_packets"], record["src_bytes"], record["sampling_rate"]) == (1, 1500, 1000)


def test_flow_exported_for_two_interfaces_counts_once(read_datagrams):
    flows = list_rows(assemble_flows(read_datagrams("*openbsd*")))
    [flow] = [flow for flow in flows if flow["src_port"] == 64021]
    assert (flow["src_bytes"], flow["dst_bytes"], flow["state"]) == (453, 10893, "established")


def test_output_counts_that_repeat_the_input_are_not_a_reply(read_datagrams):
    flows = list_rows(assemble_flows(read_datagrams("*fortios_542*")))
    [flow] = [flow for flow in flows if flow["src_port"] == 44778]
    assert (flow["src_bytes"], flow["dst_bytes"]) == (1584, 6948)
