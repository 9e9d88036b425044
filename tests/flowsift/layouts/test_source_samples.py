"""Real samples agree with Elastic's reading of them. docs/sources.md explains each conversion used here."""

import csv
import gzip
import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet
import pytest

import flowsift
from flowsift.connections.name_logs import NameLogs
from flowsift.connections.reading import ReadCounts, read_file_records
from flowsift.errors import AllSkippedError
from flowsift.layouts.aws import DEFAULT_FORMAT, LOG_FORMAT_VARIABLE
from flowsift.readers.sources import list_files
from flowsift.readers.unwrapping import flatten_record
from flowsift.schema.records import RECORD_SCHEMA, conform_batch

VERSION_5_FORMAT = f"""{DEFAULT_FORMAT} vpc-id subnet-id instance-id tcp-flags type pkt-srcaddr pkt-dstaddr
    region az-id sublocation-type sublocation-id pkt-src-aws-service pkt-dst-aws-service flow-direction
    traffic-path"""
VERSION_7_FORMAT = VERSION_5_FORMAT + "".join(f" ecs-field-{index}" for index in range(10))
AWS_SAMPLES = {
    "beats-accept-reject-traffic": "",
    "beats-custom-nat-gateway": "",
    "beats-custom-transit-gateway": "",
    "beats-ipv6": "",
    "beats-tcp-flag-sequence": "",
    "integrations-test-extra-samples": "",
    "integrations-test-tgw-samples": "",
    "integrations-test-v5-all-fields": VERSION_5_FORMAT,
    "integrations-test-ecs-samples": VERSION_7_FORMAT,
    "integrations-test-v8-samples": f"{VERSION_7_FORMAT} reject-reason",
    "integrations-test-tcp-flag-sequence": """version vpc-id subnet-id instance-id interface-id account-id
        type srcaddr dstaddr srcport dstport pkt-srcaddr pkt-dstaddr protocol bytes packets start end action
        tcp-flags log-status""",
}
ENDPOINTS = ("src_ip", "src_port", "dst_ip", "dst_port")
ECS_ENDPOINTS = ("source.ip", "source.port", "destination.ip", "destination.port")


def read_records(path):
    batches = read_file_records(list_files([path]), ReadCounts(), None, NameLogs())
    return [row for batch in batches for row in conform_batch(batch, RECORD_SCHEMA).to_pylist()]


def load_documents(path):
    content = json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
    return content["expected"] if isinstance(content, dict) else content


def select_values(row, keys):
    return tuple(row.get(key) for key in keys)


def assert_times_match(record, start, end=None, tolerance=2e-6):
    start_seconds = datetime.fromisoformat(start).timestamp()
    assert record["start_time"].timestamp() == pytest.approx(start_seconds, abs=tolerance)
    if end and (duration := datetime.fromisoformat(end).timestamp() - start_seconds) < 1e8:
        assert record["duration"] == pytest.approx(duration, abs=tolerance)


@pytest.mark.parametrize("name", AWS_SAMPLES)
def test_aws_sample_matches_its_expected_file(name, data, monkeypatch):
    monkeypatch.setenv(LOG_FORMAT_VARIABLE, AWS_SAMPLES[name])
    path = data / f"formats/aws-vpc/{name}.log"
    documents = map(flatten_record, load_documents(path.with_name(f"{path.name}-expected.json")))
    expected_records = [document for document in documents if "source.ip" in document]
    assert expected_records
    for record, expected in zip(read_records(path), expected_records, strict=True):
        for key, packet_key in (("source.ip", "pkt_srcaddr"), ("destination.ip", "pkt_dstaddr")):
            expected[key] = expected.get(f"aws.vpcflow.{packet_key}", expected[key])
        if record["protocol"] == "icmp":
            assert (expected.pop("source.port"), expected.pop("destination.port")) == (0, 0)
        assert select_values(record, (*ENDPOINTS, "src_packets", "src_bytes")) == select_values(
            expected, (*ECS_ENDPOINTS, "network.packets", "network.bytes")
        )
        if "event.start" in expected:
            assert_times_match(record, expected["event.start"], expected["event.end"])
        else:
            assert record["start_time"] is None


@pytest.mark.parametrize(
    "name",
    ["beats-no-data-skip-data", "beats-tcp-flag-sequence-skip-data", "integrations-test-with-message-field"],
)
def test_aws_sample_without_traffic_is_skipped(name, data):
    with pytest.raises(AllSkippedError, match=r"log-status is (NO|SKIP)DATA"):
        read_records(data / f"formats/aws-vpc/{name}.log")


def test_aws_parquet_sample_matches_its_columns(data):
    path = data / "formats/aws-vpc/native.parquet"
    rows = [row for row in pyarrow.parquet.read_table(path).to_pylist() if row["log_status"] == "OK"]
    for record, row in zip(read_records(path), rows, strict=True):
        assert select_values(record, ("src_ip", "dst_ip", "src_packets", "src_bytes")) == (
            row["pkt_srcaddr"] or row["srcaddr"],
            row["pkt_dstaddr"] or row["dstaddr"],
            row["packets"],
            row["bytes"],
        )
        assert record["start_time"] == datetime.fromtimestamp(row["start"], UTC)


def test_gcp_sample_matches_its_expected_file(data):
    path = data / "formats/gcp-vpc/beats-vpc-flow-log-entries.json.log.gz"
    records, documents = read_records(path), load_documents(path.with_name(f"{path.stem}-expected.json.gz"))
    assert (len(records), len(documents)) == (296, 100)  # Elastic keeps the first 100
    for record, expected in zip(records, documents, strict=False):
        assert select_values(record, ENDPOINTS) == select_values(expected, ECS_ENDPOINTS)
        assert record["src_packets"] == expected["source.packets"]
        header_bytes = {"tcp": 40, "udp": 28, "icmp": 28}[expected["network.transport"]]
        assert record["src_bytes"] == expected["source.bytes"] + header_bytes * expected["source.packets"]
        assert_times_match(record, expected["event.start"], expected["event.end"])


def find_tuples(value):
    """Yield the flow tuples at any depth of an expected document."""
    if isinstance(value, dict) and "tuples" in value:
        yield from map(flatten_record, value["tuples"])
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from find_tuples(child)


@pytest.mark.parametrize("name", ["nsg-test-nsg", "vnet-test-vnet"])
def test_azure_sample_matches_its_expected_file(name, data):
    path = data / f"formats/azure/{name}.log"
    flow_tuples = find_tuples(load_documents(path.with_name(f"{path.name}-expected.json")))
    for record, expected in zip(read_records(path), flow_tuples, strict=True):
        assert select_values(record, ENDPOINTS) == select_values(expected, ECS_ENDPOINTS)
        assert_times_match(record, expected["timestamp"])
        for side, direction in (("src", "sent"), ("dst", "received")):
            packet_count, byte_count = expected[f"packets.{direction}"], expected[f"bytes.{direction}"]
            counts = (packet_count, max(byte_count - 14 * packet_count, 0))
            is_begin = expected.get("flow.state") == "Begin"
            assert (record[f"{side}_packets"], record[f"{side}_bytes"]) == (
                (None, None) if is_begin else counts
            )


@pytest.mark.parametrize(("name", "expected"), [("nsg", (11, 7, 46)), ("vnet", (14, 9, 33))])
def test_azure_blob_sample_joins_its_tuples(name, expected, data):
    flows = flowsift.read_flows(data / f"formats/azure/{name}-blob-testdata.log").to_pydict()
    packet_count = sum(filter(None, flows["src_packets"]))
    assert (len(flows["state"]), flows["state"].count("rejected"), packet_count) == expected


def test_goflow2_sample_matches_its_expected_file(data):
    path = data / "formats/goflow2/integrations-test-goflow2-sflow-sample.log"
    documents = map(flatten_record, load_documents(path.with_name(f"{path.name}-expected.json")))
    # The sample has one record without bytes and one without a source address.
    expected_records = [each for each in documents if each.get("sflow.bytes") and each.get("source.ip")]
    assert len(expected_records) == 10
    for record, expected in zip(read_records(path), expected_records, strict=True):
        if record["protocol"] not in ("tcp", "udp"):
            assert (expected.pop("source.port"), expected.pop("destination.port")) == (0, 0)
        assert select_values(record, ENDPOINTS) == select_values(expected, ECS_ENDPOINTS)
        assert record["src_packets"] * record["sampling_rate"] == expected["network.packets"]
        assert (record["src_bytes"] + 18) * record["sampling_rate"] == expected["network.bytes"]
        assert_times_match(record, expected["@timestamp"], tolerance=1e-3)


def test_nfdump_csv_and_json_match_each_other_and_the_summary(data):
    csv_records, json_records = (
        read_records(data / f"formats/nfdump/nfdump-1.7.1.{suffix}.gz") for suffix in ("csv", "json")
    )
    keys = (*ENDPOINTS, "protocol", "duration", "src_packets", "src_bytes", "tcp_flags", "sensor")
    for csv_record, json_record in zip(csv_records, json_records, strict=True):
        assert select_values(csv_record, keys) == select_values(json_record, keys)
        assert csv_record["start_time"] == json_record["start_time"].replace(microsecond=0)
    totals = [sum(record[key] for record in csv_records) for key in ("src_bytes", "src_packets")]
    assert (len(csv_records), *totals) == (300, 15636, 304)


def test_argus_sample_keeps_its_totals(data):
    path = data / "formats/argus/ctu.binetflow.gz"
    rows = list(csv.DictReader(gzip.decompress(path.read_bytes()).decode().splitlines()))
    for record, row in zip(read_records(path), rows, strict=True):
        assert select_values(record, ("src_ip", "dst_ip")) == (row["SrcAddr"], row["DstAddr"])
        assert record["dst_port"] == (int(row["Dport"]) if row["Proto"] in ("tcp", "udp") else None)
        assert f"{record['start_time']:%Y/%m/%d %H:%M:%S.%f}" == row["StartTime"]
    flows = flowsift.read_flows(path)
    for unit, column in (("packets", "TotPkts"), ("bytes", "TotBytes")):
        total = sum(pa.compute.sum(flows[f"{side}_{unit}"]).as_py() for side in ("src", "dst"))
        assert total == sum(int(row[column]) for row in rows)
