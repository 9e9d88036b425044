"""Each file in `samples` describes the same two simulated connections in one source's format."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

import flowsift
from flowsift.connections.reading import ReadCounts, iterate_flows
from flowsift.errors import FlowsiftError
from flowsift.layouts.aws import DEFAULT_FORMAT, LOG_FORMAT_VARIABLE
from flowsift.layouts.registry import detect_layout

SAMPLES = Path(__file__).parent / "samples"
START = datetime(2024, 3, 5, 14, tzinfo=UTC)
COLUMNS = """start_time duration src_ip src_port dst_ip dst_port protocol src_packets dst_packets src_bytes
    dst_bytes state""".split()
EXPECTED_FLOWS = [
    (START, 2, "10.1.0.5", 49200, "198.51.100.7", 443, "tcp", 5, 4, 500, 900, "established"),
    (START.replace(second=30), 0, "203.0.113.9", 61000, "10.1.0.5", 23, "tcp", 1, 0, 40, 0, "no_reply"),
]
ARGUS_HEADER = "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes\n"


def read_rows(path, columns=COLUMNS):
    flows = flowsift.read_flows(path).sort_by("start_time")
    return [tuple(row.values()) for row in flows.select(columns).to_pylist()]


def count_records(path):
    counts = ReadCounts()
    list(iterate_flows(path, counts=counts))
    return counts.record_count, counts.rejected_count, counts.skipped_count


@pytest.fixture
def write_log(tmp_path):
    def write(content):
        text = content if isinstance(content, str) else "".join(f"{json.dumps(each)}\n" for each in content)
        (path := tmp_path / "input").write_text(text)
        return path

    return write


def load_first_record(name):
    return json.loads((SAMPLES / name).read_text().splitlines()[0])


@pytest.mark.parametrize("path", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_source_gives_the_expected_flows(path, write_log):
    expected = EXPECTED_FLOWS
    if path.name.startswith("azure"):  # tuples of one instant give no duration
        expected = [expected[0], (expected[1][0], None, *expected[1][2:])]
    assert read_rows(write_log(path.read_text())) == expected
    assert count_records(path)[1] == 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("aws-default.log", (3, 0, 1)),
        ("aws-cloudwatch.json", (3, 0, 1)),
        ("argus-ra.csv", (2, 0, 1)),
        ("nfdump-1.6.csv", (3, 0, 0)),
        ("suricata-flow-and-netflow.jsonl", (2, 0, 3)),
    ],
)
def test_non_flows_are_counted_as_skipped(name, expected):
    assert count_records(SAMPLES / name) == expected


@pytest.mark.parametrize("name", ["aws-default.log", "aws-headerless.log", "nfdump-1.6.csv"])
def test_table_saved_by_a_spreadsheet_gives_the_same_flows(name, write_log):
    delimiter = " " if name.startswith("aws") else ","
    rows = [line.replace(".000", "").split(delimiter) for line in (SAMPLES / name).read_text().splitlines()]
    text = "".join(";".join(row + [""] * (len(rows[0]) - len(row))) + "\r\n" for row in rows)
    assert read_rows(write_log(text)) == EXPECTED_FLOWS


@pytest.mark.parametrize("in_message", [False, True])
def test_headerless_custom_aws_format_needs_its_field_names(in_message, write_log, monkeypatch):
    names = DEFAULT_FORMAT.split()[::-1]
    lines = [
        " ".join(line.split()[::-1]) for line in (SAMPLES / "aws-headerless.log").read_text().splitlines()
    ]
    path = write_log([{"message": line} for line in lines] if in_message else "\n".join(lines))
    with pytest.raises(FlowsiftError, match=f"14 fields in a custom format.*{LOG_FORMAT_VARIABLE}"):
        read_rows(path)
    monkeypatch.setenv(LOG_FORMAT_VARIABLE, " ".join(f"${{{name}}}" for name in names))
    assert read_rows(path) == EXPECTED_FLOWS


def test_aws_reject_is_a_rejected_flow(write_log):
    path = write_log(
        (SAMPLES / "aws-default.log").read_text().replace("1709647230 ACCEPT", "1709647230 REJECT")
    )
    assert read_rows(path, ["state"]) == [("established",), ("rejected",)]


@pytest.mark.parametrize(
    ("name", "value", "replacement", "message"),
    [
        ("aws-default.log", "1709647230 1709647230", "soon 1709647230", "start 'soon' is not"),
        ("aws-default.log", " 61000 ", " 71000 ", "srcport is 71000"),
        ("aws-default.log", " 61000 ", " 61x00 ", "srcport"),
        ("nfdump-1.6.csv", ",61000,", ",61.001,", "src_port has a fraction"),
        ("nfdump-1.6.csv", "23,TCP", "23,#REF!", "expected a protocol"),
        ("azure-nsg.json", "E,1,54", "E,one,54", "src_packets is not a number"),
        ("argus-ra.csv", "telnet", "no-such-service", "ra -n"),
        ("argus-ra.csv", "1709647230.000000,1", "14:00:30.000000,1", "ra -u"),
    ],
)
def test_invalid_cell_rejects_only_its_row(name, value, replacement, message, write_log, caplog):
    valid_count, _, skipped_count = count_records(SAMPLES / name)
    path = write_log((SAMPLES / name).read_text().replace(value, replacement))
    assert count_records(path) == (valid_count - 1, 1, skipped_count)
    assert message in caplog.text


def test_azure_nsg_version_1_has_no_counts(write_log):
    flow_tuples = [
        "1709647200,203.0.113.9,10.1.0.5,61000,23,T,I,D",
        "1709647201,10.1.0.5,10.1.0.6,5000,53,U,O,A",
    ]
    properties = {"Version": 1, "flows": [{"flows": [{"mac": "00005E005301", "flowTuples": flow_tuples}]}]}
    assert read_rows(
        write_log([{"properties": properties}]), ["protocol", "src_bytes", "state", "sensor"]
    ) == [
        ("tcp", None, "rejected", "00005E005301"),
        ("udp", None, "unknown", "00005E005301"),
    ]


def test_gcp_drop_is_a_rejected_flow(write_log):
    payload = load_first_record("gcp.jsonl")["jsonPayload"]
    del payload["bytes_sent"], payload["packets_sent"]
    payload |= {"disposition": "DROPPED", "bytes_dropped": "0", "packets_dropped": "2"}
    assert read_rows(write_log([payload]), ["src_packets", "src_bytes", "state"]) == [(2, 80, "rejected")]


def test_sflow_sample_is_one_unscaled_ip_packet(write_log):
    record = load_first_record("goflow2-v2.jsonl") | {"type": "SFLOW_5", "bytes": 1518, "sampling_rate": 512}
    del record["packets"]
    assert read_rows(write_log([record]), ["src_packets", "src_bytes", "sampling_rate"]) == [(1, 1500, 512)]


def test_goflow2_record_without_times_starts_when_received(write_log):
    record = load_first_record("goflow2-v1.jsonl") | {"TimeFlowStart": 0, "TimeFlowEnd": 0}
    assert read_rows(write_log([record]), ["start_time", "duration"]) == [(START.replace(second=59), None)]


def test_nfdump_json_mixes_address_families(write_log):
    first, _, last = json.loads((SAMPLES / "nfdump.json").read_text())
    del last["src4_addr"], last["dst4_addr"]
    last |= {"src6_addr": "2001:db8::1", "dst6_addr": "2001:db8::2"}
    assert read_rows(write_log([first, last]), ["src_ip"]) == [("10.1.0.5",), ("2001:db8::1",)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("tcp,10.0.0.1,5000,   ->,10.0.0.2,80,S_RA,2,120,60", ("tcp", 80, None, 60, "rejected")),
        ("tcp,10.0.0.1,5000,   ->,10.0.0.2,80,RST,2,120,60", ("tcp", 80, None, 60, "rejected")),
        ("tcp,10.0.0.1,5000,   ->,10.0.0.2,80,RST,9,900,400", ("tcp", 80, None, 500, "established")),
        ("udp,10.0.0.1,5000,   ->,10.0.0.2,53,INT,3,210,210", ("udp", 53, 3, 0, "no_reply")),
        ("rtp,10.0.0.1,5000,  <->,10.0.0.2,5004,CON,4,800,400", ("udp", 5004, None, 400, "established")),
        ("icmp,10.0.0.1,0x0008,  <->,10.0.0.2,0x0100,ECO,2,168,84", ("icmp", None, None, 84, "established")),
    ],
)
def test_argus_state_and_counts_without_source_packets(cells, expected, write_log):
    path = write_log(f"{ARGUS_HEADER}2024/03/05 14:00:00.000000,0.1,{cells}\n")
    assert read_rows(path, ["protocol", "dst_port", "src_packets", "dst_bytes", "state"]) == [expected]


def test_netflow_events_are_found_after_blocks_of_other_events(write_log):
    stats = json.dumps({"event_type": "http", "flow_id": 1, "http": {"url": "/" * 2000}}) + "\n"
    path = write_log(stats * 3000 + (SAMPLES / "suricata-netflow.jsonl").read_text())
    assert read_rows(path) == EXPECTED_FLOWS


@pytest.mark.parametrize(
    "header",
    [
        "pkSeqID,stime,flgs,proto,saddr,sport,daddr,dport,pkts,bytes,state,dur,attack",  # Bot-IoT
        "Date first seen,Duration,Proto,Src IP Addr,Src Pt,Dst IP Addr,Dst Pt,Packets,Bytes,Flags",  # CIDDS
        "ts,src_addr,dst_addr,src_port,dst_port,proto,packets,bytes,label",
    ],
)
def test_similar_table_is_not_a_known_source(header):
    assert detect_layout(header.split(",")) is None
