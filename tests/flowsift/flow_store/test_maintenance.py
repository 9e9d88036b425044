from flowsift.flow_store.update import open_detector
from flowsift.triage import activity, manifest
from tests.helpers.canonical_flows import HOST, make_flow
from tests.helpers.stored_findings import (
    OPTIONS,
    Clock,
    assert_equals_batch_run,
    build_batches,
    make_scan_flows,
)


def list_files(database, *kinds):
    with database.read() as connection:
        return manifest.list_files(connection, *kinds)


def test_expired_flows_close_their_findings(database, tmp_path):
    clock, recent = Clock(), make_scan_flows("10.0.0.6")
    with open_detector(database, str(tmp_path), get_time=clock) as detector:
        for records in (make_scan_flows(), recent):
            detector.append_records(build_batches(records))
            assert detector.update_findings(OPTIONS).closed_count == 0
            clock.advance(days=4)
        assert detector.update_findings(OPTIONS).closed_count == 1
    assert assert_equals_batch_run(database, recent)
    with database.read() as connection:
        assert activity.get_host(connection, HOST)


def test_size_limit_deletes_the_oldest_flows_but_only_after_detection(sqlite_database):
    clock, recent = Clock(), make_scan_flows("10.0.0.6")
    with open_detector(sqlite_database, retention_gib=2**-30, get_time=clock) as detector:
        for records in (make_scan_flows(), recent):
            detector.append_records(build_batches(records))
            assert detector.update_findings(OPTIONS).opened_count == 1
    assert assert_equals_batch_run(sqlite_database, recent)


def test_size_limit_keeps_the_flows_that_fit(sqlite_database):
    clock, scans = Clock(), [make_scan_flows(f"10.0.1.{index}") for index in range(3)]
    with open_detector(sqlite_database, get_time=clock) as detector:
        for records in scans:
            clock.advance(seconds=1)
            detector.append_records(build_batches(records))
        detector.update_findings(OPTIONS)
    limit_gib = (sum(file.size_bytes for file in list_files(sqlite_database)) - 1) / 2**30
    with open_detector(sqlite_database, retention_gib=limit_gib, get_time=clock) as detector:
        detector.update_findings(OPTIONS)
    assert assert_equals_batch_run(sqlite_database, scans[1] + scans[2])


def test_run_that_omits_a_limit_keeps_the_last_one(sqlite_database):
    clock, records = Clock(), make_scan_flows()
    with open_detector(sqlite_database, retention_days=90, get_time=clock) as detector:
        detector.append_records(build_batches(records))
        detector.update_findings(OPTIONS)
    clock.advance(days=30)
    with open_detector(sqlite_database, retention_gib=1, get_time=clock) as detector:
        detector.update_findings(OPTIONS)
    assert assert_equals_batch_run(sqlite_database, records)


def test_compaction_merges_only_files_that_expire_together(sqlite_database):
    clock, records = Clock(), [make_flow(index) for index in range(10)]
    with open_detector(sqlite_database, get_time=clock) as detector:
        for index, record in enumerate(records):
            clock.advance(days=index == 2)
            detector.append_records(build_batches([record]))
        detector.update_findings(OPTIONS)
    assert [file.row_count for file in list_files(sqlite_database, "flows")] == [2, 8]
    assert_equals_batch_run(sqlite_database, records)
