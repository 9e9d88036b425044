"""The detector: read what is new, update the findings, and deliver their events."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import pyarrow as pa

from flowsift.analysis.flow_verdicts import add_canonical_verdicts, check_models_applied
from flowsift.continuous.chunk_records import Increment
from flowsift.continuous.current_settings import CurrentSettings
from flowsift.continuous.delivery import deliver_in_background, deliver_pending_events, register_outputs
from flowsift.continuous.inputs import normalize_location
from flowsift.continuous.monitoring import DetectorCollector, SilenceMonitor, serve_metrics
from flowsift.continuous.reader import SETTLE_SECONDS, InputReader
from flowsift.detection.formatting import format_count
from flowsift.errors import FlowsiftError
from flowsift.flow_store import inbox
from flowsift.flow_store.names import NameUpdate
from flowsift.flow_store.storage import MissingFileError, StorageError
from flowsift.flow_store.update import ContinuousDetector, open_detector
from flowsift.outputs.settings import OutputSettings
from flowsift.triage import manifest
from flowsift.triage.database import Database, DatabaseError, open_database
from flowsift.triage.detector_lock import DetectorRunningError
from flowsift.triage.findings import FindingChanges, read_findings
from flowsift.triage.suppressions import load_allowlist_rules

logger = logging.getLogger(__name__)

TRANSACTION_ROWS = 500_000
IDLE_SECONDS = 60.0
MAX_RETRY_SECONDS = 30
MAX_LISTED_FILES = 20
TOTALS_KEY = "totals"
INBOX_TITLE = "ingested flows"


class StopEvent(Protocol):
    def is_set(self) -> bool: ...
    def wait(self, timeout: float, /) -> bool: ...


@dataclass(frozen=True)
class DetectorSettings:
    paths: Sequence[str] = ()
    database_url: str | None = field(default=None, repr=False)
    store_location: str | None = None
    retention_days: float | None = None  # None keeps the database's current limit
    retention_gib: float | None = None
    local_networks: Sequence[str] = ()
    models: Sequence[str] = ()
    indicators: Sequence[Path] = ()
    allowlist: Path | None = None
    outputs: Mapping[str, OutputSettings] = frozendict()
    interval_seconds: float = 5
    wait: bool = False  # whether to stand by while another detector runs
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None


class RunSummary(NamedTuple):
    findings: pa.Table
    notes: list[str]
    is_complete: bool  # False after a rejected row, unreadable file, unused model or undelivered event


class UpdateCycle:
    """Reads and updates through one open detector. After an error, create a new one."""

    def __init__(
        self,
        database: Database,
        detector: ContinuousDetector,
        current: CurrentSettings,
        settings: DetectorSettings,
        idle_seconds: float = IDLE_SECONDS,
    ) -> None:
        self._database, self._detector, self._current = database, detector, current
        checkpoints = detector.read_checkpoints()
        self._totals = checkpoints.get(TOTALS_KEY, {"rejected_rows": 0, "dns_scopes": []})
        locations = list(map(normalize_location, settings.paths))
        self.reader = InputReader(
            locations, checkpoints, idle_seconds, _list_own_paths(database, detector, settings)
        )
        self.new_flow_count = self.rejected_count = 0
        self.model_error = ""

    def run_update(self, is_stopped: Callable[[], bool] = lambda: False) -> FindingChanges:
        started = time.monotonic()
        self._current.reload_changes(self._detector.store.store_id)
        settings, pending = self._current.settings, Increment()
        annotate = partial(add_canonical_verdicts, settings.flow_models) if settings.flow_models else None
        for increment in self.reader.read_increments(settings.flow_models):
            if is_stopped():
                return FindingChanges()
            if increment.replaced_inputs:  # `pending` may hold their records, from another copy of the file
                self._store_increment(pending, annotate)
                pending = Increment()
            if pending.extend(increment).count_rows() >= TRANSACTION_ROWS:
                self._store_increment(pending, annotate)
                pending = Increment()
        self._store_increment(pending, annotate)
        for content in inbox.consume_batches(self._detector.store.storage, TRANSACTION_ROWS):
            titles = {INBOX_TITLE} if content.records else set()
            increment = Increment(content.records, content.names, content.dns_scopes, layout_titles=titles)
            self._store_increment(increment, annotate)
            if is_stopped():
                return FindingChanges()
        with self._database.read() as connection:
            options = self._current.get_options(load_allowlist_rules(connection))
        changes = self._detector.update_findings(options, rerank=settings.rerank)
        self._check_models()
        details = {
            "model_error": self.model_error,
            "rejected_rows": self._totals["rejected_rows"],
            "unreadable_files": list(self.reader.file_errors.values())[:MAX_LISTED_FILES],
            "models": self._current.model_tags,
            "lag_seconds": round(time.monotonic() - started, 3),
        }
        with self._database.write() as connection:
            manifest.update_detector_status(connection, details=details)
        return changes

    def _check_models(self) -> None:
        """Report a model with a source's own features while no stored flow has come from that source."""
        message = ""
        try:
            if titles := self._totals.get("layout_titles"):
                check_models_applied(self._current.settings.flow_models, titles)
        except FlowsiftError as error:
            if (message := str(error)) != self.model_error:
                logger.error(message)
        self.model_error = message

    def _store_increment(self, increment: Increment, annotate: Callable[[pa.Table], pa.Table] | None) -> None:
        if not (increment.checkpoints or increment.dns_scopes or increment.count_rows()):
            return
        known_scopes = set(self._totals["dns_scopes"])
        scopes = known_scopes | increment.dns_scopes
        self._totals = {
            "rejected_rows": self._totals["rejected_rows"] + len(increment.errors),
            "dns_scopes": sorted(scopes),
            "layout_titles": sorted(increment.layout_titles.union(self._totals.get("layout_titles", ()))),
        }
        self.rejected_count += len(increment.errors)
        self.new_flow_count += self._detector.append_records(
            increment.records,
            increment.checkpoints | {TOTALS_KEY: self._totals},
            annotate,
            NameUpdate(increment.names, scopes, scopes - known_scopes),
            increment.replaced_inputs,
        )


def run_detector_once(settings: DetectorSettings) -> RunSummary:
    current = _load_settings(settings)
    for path in settings.paths:
        if "://" not in path and path != "-" and not Path(path).exists():
            raise FlowsiftError(f"{path}: no such file or directory")
    with _open_state(settings, wait=settings.wait) as (database, detector):
        cycle = UpdateCycle(database, detector, current, settings, SETTLE_SECONDS)
        cycle.run_update()
        if cycle.reader.has_pending_files:  # written a moment ago, or still being written
            time.sleep(SETTLE_SECONDS)
            cycle.run_update()
        is_delivered = deliver_pending_events(database, settings.outputs)
        with database.read() as connection:
            findings, status = read_findings(connection), manifest.get_detector_status(connection)
    assert status
    read = f"Read {format_count(cycle.new_flow_count, 'new flow')}"
    read += f"; {format_count(cycle.rejected_count, 'row')} rejected" if cycle.rejected_count else ""
    notes = [
        f"{read}. The store has {format_count(status.flow_count, 'flow')} "
        f"in {format_count(status.conversation_count, 'conversation')}.",
        f"Local addresses: {status.local_addresses}."
        + ("" if settings.local_networks else " Set --local-network if that is wrong."),
    ]
    return RunSummary(
        findings,
        notes,
        is_delivered and not (cycle.rejected_count or cycle.reader.file_errors or cycle.model_error),
    )


def follow_inputs(settings: DetectorSettings, stop_event: StopEvent) -> None:
    """Update until `stop_event` is set. Database and storage errors are retried."""
    collector, port = DetectorCollector(), settings.metrics_port
    with serve_metrics(collector, settings.metrics_host, port) if port else nullcontext():
        _reopen_after_errors(settings, stop_event, collector)


def _reopen_after_errors(
    settings: DetectorSettings, stop_event: StopEvent, collector: DetectorCollector
) -> None:
    current, retry = _load_settings(settings), _RetryTimer(stop_event)
    is_waiting = settings.wait
    while not stop_event.is_set():
        try:
            with _open_state(settings) as (database, detector):
                is_waiting = True  # the server may keep this session's lock for a while after a failure
                sources = ", ".join(settings.paths) or "ingested and uploaded flows"
                logger.info(f"Following {sources}. Findings are stored in {database.display_url}.")
                with collector.attach_database(database), deliver_in_background(database, settings.outputs):
                    _repeat_updates(settings, database, detector, current, retry)
        except MissingFileError:
            raise
        except (DatabaseError, StorageError, DetectorRunningError) as error:
            if isinstance(error, DetectorRunningError) and not is_waiting:
                raise
            retry.wait_after_error(error)


class _RetryTimer:
    def __init__(self, stop_event: StopEvent) -> None:
        self.stop_event, self._delay_seconds, self._last_error = stop_event, 0, ""

    def wait_after_error(self, error: Exception) -> None:
        self._delay_seconds = min(2 * self._delay_seconds or 1, MAX_RETRY_SECONDS)
        if str(error) != self._last_error:
            logger.error(f"{error}. Detection is paused, and retries until it succeeds.")
        self._last_error = str(error)
        self.stop_event.wait(self._delay_seconds)

    def record_success(self) -> None:
        if self._last_error:
            logger.warning("Detection has resumed.")
        self._delay_seconds, self._last_error = 0, ""


def _repeat_updates(
    settings: DetectorSettings,
    database: Database,
    detector: ContinuousDetector,
    current: CurrentSettings,
    retry: _RetryTimer,
) -> None:
    cycle, silence_monitor = UpdateCycle(database, detector, current, settings), SilenceMonitor()
    while not retry.stop_event.is_set():
        started = time.monotonic()
        try:
            changes = cycle.run_update(retry.stop_event.is_set)
        except MissingFileError:
            raise
        except StorageError as error:  # delivery continues meanwhile
            retry.wait_after_error(error)
            detector.apply_retention()
            cycle = UpdateCycle(database, detector, current, settings)
            continue
        retry.record_success()
        silence_monitor.check_sensors(database, datetime.now(UTC))
        if changes.opened_count or changes.closed_count:
            logger.info(
                f"{format_count(changes.opened_count, 'finding')} opened, {changes.closed_count:,} closed."
            )
        retry.stop_event.wait(max(started + settings.interval_seconds - time.monotonic(), 0))


def _list_own_paths(
    database: Database, detector: ContinuousDetector, settings: DetectorSettings
) -> tuple[str, ...]:
    store, outputs = detector.store.storage.location, settings.outputs.values()
    files = [
        database.sqlite_path,
        *(each.path for each in outputs),
        *(each.dead_letter_path for each in outputs),
    ]
    directory = store.rstrip("/") if "://" in store else Path(store).resolve()
    return f"{directory}/", *(str(path.resolve()) for path in files if path)


def _load_settings(settings: DetectorSettings) -> CurrentSettings:
    return CurrentSettings(settings.local_networks, settings.models, settings.indicators, settings.allowlist)


@contextmanager
def _open_state(
    settings: DetectorSettings, wait: bool = False
) -> Iterator[tuple[Database, ContinuousDetector]]:
    with (
        open_database(settings.database_url) as database,
        open_detector(
            database,
            settings.store_location,
            retention_days=settings.retention_days,
            retention_gib=settings.retention_gib,
            wait=wait,
        ) as detector,
    ):
        # A run without any output, such as one by hand, must not discard the cursors of the usual ones.
        register_outputs(database, list(settings.outputs), remove_others=bool(settings.outputs))
        yield database, detector
