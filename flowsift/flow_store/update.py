"""The one process that stores flows and turns them into findings."""

import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import groupby
from operator import attrgetter
from typing import Any

import pyarrow as pa

from flowsift.detection.findings import Severity
from flowsift.detection.pipeline import DetectionOptions
from flowsift.errors import FlowsiftError
from flowsift.flow_store.appending import FlowAnnotator, append_records
from flowsift.flow_store.conversations import (
    compute_aggregation_version,
    has_pending_changes,
    refresh_conversations,
)
from flowsift.flow_store.maintenance import (
    RETAINED_KINDS,
    RetentionPolicy,
    build_retention_policy,
    delete_expired_rows,
    list_expired_files,
    merge_files,
    plan_compaction,
)
from flowsift.flow_store.names import NameUpdate, store_names
from flowsift.flow_store.redetection import DetectionState, redetect_findings
from flowsift.flow_store.series import has_excess_series
from flowsift.flow_store.storage import MissingFileError, Storage
from flowsift.flow_store.store import INCOMING_RECORD_SCHEMA, FlowStore, StoreTransaction, delete_orphans
from flowsift.schema.records import conform_batch
from flowsift.triage import activity, manifest
from flowsift.triage.database import Database, DatabaseError, get_data_directory
from flowsift.triage.detector_lock import DetectorLock, acquire_detector_lock
from flowsift.triage.findings import DEFAULT_MIN_EVENT_SEVERITY, FindingChanges, synchronize_findings
from flowsift.triage.tables import detector_status, upsert_rows


class ContinuousDetector:
    """Not thread-safe. After an error, repeat from `read_checkpoints`; after DatabaseError, open it again."""

    def __init__(
        self,
        lock: DetectorLock,
        store: FlowStore,
        retention: RetentionPolicy,
        get_time: Callable[[], datetime],
    ) -> None:
        self.store, self._lock, self._retention, self._get_time = store, lock, retention, get_time
        self._applied_settings: tuple[DetectionOptions, Severity, object] | None = None
        self._state: DetectionState | None = None  # valid for `_applied_settings`

    def read_checkpoints(self) -> dict[str, Any]:
        with self._lock.write() as connection:
            return manifest.read_checkpoints(connection)

    def append_records(
        self,
        batches: Iterable[pa.RecordBatch],
        checkpoints: Mapping[str, Any] = frozendict(),
        annotate_flows: FlowAnnotator | None = None,
        names: NameUpdate | None = None,
        replaced_inputs: Collection[str] = (),
    ) -> int:
        """Commit records and their inputs' positions together. Return the change in the flow count.

        `batches` have any of the columns of INCOMING_RECORD_SCHEMA. They are all held in memory.
        The stored partial records whose `input_name` is among `replaced_inputs` are removed first.
        """
        merged = (pa.concat_batches(list(group)) for _, group in groupby(batches, attrgetter("schema")))
        records = pa.Table.from_batches(
            (conform_batch(batch, INCOMING_RECORD_SCHEMA) for batch in merged), INCOMING_RECORD_SCHEMA
        )
        names = names or NameUpdate()
        with self._begin_transaction() as transaction:
            store_names(transaction, names)
            added, replaced = append_records(
                transaction, records.combine_chunks(), annotate_flows, names.dns_scopes, replaced_inputs
            )
            with transaction.commit() as connection:
                manifest.save_checkpoints(connection, checkpoints, transaction.now)
                activity.record_sensor_activity(connection, records, transaction.now)
                activity.record_flow_counts(connection, added, replaced)
                activity.record_hosts(connection, added, transaction.now)
        return len(added) - len(replaced)

    def update_findings(
        self,
        options: DetectionOptions,
        min_event_severity: Severity = DEFAULT_MIN_EVENT_SEVERITY,
        rerank: Callable[[pa.Table], pa.Table] = lambda findings: findings,
    ) -> FindingChanges:
        """Apply retention, then make the open findings equal one batch run over the retained flows."""
        started = time.monotonic()
        self.apply_retention()
        changes, status = FindingChanges(), dict[str, Any]()
        with self._begin_transaction() as transaction:
            with self._lock.write() as connection:
                stored_status = manifest.get_detector_status(connection)
            is_rebuild = (
                not stored_status
                or stored_status.aggregation_version != compute_aggregation_version()
                or has_excess_series(transaction)
            )
            result = None
            if (
                is_rebuild
                or has_pending_changes(transaction)
                or self._applied_settings != (options, min_event_severity, rerank)
            ):
                changed_keys = refresh_conversations(transaction, is_rebuild=is_rebuild)
                has_same_options = self._applied_settings and self._applied_settings[0] == options
                previous = self._state if has_same_options and not is_rebuild else None
                result = redetect_findings(transaction, options, previous, changed_keys)
                findings = rerank(result.findings)
                transaction.remove_files(transaction.list_files("members"))
                transaction.add_file("members", result.members)
            with transaction.commit() as connection:
                if result:
                    changes = synchronize_findings(connection, findings, transaction.now, min_event_severity)
                    status = {
                        "aggregation_version": compute_aggregation_version(),
                        "flow_count": result.flow_count,
                        "conversation_count": result.conversation_count,
                        "local_addresses": result.local_addresses,
                        "update_seconds": time.monotonic() - started,
                    }
                manifest.mark_files_analyzed(connection)
                manifest.update_detector_status(connection, last_success_at=transaction.now, **status)
                self._applied_settings = None  # until the commit is known to have succeeded
        self._applied_settings, self._state = (options, min_event_severity, rerank), result or self._state
        self.compact_files()
        pa.default_memory_pool().release_unused()
        return changes

    def apply_retention(self) -> None:
        """This writes no file, so it can free space when the store's disk is full."""
        with self._begin_transaction() as transaction:
            if expired_files := list_expired_files(transaction, self._retention):
                transaction.remove_files(expired_files)
                with transaction.commit() as connection:
                    manifest.update_detector_status(connection, aggregation_version=None)
        if expired_files or self._applied_settings is None:
            with self._lock.write() as connection:
                delete_expired_rows(connection, self._retention, transaction.now)

    def compact_files(self) -> None:
        with self._begin_transaction() as transaction:
            groups = plan_compaction(transaction, self._retention)
        for files in groups:
            with self._begin_transaction() as transaction:
                merge_files(transaction, files)
                with transaction.commit():
                    pass

    @contextmanager
    def _begin_transaction(self) -> Iterator[StoreTransaction]:
        try:
            yield StoreTransaction(self.store, self._lock, self._get_time())
        except FlowsiftError as error:
            # Only the manifest knows whether a commit that reported an error took effect.
            with suppress(FlowsiftError):
                delete_orphans(self.store, self._lock)
            with suppress(DatabaseError), self._lock.write() as connection:
                manifest.update_detector_status(
                    connection, last_error=str(error), last_error_at=self._get_time()
                )
            raise


@contextmanager
def open_detector(
    database: Database,
    store_location: str | None = None,
    *,
    retention_days: float | None = None,
    retention_gib: float | None = None,
    wait: bool = False,
    get_time: Callable[[], datetime] = lambda: datetime.now(UTC),
) -> Iterator[ContinuousDetector]:
    """Take the detector lock, and remove what a killed detector left.

    `store_location` defaults to the one last used, or else a directory beside the SQLite file.
    The retention limits default to the last ones given, so that omitting one deletes no flows.
    """
    with acquire_detector_lock(database, wait=wait) as lock:
        store = _open_store(lock, store_location)
        delete_orphans(store, lock)
        retention = _save_retention(lock, retention_days=retention_days, retention_gib=retention_gib)
        yield ContinuousDetector(lock, store, retention, get_time)


def _save_retention(lock: DetectorLock, **limits: float | None) -> RetentionPolicy:
    with lock.write() as connection:
        if given_limits := {name: value for name, value in limits.items() if value is not None}:
            manifest.update_detector_status(connection, **given_limits)
        return build_retention_policy(manifest.get_detector_status(connection))


def _open_store(lock: DetectorLock, location: str | None) -> FlowStore:
    sqlite_path = lock.database.sqlite_path
    default_location = f"{sqlite_path}-flows" if sqlite_path else str(get_data_directory() / "flows")
    with lock.write() as connection:
        status = manifest.get_detector_status(connection)
        if status and not location:
            # A SQLite file that was moved or copied with its store must not change the original store.
            is_beside_database = sqlite_path and Storage(default_location).list_files(status.store_id)
            location = default_location if is_beside_database else status.store_location
        storage = Storage(location or default_location)
        store = FlowStore(storage, status.store_id if status else secrets.token_hex(8))
        stored_names = storage.list_files(store.store_id)
        missing = [
            file
            for file in manifest.list_files(connection)
            if f"{store.store_id}/{file.name}" not in stored_names
        ]
        if lost := [file for file in missing if file.kind in RETAINED_KINDS]:
            raise MissingFileError(
                f"flow store {storage.location} lacks {len(lost)} files that database "
                f"{lock.database.display_url} lists, such as {store.store_id}/{lost[0].name}; "
                "expected the store that this database was used with, from the same backup"
            )
        upsert_rows(
            connection,
            detector_status,
            [{"id": 1, "store_id": store.store_id, "store_location": storage.location}],
        )
        if missing:  # derived files, which the next update rebuilds
            manifest.replace_files(connection, missing, [])
            manifest.update_detector_status(connection, aggregation_version=None)
    return store
