import random
from contextlib import contextmanager
from itertools import batched

import pyarrow as pa
import pytest

from flowsift.detection.conversations import summarize_flows
from flowsift.detection.pipeline import DetectionOptions
from flowsift.flow_store import conversations, inbox, maintenance
from flowsift.flow_store.keys import compute_connection_keys, compute_flow_pair_keys
from flowsift.flow_store.queries import FlowReader
from flowsift.flow_store.storage import Storage
from flowsift.flow_store.update import open_detector
from flowsift.schema.records import RecordType
from flowsift.triage import activity, manifest, outbox
from flowsift.triage.detector_lock import DetectorLock
from tests.helpers.canonical_flows import (
    HOST,
    REMOTE,
    build_flow_table,
    make_browsing_flows,
    make_flow,
    make_periodic_flows,
)
from tests.helpers.record_factories import make_reply, make_request
from tests.helpers.stored_findings import (
    NOW,
    OPTIONS,
    assert_equals_batch_run,
    build_batches,
    make_scan_flows,
    read_stored_flows,
    sum_hourly_counts,
)


class SimulatedCrash(BaseException):
    """No handler catches it, as after SIGKILL."""


def make_mixed_records(draw):
    records = make_scan_flows(ports=range(1, 150)) + make_browsing_flows("10.0.0.6", 100)
    for flow in make_periodic_flows(30, 200, domain="c2.example"):  # one channel on several addresses
        records.append(flow | {"dst_ip": f"203.0.113.{draw.randrange(1, 5)}"})
    records += [make_flow(index, dst_ip=f"203.0.113.{index}", domain="other.example") for index in (1, 2)]
    records.append(make_flow(5, REMOTE, HOST, 40000, src_port=443, state="unknown"))  # detection reverses it
    for index in range(60):
        ports = (draw.randrange(40000, 40005), 443)
        records.append(draw.choice([make_request, make_reply])(index * 20, draw.randrange(60), ports))
    for index in range(4):
        final = make_flow(index, "10.0.0.7", duration=90_000, src_bytes=10**6)
        records += [
            final | {"record_type": RecordType.SNAPSHOT, "duration": hours * 3600} for hours in (10, 20)
        ]
        records += [final] * (index % 2)
    draw.shuffle(records)
    return records


def inject_crashes(patch, draw):
    """Crash just before or after commits, file writes and deletions."""

    def crash_randomly():
        if draw.random() < 0.012:
            raise SimulatedCrash

    def wrap_method(method):
        def call_method(*arguments):
            crash_randomly()
            method(*arguments)
            crash_randomly()

        return call_method

    @contextmanager
    def write(lock, original=DetectorLock.write):
        with original(lock) as connection:
            yield connection
            crash_randomly()
        crash_randomly()

    patch.setattr(DetectorLock, "write", write)
    for name in ("write_file", "delete_file"):
        patch.setattr(Storage, name, wrap_method(getattr(Storage, name)))


@pytest.mark.parametrize("seed", range(2))
def test_updates_with_crashes_equal_one_batch_run(database, tmp_path, monkeypatch, seed):
    draw = random.Random(seed)
    records = make_mixed_records(draw)
    chunks = list(batched(records, 110, strict=False))
    monkeypatch.setattr(conversations, "MAX_SHARD_FLOWS", 300)
    monkeypatch.setattr(maintenance, "MERGE_FILE_COUNT", 2)
    crash_count = 0
    with monkeypatch.context() as patch:
        inject_crashes(patch, draw)
        while True:
            try:
                with open_detector(database, str(tmp_path)) as detector:
                    for index in range(detector.read_checkpoints().get("log", 0), len(chunks)):
                        detector.append_records(build_batches(chunks[index]), {"log": index + 1})
                        detector.update_findings(OPTIONS)
                    detector.update_findings(OPTIONS)
                break
            except SimulatedCrash:
                crash_count += 1
    assert crash_count > 0
    findings = assert_equals_batch_run(database, records)
    assert {finding["type"] for finding in findings} >= {"port_scan", "beacon"}
    assert sum_hourly_counts(database) == len(read_stored_flows(database))
    with database.write() as connection:
        assert {file.name for file in manifest.list_files(connection)} == {
            path.name for path in tmp_path.glob("*/*")
        }
        outbox.register_output(connection, "siem")
        open_ids = set()
        for event in outbox.list_pending_events(connection, "siem"):
            assert (event.finding["id"] in open_ids) == (event.kind != "opened")
            (open_ids.remove if event.kind == "closed" else open_ids.add)(event.finding["id"])
    assert open_ids >= {finding["id"] for finding in findings if finding["score"] >= 0.5}


def test_update_aggregates_only_the_new_flows(sqlite_database, monkeypatch):
    def count_flows(engine, flows):
        row_counts.append(len(flows))
        return summarize_flows(engine, flows)

    beacon = make_periodic_flows(30, 300, domain="c2.example")
    records = [flow | {"dst_ip": f"203.0.113.{index % 3}"} for index, flow in enumerate(beacon)]
    records += make_browsing_flows()
    row_counts = []
    monkeypatch.setattr(conversations, "summarize_flows", count_flows)
    late_flow = make_flow(
        9, dst_ip="203.0.113.0", domain="other.example"
    )  # takes one address out of the channel
    with open_detector(sqlite_database) as detector:
        for chunk in (records, [late_flow], []):
            detector.append_records(build_batches(chunk))
            detector.update_findings(OPTIONS)
    assert row_counts == [900, 1]
    assert_equals_batch_run(sqlite_database, [*records, late_flow])


def test_changed_options_apply_without_new_flows(sqlite_database):
    with open_detector(sqlite_database) as detector:
        detector.append_records(build_batches(make_scan_flows()))
        assert detector.update_findings(OPTIONS).opened_count == 1
        options = DetectionOptions(match_allowlist=lambda rows: [True] * len(rows))
        assert detector.update_findings(options).closed_count == 1


@pytest.mark.parametrize("is_bucket", [False, True])
def test_retried_batches_count_once(sqlite_database, tmp_path, request, is_bucket):
    location = request.getfixturevalue("bucket_url") if is_bucket else str(tmp_path / "store")
    records = [make_request(), make_request(), make_reply(), *make_scan_flows(sensor="edge")]
    replica = Storage(location)
    with open_detector(sqlite_database, location, get_time=lambda: NOW) as detector:
        for deliveries in ([records[:100]] * 2, [records[:100], records[50:]], [records]):
            names = {
                inbox.write_requests(replica, [inbox.encode_records(*build_batches(chunk))])
                for chunk in deliveries
            }
            assert len(names) == len(set(map(len, deliveries)))
            # A retry may share a group commit with its original.
            inbox.write_requests(replica, [inbox.encode_records(*build_batches(deliveries[0]))] * 2)
            for content in inbox.consume_batches(replica, max_rows=1000):
                detector.append_records(content.records)
        detector.update_findings(OPTIONS)
    (finding,) = assert_equals_batch_run(sqlite_database, records)
    assert len(FlowReader(sqlite_database).read_finding_flows(finding["id"])) == 300
    assert inbox.list_batches(replica) == {}
    assert sum_hourly_counts(sqlite_database) == 301
    with sqlite_database.read() as connection:
        assert activity.list_sensors(connection) == [("", NOW), ("edge", NOW)]


def test_annotations_reach_assembled_flows(sqlite_database):
    def classify_flows(flows):
        return flows.append_column("predicted_class", pa.repeat("botnet", len(flows)))

    with open_detector(sqlite_database) as detector:
        for record in (make_request(), make_reply()):
            detector.append_records(build_batches([record]), annotate_flows=classify_flows)
    (flow,) = pa.concat_tables(FlowReader(sqlite_database).read_all_flows()).to_pylist()
    assert (flow["predicted_class"], flow["dst_bytes"]) == ("botnet", 700)


def test_unusual_values_do_not_block_updates(database, tmp_path):
    untimed = make_scan_flows("10.0.0.9", start_time=None)
    records = [*untimed, make_flow(0, start_time=2**62), make_flow(0, None), make_flow(0, "not an address")]
    records += make_scan_flows(sensor="\0" + random.Random(0).randbytes(4000).hex(), domain="a\0b")
    with open_detector(database, str(tmp_path)) as detector:
        assert detector.append_records(build_batches(records)) == 602
        assert detector.append_records(build_batches(records)) == 0
        assert detector.update_findings(OPTIONS).opened_count == 2


def test_host_record_keeps_its_extremes(database, tmp_path):
    flows = [make_flow(seconds) for seconds in (50, 10, 90, 60)]
    with open_detector(database, str(tmp_path)) as detector:
        for flow in flows:
            detector.append_records(build_batches([flow]))
    with database.read() as connection:
        host = activity.get_host(connection, REMOTE)
    assert [time.timestamp() * 1e6 for time in (host.first_seen, host.last_seen)] == [
        flow["start_time"] for flow in flows[1:3]
    ]


def test_stored_keys_never_change():
    flows = build_flow_table(
        [make_flow(0, src_port=40000), make_flow(0, REMOTE, HOST, 40000, src_port=443, state="unknown")]
    )
    assert compute_flow_pair_keys(flows).tolist() == [0x2193058ABB0E5871] * 2
    assert compute_connection_keys(flows).tolist() == [0x68053EC826FD6FCE] * 2
