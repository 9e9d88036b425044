import pyarrow as pa
import pytest

from flowsift.connections.assembly import assemble_flows
from flowsift.schema.canonical import FLOW_SCHEMA
from flowsift.schema.records import ACK, FIN, PSH, RST, SYN, RecordType
from tests.helpers.record_factories import (
    CLIENT,
    SERVER,
    assemble_fields,
    assemble_rows,
    convert_time,
    make_reply,
    make_request,
)

COMPLETE = SYN | ACK | PSH | FIN
UDP = {"protocol": "udp"}
# The client's port is the lower one, so only flags or times can identify it.
INVERTED = {"ports": (2000, 50000)}

CASES = {
    "handshake": (
        [make_request(0, tcp_flags=COMPLETE, **INVERTED), make_reply(0.01, tcp_flags=COMPLETE, **INVERTED)],
        "established",
    ),
    "equal start times": ([make_request(tcp_flags=COMPLETE), make_reply(tcp_flags=COMPLETE)], "established"),
    "cloud flags": (
        [
            make_request(5, tcp_flags=SYN | FIN, **INVERTED),
            make_reply(0, tcp_flags=SYN | ACK | FIN, **INVERTED),
        ],
        "established",
    ),
    "mid-stream": ([make_reply(0, tcp_flags=ACK), make_request(1, tcp_flags=ACK)], "established"),
    "no flags": ([make_reply(0), make_request(1)], "established"),
    "closed port": ([make_request(tcp_flags=SYN), make_reply(tcp_flags=RST | ACK)], "rejected"),
    "ACK probe": ([make_request(tcp_flags=ACK), make_reply(tcp_flags=RST)], "unknown"),
    "unanswered": ([make_request(tcp_flags=SYN)], "no_reply"),
    "probe from port 53": ([make_request(ports=(53, 40000), **UDP)], "no_reply"),
    "backscatter": ([make_reply(tcp_flags=SYN | ACK, **INVERTED)], "unknown"),
    "only the client is visible": ([make_request(tcp_flags=COMPLETE)], "established"),
    "only the server is visible": ([make_reply(tcp_flags=COMPLETE)], "unknown"),
    "denied": ([make_request(is_denied=True)], "rejected"),
    "reply denied": ([make_request(is_denied=False), make_reply(is_denied=True)], "rejected"),
    "sampled request": ([make_request(sampling_rate=1000)], "unknown"),
    "sampled reply": ([make_reply(sampling_rate=1000, **UDP)], "unknown"),
    "udp": ([make_request(0, **UDP, **INVERTED), make_reply(0.1, **UDP, **INVERTED)], "established"),
    "echo": (
        [make_request(protocol="icmp", icmp_type=8), make_reply(protocol="icmp", icmp_type=0)],
        "established",
    ),
    "stated": ([make_request(record_type=RecordType.INCREMENT, state="rejected", **INVERTED)], "rejected"),
    "uncounted": (
        [make_request(record_type=RecordType.INCREMENT, src_packets=None, src_bytes=None)],
        "unknown",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_initiator_and_state_follow_the_evidence(name):
    records, expected_state = CASES[name]
    assert assemble_fields(records, "src_ip dst_ip state") == [(CLIENT, SERVER, expected_state)]


def test_reversed_flow_swaps_every_sided_field():
    records = [make_reply(tcp_flags=SYN | ACK, src_local=True, dst_local=False)]
    fields = "src_port dst_port src_bytes dst_bytes src_local dst_local"
    assert assemble_fields(records, fields) == [(40000, 443, 0, 700, False, True)]


def test_unrecorded_fields_stay_null():
    records = [make_request(start_time=None, duration=None, src_packets=None, protocol="icmp")]
    assert assemble_fields(records, "start_time duration src_packets dst_packets src_port") == [(None,) * 5]


@pytest.mark.parametrize(("fields", "interval"), [({"tcp_flags": ACK}, 3600), ({}, 61), (UDP, 75)])
def test_pieces_of_a_long_connection_are_joined(fields, interval):
    records = [
        make(index * interval, 60, **fields) for index in range(5) for make in (make_request, make_reply)
    ]
    assert assemble_fields(records, "duration src_bytes dst_bytes") == [(4 * interval + 60, 500, 3500)]


@pytest.mark.parametrize(
    ("fields", "interval"),
    [
        (UDP, 10),
        ({"tcp_flags": COMPLETE}, 1),
        ({"tcp_flags": SYN | ACK | PSH}, 30),
        ({}, 120),
        ({"time_resolution": 60}, 300),
    ],
)
def test_beacon_from_a_fixed_source_port_stays_many_flows(fields, interval):
    records = [
        make(index * interval, 0.2, **fields) for index in range(20) for make in (make_request, make_reply)
    ]
    assert assemble_fields(records, "src_ip src_bytes dst_bytes") == [(CLIENT, 100, 700)] * 20


def test_syn_retransmissions_are_one_flow():
    assert assemble_fields([make_request(start, tcp_flags=SYN) for start in (0, 1, 3, 7)], "src_packets") == [
        (4,)
    ]


def test_stated_first_records_delimit_connections():
    records = [
        make_request(start, None, record_type=RecordType.INCREMENT, is_first=is_first, dst_bytes=5)
        for start, is_first in [(0, True), (300, False), (600, False), (602, True), (603, False)]
    ]
    assert assemble_fields(records, "duration src_bytes dst_bytes") == [(600, 300, 15), (1, 200, 10)]


@pytest.mark.parametrize("field", ["sensor", "observation_point"])
def test_flow_reported_by_both_ends_counts_once(field):
    records = [
        make(skew, 2, tcp_flags=COMPLETE, src_packets=packet_count, **{field: name})
        for name, skew, packet_count in [("a", 0, 9), ("b", 0.3, 10)]
        for make in (make_request, make_reply)
    ]
    assert assemble_fields(records, "src_packets dst_packets dst_bytes") == [(10, 10, 700)]


def test_route_change_loses_no_packets():
    records = [
        make_request(0, 60, sensor="a"),
        make_request(70, 60, sensor="b"),
        make_reply(0, 130, sensor="c"),
    ]
    assert assemble_fields(records, "src_packets dst_packets") == [(2, 1)]


def test_duplicates_count_once_but_simultaneous_packets_do_not():
    assert assemble_fields([make_request(0, 5)] * 2, "src_packets") == [(1,)]
    packets = [make_request(input_name=name, **UDP) for name in ("a", "a", "copy", "copy")]
    assert assemble_fields(packets, "src_packets") == [(2,)]


def test_sampled_counts_are_joined_and_not_scaled():
    records = [make_request(start, sampling_rate=512, **UDP) for start in (0, 100, 300)]
    assert assemble_fields(records, "src_packets sampling_rate") == [(3, 512)]


@pytest.mark.parametrize("start_time", [None, 0, 86_400_000_000, convert_time(10**8)])
def test_unusable_clock_is_replaced_by_the_receive_time(start_time):
    [flow] = assemble_rows([make_request(0, 4, start_time=start_time, receive_time=convert_time(10))])
    assert flow["start_time"].timestamp() * 1e6 == convert_time(6)


def test_records_without_addresses_are_skipped():
    assert assemble_rows([make_request(src_ip=None), make_request(dst_ip=None, record_type=None)]) == []


@pytest.mark.parametrize("step", [1, -1])
def test_latest_snapshot_is_kept_unless_superseded(step):
    records = [
        make_request(0, duration, record_type=RecordType.SNAPSHOT, flow_id=flow_id, src_bytes=duration)
        for flow_id in ("open", "closed")
        for duration in (10, 30, 20)
    ] + [make_request(0, 40, record_type=RecordType.CONNECTION, flow_id="closed", src_bytes=40)]
    assert assemble_fields(records[::step], "flow_id src_bytes") == [("closed", 40), ("open", 30)]


def test_whole_connections_stream_through_without_a_copy():
    batch = pa.RecordBatch.from_pylist([make_request(flow_id="a")] * 2, FLOW_SCHEMA)
    batches = iter([batch, batch])
    flows = next(assemble_flows(batches))
    assert flows.equals(batch)
    assert flows["src_ip"].buffers()[2].address == batch["src_ip"].buffers()[2].address
    assert len(list(batches)) == 1


@pytest.mark.parametrize("max_buffered_id_bytes", [0, 1, 1 << 20])
def test_whole_connection_supersedes_records_with_its_flow_id(monkeypatch, max_buffered_id_bytes):
    monkeypatch.setattr("flowsift.connections.assembly.MAX_BUFFERED_ID_BYTES", max_buffered_id_bytes)
    records = [
        make(ports=(40000 + index, 443), flow_id=flow_id)
        for index, flow_id in enumerate(["1", "2", "3", None])
        for make in (make_request, make_reply)
    ]
    records += [make_request(record_type=RecordType.CONNECTION, flow_id=each, dst_bytes=9) for each in "12"]
    flows = [(flow["flow_id"], flow["dst_bytes"]) for flow in assemble_rows(records, batch_rows=1)]
    assert flows == [("1", 9), ("2", 9), ("3", 700), (None, 700)]
