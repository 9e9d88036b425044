from datetime import UTC, datetime

import pytest

import flowsift
from tests.helpers.envelope_factories import nest_keys
from tests.helpers.flow_factories import ReadResult, format_csv, format_json_lines, make_records, write_file

START = "2024-03-01T09:00:00.000Z"
REQUEST = {
    "@timestamp": "2024-03-01T09:01:00.000Z",
    "event.kind": "event",
    "source.ip": "10.0.0.5",
    "source.port": 50000,
    "source.packets": 10,
    "source.bytes": 1400,
    "destination.ip": "192.0.2.9",
    "destination.port": 443,
    "network.transport": "tcp",
}
REPLY = REQUEST | {
    "source.ip": "192.0.2.9",
    "source.port": 443,
    "source.packets": 8,
    "source.bytes": 6000,
    "destination.ip": "10.0.0.5",
    "destination.port": 50000,
}
INTERVAL = {"event.start": START, "event.duration": 2_500_000_000}
PACKETBEAT = REQUEST | INTERVAL | {"source.bytes": 1540, "destination.packets": 8, "destination.bytes": 6112}
NETFLOW = {
    "netflow.type": "netflow_flow",
    "netflow.exporter.timestamp": "2024-03-01T09:01:00.000Z",
    "netflow.exporter.uptime_millis": 20_000,  # the counter has wrapped since the flow
    "netflow.flow_start_sys_up_time": 2**32 - 40_000,
    "netflow.flow_end_sys_up_time": 2**32 - 37_500,
}
AWS = {"aws.vpcflow.version": "2", "event.start": START, "event.end": "2024-03-01T09:00:02.500Z"}
DOCUMENTS = {
    "netflow": [REPLY | NETFLOW, REQUEST | NETFLOW],
    "aws": [REQUEST | AWS, REPLY | AWS, AWS | {"event.kind": "event", "aws.vpcflow.log_status": "NODATA"}],
    "gcp": [
        each | INTERVAL | {"gcp.vpcflow.reporter": end}
        for each in (REQUEST, REPLY)
        for end in ("SRC", "DEST")
    ],
    "packetbeat": [PACKETBEAT | {"flow.final": False}, PACKETBEAT | {"flow.final": True}],
    "several-modules": [
        PACKETBEAT | {"suricata.eve.event_type": "alert"},
        PACKETBEAT | {"suricata.eve.event_type": "flow"},
        {"event.kind": "event", "netflow.type": "netflow_options"},
    ],
}


@pytest.mark.parametrize("serialize", [lambda rows: format_json_lines(map(nest_keys, rows)), format_csv])
@pytest.mark.parametrize("module", DOCUMENTS)
def test_documents_of_one_connection_give_one_flow(tmp_path, caplog, module, serialize):
    (flow,) = flowsift.read_flows([write_file(tmp_path, serialize(DOCUMENTS[module]))]).to_pylist()
    expected = {
        "start_time": datetime(2024, 3, 1, 9, tzinfo=UTC),
        "duration": 2.5,
        "src_ip": "10.0.0.5",
        "dst_port": 443,
        "src_packets": 10,
        "src_bytes": 1400,
        "dst_packets": 8,
        "dst_bytes": 6000,
        "state": "established",
    }
    assert {name: flow[name] for name in expected} == expected
    assert ", row " not in caplog.text


def test_documents_from_suricata_have_its_layout(tmp_path):
    events = make_records("suricata", 20)
    documents = [
        {
            "source": {
                "ip": each["src_ip"],
                "packets": flow["pkts_toserver"],
                "bytes": flow["bytes_toserver"],
            },
            "destination": {
                "port": each["dest_port"],
                "packets": flow["pkts_toclient"],
                "bytes": flow["bytes_toclient"],
            },
            "network": {"transport": each["proto"].lower(), "protocol": each.get("app_proto")},
            "event": {"start": flow["start"], "end": flow["end"], "type": ["connection"]},
            "suricata": {"eve": {"event_type": "flow", "flow": {"state": "closed"}, "tcp": each.get("tcp")}},
        }
        for each in events
        for flow in [each["flow"]]
    ]
    expected = ReadResult(write_file(tmp_path, format_json_lines(events)))
    result = ReadResult(write_file(tmp_path, format_json_lines(documents)))
    assert (result.layout, result.errors, result.keys) == (expected.layout, {}, expected.keys)


@pytest.mark.parametrize("name", ["beats-connection-json.log", "integrations-test-conn.log"])
def test_elastic_documents_equal_their_zeek_log(data, name):
    paths = [data / "formats/ecs" / each for each in (name, f"{name}-expected.json")]
    log, documents = (flowsift.read_flows([path]).drop_columns("start_time").to_pylist() for path in paths)
    assert documents == log
