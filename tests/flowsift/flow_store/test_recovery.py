import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from flowsift.flow_store import inbox
from flowsift.flow_store.storage import MissingFileError, StorageError
from flowsift.flow_store.update import open_detector
from flowsift.triage.database import DatabaseError, open_database
from flowsift.triage.detector_lock import DetectorRunningError
from tests.helpers.stored_findings import OPTIONS, assert_equals_batch_run, build_batches, make_scan_flows

STOP_BEFORE_COMMIT = """
import sys, pyarrow as pa
from flowsift.flow_store.store import StoreTransaction
from flowsift.flow_store.update import open_detector
from flowsift.triage.database import open_database

StoreTransaction.commit = lambda transaction: (print("staged", flush=True), sys.stdin.read())
with open_database(sys.argv[1]) as database, open_detector(database, sys.argv[2]) as detector:
    detector.append_records([pa.record_batch({"src_ip": ["10.0.0.1"], "dst_ip": ["10.0.0.2"]})], {"log": 1})
"""
WRITE_AS_REPLICA = """
import sys
sys.modules.update(dict.fromkeys(["duckdb", "sqlalchemy", "alembic", "platformdirs"]))
import pyarrow as pa
from flowsift.flow_store import inbox, storage

records = pa.record_batch({"src_ip": ["10.0.0.1"], "dst_ip": ["10.0.0.2"]})
inbox.write_requests(storage.Storage(sys.argv[1]), [inbox.encode_records(records)])
"""


@contextmanager
def limit_file_size(size_bytes):
    """Writes then fail in the kernel, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_killed_detector_leaves_no_lock_file_or_checkpoint(database, database_url, tmp_path):
    command = [sys.executable, "-c", STOP_BEFORE_COMMIT, database_url, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"staged\n"
        with pytest.raises(DetectorRunningError), open_detector(database):
            pass
        process.send_signal(signal.SIGKILL)
    assert list(tmp_path.glob("*/*.parquet"))
    with open_detector(database, wait=True) as detector:
        assert detector.read_checkpoints() == {}
    assert list(tmp_path.glob("*/*")) == []


def test_full_store_is_an_error_and_a_retry_succeeds(sqlite_database):
    records = make_scan_flows()
    with open_detector(sqlite_database) as detector:
        with pytest.raises(StorageError, match="too large"), limit_file_size(2000):
            detector.append_records(build_batches(records), {"log": 1})
        assert detector.read_checkpoints() == {}
        assert detector.store.storage.list_files(detector.store.store_id) == {}
        detector.append_records(build_batches(records), {"log": 1})
        detector.update_findings(OPTIONS)
    assert assert_equals_batch_run(sqlite_database, records)


def test_full_database_is_an_error_and_a_retry_succeeds(sqlite_database):
    records = make_scan_flows()
    with open_detector(sqlite_database) as detector:
        detector.append_records(build_batches(records))
        with pytest.raises(DatabaseError, match="disk"), limit_file_size(100_000):  # the journal is larger
            detector.update_findings(OPTIONS)
        assert detector.update_findings(OPTIONS).event_count == 1
    assert assert_equals_batch_run(sqlite_database, records)


def test_replica_needs_no_database_and_a_damaged_batch_blocks_no_other(sqlite_database, tmp_path):
    subprocess.run([sys.executable, "-c", WRITE_AS_REPLICA, tmp_path / "store"], check=True)
    with open_detector(sqlite_database, str(tmp_path / "store")) as detector:
        damaged = (
            tmp_path
            / "store"
            / inbox.write_requests(
                detector.store.storage, [inbox.encode_records(*build_batches(make_scan_flows()))]
            )
        )
        damaged.write_bytes(damaged.read_bytes()[:100])
        contents = inbox.consume_batches(detector.store.storage, max_rows=1000)
        assert sum(detector.append_records(content.records) for content in contents) == 1
    assert not damaged.exists() and (tmp_path / "store" / "rejected" / damaged.name).exists()


def test_mismatched_database_and_store_delete_nothing(tmp_path):
    records, store = make_scan_flows(), str(tmp_path / "store")
    with (
        open_database(str(tmp_path / "first.db")) as first,
        open_database(str(tmp_path / "second.db")) as second,
    ):
        with open_detector(first, store) as detector:
            detector.append_records(build_batches(records))
        with open_detector(second, store):
            pass
        with (
            pytest.raises(MissingFileError, match="lacks 1 files"),
            open_detector(first, str(tmp_path / "other")),
        ):
            pass
        with open_detector(first) as detector:
            detector.update_findings(OPTIONS)
        assert assert_equals_batch_run(first, records)


def test_copy_of_the_data_directory_is_independent(tmp_path):
    records = make_scan_flows()
    with open_database(str(tmp_path / "original" / "a.db")) as database, open_detector(database) as detector:
        detector.append_records(build_batches(records))
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    original_files = set(tmp_path.glob("original/**/*.parquet"))
    with open_database(str(tmp_path / "copy" / "a.db")) as database, open_detector(database) as detector:
        detector.update_findings(OPTIONS)
        assert assert_equals_batch_run(database, records)
    assert set(tmp_path.glob("original/**/*.parquet")) == original_files
