import bz2
import gzip
from collections import defaultdict
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from flowsift import FlowsiftError, read_flows
from flowsift.connections.reading import Annotator, ReadCounts, iterate_flows
from flowsift.schema.canonical import FLOW_SCHEMA
from tests.helpers.environment import find_executable
from tests.helpers.flow_factories import (
    format_csv,
    format_json_lines,
    format_zeek_log,
    make_records,
    write_file,
)
from tests.helpers.packet_factories import make_pcap, make_pcapng, make_udp_frame
from tests.helpers.sensor_records import make_conn, make_eve_flow


def read_rows(directory, content, name="flows"):
    return read_flows(write_file(directory, content, name)).to_pylist()


@pytest.mark.parametrize("format_log", [format_zeek_log, format_json_lines, format_csv])
def test_zeek_record_maps_to_every_field(tmp_path, format_log):
    assert read_rows(tmp_path, format_log([make_conn()])) == [
        {
            "start_time": datetime(2023, 11, 14, 22, 13, 20, 123456, UTC), "duration": 1.5,
            "src_ip": "10.0.0.5", "src_port": 40000, "dst_ip": "192.0.2.9", "dst_port": 443,
            "protocol": "tcp",
            "src_packets": 4, "dst_packets": 3, "src_bytes": 400, "dst_bytes": 900, "state": "established",
            "service": "ssl", "domain": None, "sensor": None, "flow_id": "C1", "sampling_rate": None,
            "src_local": True, "dst_local": False, "dns_resolved": None,
        }
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("proto", "conn_state", "history", "packets", "expected"),
    [
        ("tcp", "S0", "S", (1, 0), "no_reply"),
        ("tcp", "REJ", "Sr", (1, 1), "rejected"),
        ("tcp", "RSTO", "ShR", (2, 1), "established"),
        ("tcp", "OTH", "DdA", (2, 1), "unknown"),
        ("tcp", "REJ", "^r", (0, 1), "unknown"),
        ("tcp", "RSTRH", "^hadr", (0, 4), "unknown"),
        ("tcp", "SH", "SADF", (4, 0), "unknown"),
        ("udp", "SHR", "^d", (0, 1), "unknown"),
        ("icmp", "OTH", "-", (1, 1), "established"),
        ("icmp", "OTH", "-", (1, 0), "no_reply"),
    ],
)
def test_zeek_state(tmp_path, proto, conn_state, history, packets, expected):
    record = make_conn(
        proto=proto, conn_state=conn_state, history=history, orig_pkts=packets[0], resp_pkts=packets[1]
    )
    assert read_rows(tmp_path, format_zeek_log([record]))[0]["state"] == expected


def test_ipv6_is_normalised_and_icmp_has_no_ports(tmp_path):
    record = make_conn(proto="icmp", _node_name="worker-1") | {
        "id.orig_h": "FE80:0::1",
        "id.resp_h": "ff02::2",
    }
    (flow,) = read_rows(tmp_path, format_json_lines([record]))
    actual = [flow[name] for name in ("src_ip", "protocol", "src_port", "dst_port", "sensor")]
    assert actual == ["fe80::1", "ipv6-icmp", None, None, "worker-1"]


def test_absent_column_is_null(tmp_path):
    record = {name: value for name, value in make_conn().items() if name not in ("duration", "resp_ip_bytes")}
    (flow,) = read_rows(tmp_path, format_csv([record]))
    assert (flow["duration"], flow["dst_bytes"], flow["src_bytes"]) == (None, None, 400)


def test_invalid_address_rejects_only_its_row(tmp_path, caplog):
    path = write_file(tmp_path, format_zeek_log([make_conn() | {"id.resp_h": "192.0.2.999"}, make_conn()]))
    counts = ReadCounts()
    assert sum(map(len, iterate_flows(path, counts=counts))) == 1
    assert (counts.record_count, counts.rejected_count) == (1, 1)
    assert "id.resp_h is '192.0.2.999'; expected an IP address" in caplog.text


def test_snapshot_counts_only_without_a_final_record(tmp_path):
    write_file(tmp_path, format_json_lines([make_conn(orig_pkts=9)]), "conn.log")
    snapshots = [make_conn(), make_conn(uid="C2"), make_conn(uid="C2", duration=60, orig_pkts=7)]
    write_file(tmp_path, format_json_lines(snapshots), "open_conn.log")
    assert read_flows(tmp_path).select(["flow_id", "src_packets"]).to_pydict() == {
        "flow_id": ["C1", "C2"],
        "src_packets": [9, 7],
    }


@pytest.mark.parametrize(
    ("client_flags", "server_flags", "expected"), [("1b", "1b", "established"), ("02", "14", "rejected")]
)
def test_suricata_bytes_exclude_ethernet_headers(tmp_path, client_flags, server_flags, expected):
    event = make_eve_flow(tcp={"tcp_flags_ts": client_flags, "tcp_flags_tc": server_flags})
    (flow,) = read_rows(tmp_path, format_json_lines([event]))
    assert (flow["src_bytes"], flow["dst_bytes"], flow["duration"], flow["state"]) == (
        400,
        900,
        1.5,
        expected,
    )


def test_cicflowmeter_bytes_include_headers(tmp_path):
    record = make_records("cicflowmeter", 1)[0] | {
        "timestamp": "2024-03-01 10:00:00", "src_ip": "10.0.0.5", "dst_ip": "192.0.2.9", "protocol": 6,
        "destination_port": 80,
        "flow_duration": 2_000_000, "flow_packets_s": 2.5, "total_fwd_packets": 3,
        "total_backward_packets": 2,
        "total_length_of_fwd_packets": 100, "fwd_header_length": 60, "bwd_header_length": -5,
    }  # fmt: skip
    (flow,) = read_rows(tmp_path, format_csv([record]))
    assert (flow["duration"], flow["src_bytes"], flow["dst_bytes"]) == (2, 220, None)


def test_generic_table_maps_by_column_names(tmp_path):
    (flow,) = read_rows(
        tmp_path, "time,source,dest,dport,proto,src_bytes,ttl\n1700000000,10.0.0.5,192.0.2.9,53,17,70,9\n"
    )
    actual = [flow[name] for name in ("dst_port", "protocol", "src_bytes", "dst_bytes", "state")]
    assert actual == [53, "udp", 70, None, "unknown"]


def test_layout_without_addresses_is_an_error(tmp_path):
    with pytest.raises(FlowsiftError, match="no column for the start time or source address"):
        read_rows(tmp_path, format_csv(make_records("kdd")))


def test_annotator_values_follow_the_valid_rows(tmp_path):
    path = write_file(tmp_path, format_zeek_log([make_conn(orig_pkts="many"), make_conn(), make_conn()]))
    annotator = Annotator(
        (pa.field("row", pa.int64()),), lambda _, flows: {"row": pa.array(range(len(flows)))}
    )
    (flows,) = iterate_flows(path, annotator=annotator)
    assert flows["row"].to_pylist() == [1, 2]


@pytest.mark.parametrize("make_capture", [make_pcap, make_pcapng])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress])
def test_capture_is_recognised_beside_a_log(tmp_path, make_capture, compress):
    find_executable("nfdump")
    write_file(tmp_path, compress(make_capture([make_udp_frame()] * 3)), "a")
    write_file(tmp_path, format_zeek_log([make_conn()]), "b")
    flows = read_flows(tmp_path)
    assert flows.schema == FLOW_SCHEMA
    assert flows.select(["dst_port", "src_bytes"]).to_pydict() == {
        "dst_port": [443, 4444],
        "src_bytes": [400, 300],
    }


def test_capture_agrees_with_its_zeek_log(data):
    find_executable("nfdump")
    metered = read_flows(data / "captures/iot23-42-1.snaplen-128.pcap.gz")
    logged = read_flows(data / "captures/iot23-42-1.conn.log.labeled.gz")
    for flows in (metered, logged):
        assert pc.sum(pc.add(flows["src_packets"], flows["dst_packets"])).as_py() == 22_748
        assert pc.sum(pc.add(flows["src_bytes"], flows["dst_bytes"])).as_py() == 2_091_161

    def get_endpoints(flow):
        return flow["protocol"], frozenset(
            [(flow["src_ip"], flow["src_port"]), (flow["dst_ip"], flow["dst_port"])]
        )

    logged_by_endpoints = defaultdict(list)
    for flow in logged.to_pylist():
        logged_by_endpoints[get_endpoints(flow)].append(flow)
    agreements = []
    for flow in metered.to_pylist():
        for other in logged_by_endpoints[get_endpoints(flow)]:
            if abs((flow["start_time"] - other["start_time"]).total_seconds()) <= 1:
                agreements.append(all(flow[name] == other[name] for name in ("src_ip", "src_port", "state")))
                break
    assert len(agreements) >= 0.99 * len(metered)
    assert sum(agreements) >= 0.98 * len(agreements)
