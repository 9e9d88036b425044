import pytest

from flowsift.flow_store import store
from flowsift.flow_store.queries import FlowReader
from flowsift.flow_store.update import open_detector
from flowsift.triage.findings import read_findings
from tests.helpers.canonical_flows import HOST, REMOTE, make_browsing_flows, make_flow, make_periodic_flows
from tests.helpers.stored_findings import OPTIONS, build_batches

BEACON = [make_flow(0, REMOTE, HOST, 40000, src_port=443, state="unknown"), *make_periodic_flows(30, 299)]
OTHERS = [make_flow(1, dst_port=80), make_flow(2, "10.0.0.6"), *make_browsing_flows("10.0.0.7", 200)]


@pytest.fixture
def detector(sqlite_database, monkeypatch):
    monkeypatch.setattr(store, "ROW_GROUP_ROWS", 50)
    with open_detector(sqlite_database) as opened:
        for records in (BEACON[200:], BEACON[:200] + OTHERS):
            opened.append_records(build_batches(records))
        opened.update_findings(OPTIONS)
        yield opened


def test_queries_return_exactly_the_matching_rows(detector, sqlite_database):
    reader = FlowReader(sqlite_database)
    with sqlite_database.read() as connection:
        (finding_id,) = read_findings(connection)["id"].to_pylist()
    expected_ids = [flow["flow_id"] for flow in reversed(BEACON)]
    for limit in (10, 150, 1000):
        assert reader.read_finding_flows(finding_id, limit)["flow_id"].to_pylist() == expected_ids[:limit]
    peers = reader.read_peers(HOST).to_pylist()
    assert [(row["dst_ip"], row["dst_port"], row["flow_count"]) for row in peers] == [
        (REMOTE, 443, 300),
        (REMOTE, 80, 1),
    ]
    assert sorted(reader.read_clients(REMOTE)["src_ip"].to_pylist()) == [HOST, HOST, "10.0.0.6"]
    assert (
        len(reader.read_finding_flows("unknown"))
        == len(reader.read_peers("10.9.9.9"))
        == len(reader.read_clients(HOST))
        == 0
    )


def test_query_is_repeated_if_the_detector_replaces_a_file(detector, sqlite_database, monkeypatch):
    def update_then_read(*arguments):
        monkeypatch.undo()
        detector.append_records(build_batches([make_flow(3, dst_port=22)]))
        detector.update_findings(OPTIONS)
        return store.FlowStore.read_range(*arguments)

    monkeypatch.setattr(store.FlowStore, "read_range", update_then_read)
    assert len(FlowReader(sqlite_database).read_peers(HOST)) == 3


def test_queries_are_empty_before_the_first_detector(sqlite_database):
    assert len(FlowReader(sqlite_database).read_peers(HOST)) == 0
