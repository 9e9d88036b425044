import random
from ipaddress import ip_network

import pyarrow as pa

from flowsift.connections.name_records import NameTables
from flowsift.connections.names import DNS_ANSWER_SCHEMA, SERVER_NAME_SCHEMA, NameIndex
from flowsift.detection.indicators import Indicators
from flowsift.detection.pipeline import DetectionOptions, detect_in_flows
from flowsift.flow_store import redetection
from flowsift.flow_store.names import NameUpdate
from flowsift.flow_store.store import FlowStore
from flowsift.flow_store.update import open_detector
from flowsift.schema.records import RecordType
from flowsift.triage.findings import read_findings
from tests.helpers.canonical_flows import (
    HOST,
    REMOTE,
    SERVER,
    START_SECONDS,
    build_flow_table,
    make_flow,
    make_periodic_flows,
)
from tests.helpers.stored_findings import build_batches, make_scan_flows, read_stored_flows

LISTED, PUBLIC_HOST = "198.51.100.66", "192.0.2.10"


def test_other_sources_flows_update_a_finding(sqlite_database, monkeypatch):
    def count_sources(engine, *arguments, original=redetection.create_context_table):
        examined.append({row[0] for row in engine.sql("SELECT src_ip FROM examined").fetchall()})
        original(engine, *arguments)

    examined = []
    monkeypatch.setattr(redetection, "create_context_table", count_sources)
    options = DetectionOptions(indicators=Indicators((ip_network(LISTED),)))
    beacon = make_periodic_flows(30, 300, dst_port=4444, flow_id=None)
    pings = make_periodic_flows(
        30, 900, src_ip="10.0.0.8", dst_ip="198.51.100.1", dst_port=None, protocol="icmp"
    )
    steps = [
        [
            make_flow(0, "10.0.0.7", SERVER),
            *beacon,
            *pings,
            *make_scan_flows("10.0.0.6"),
            *make_scan_flows(PUBLIC_HOST, "198.51.100.2"),
        ],
        # The beacon's destination gains a client, and the pings become replies.
        [
            make_flow(50, "10.0.0.7"),
            make_flow(20, "198.51.100.1", "10.0.0.8"),
            make_flow(60, "10.0.0.9", LISTED),
        ],
        # One indicator finding has both directions. Detection counts a reassembled copy of a flow once.
        [make_flow(70, LISTED, "10.0.0.9"), beacon[5] | {"record_type": RecordType.SNAPSHOT}],
        [make_flow(80, "10.0.0.7", PUBLIC_HOST, dst_local=True)],
    ]
    with open_detector(sqlite_database) as detector:
        for step in steps:
            detector.append_records(build_batches(step))
            detector.update_findings(options)
            expected = detect_in_flows([read_stored_flows(sqlite_database)], options).findings
            with sqlite_database.read() as connection:
                assert read_findings(connection).to_pylist() == expected.to_pylist()
    assert ["10.0.0.6" in sources for sources in examined] == [True, False, False, True]


def test_names_in_any_order_equal_one_index(sqlite_database):
    draw = random.Random(0)
    clients, addresses = [HOST, SERVER, "10.0.0.6"], [f"203.0.113.{index}" for index in range(6)]
    flows = [make_flow(draw.randrange(30), draw.choice(clients), draw.choice(addresses)) for _ in range(120)]
    answers = [
        {
            "time": (START_SECONDS + draw.randrange(30)) * 10**6,
            "client_ip": draw.choice([*clients, None]),
            "answer_ip": draw.choice(addresses),
            "domain": draw.choice(
                [f"n{index}.example", f"n{index}.example", REMOTE]
            ),  # an address is no name
        }
        for index in range(48)
    ]
    names = [{"flow_id": flow["flow_id"], "domain": "tls.example"} for flow in draw.sample(flows, 12)]
    answers, names = (
        pa.Table.from_pylist(answers, DNS_ANSWER_SCHEMA),
        pa.Table.from_pylist(names, SERVER_NAME_SCHEMA),
    )
    (batch,) = build_flow_table(flows).to_batches()
    with open_detector(sqlite_database) as detector:
        for index in range(4):
            tables = NameTables(
                dns_answers=answers.slice(12 * index, 12), server_names=names.slice(3 * index, 3)
            )
            records = batch.slice(30 * index, 30).append_column("name_scope", pa.repeat("edge", 30))
            detector.append_records([records], names=NameUpdate([tables], ["edge"]))
    expected = NameIndex(answers, names).fill_names(batch).sort_by("flow_id")
    assert read_stored_flows(sqlite_database).sort_by("flow_id").to_pylist() == expected.to_pylist()


def test_names_of_new_flows_read_no_earlier_file(sqlite_database, monkeypatch):
    def append_named_flow(seconds):
        flow = make_flow(seconds)
        names = pa.table([[flow["flow_id"]], ["tls.example"]], SERVER_NAME_SCHEMA)
        (batch,) = build_flow_table([flow]).to_batches()
        records = batch.append_column("name_scope", pa.repeat("edge", 1))
        detector.append_records([records], names=NameUpdate([NameTables(server_names=names)]))

    def record_file(store, file, original=FlowStore.open_file):
        opened_names[-1].add(file.name)
        return original(store, file)

    opened_names = []
    monkeypatch.setattr(FlowStore, "open_file", record_file)
    with open_detector(sqlite_database) as detector:
        for seconds in range(4):
            opened_names.append(set())
            append_named_flow(seconds)
    assert list(map(len, opened_names)) == [1, 2, 2, 2]  # the new names, and the flows not yet indexed
