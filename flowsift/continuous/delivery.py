"""Deliver the outbox to each output from its own thread, so that one that is down delays no other."""

import asyncio
import logging
import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from flowsift.alerts.events import EncodedEvent
from flowsift.alerts.finding_alert import FindingAlert, FindingChange
from flowsift.alerts.finding_events import encode_finding_event
from flowsift.errors import DeliveryError, FlowsiftError
from flowsift.outputs.dispatcher import AlertDispatcher
from flowsift.outputs.registry import create_output
from flowsift.outputs.settings import VARIABLE_PREFIX, AlertSettings, OutputSettings
from flowsift.runtime.environment_settings import read_environment_settings
from flowsift.triage import outbox
from flowsift.triage.database import Database, DatabaseError
from flowsift.triage.findings import build_finding_table

logger = logging.getLogger(__name__)

DEFAULT_OUTPUT_NAME = "default"
OUTPUT_NAMES_VARIABLE = f"{VARIABLE_PREFIX}OUTPUTS"
POLL_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 60
CHANGES: frozendict[str, FindingChange] = frozendict(
    opened="opened", severity_rose="escalated", closed="closed"
)


def read_output_settings() -> dict[str, OutputSettings]:
    """Return the outputs that the environment configures, by the names of their cursors."""
    names = os.environ.get(OUTPUT_NAMES_VARIABLE, "").lower().replace(",", " ").split()
    outputs: dict[str, OutputSettings] = {}
    for name in (DEFAULT_OUTPUT_NAME, *names):
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise FlowsiftError(f"{OUTPUT_NAMES_VARIABLE}: expected names of letters, digits and underscores")
        settings = read_environment_settings(AlertSettings, _get_prefix(name))
        if name in names and "output" not in settings.model_fields_set:
            raise FlowsiftError(f"{OUTPUT_NAMES_VARIABLE} lists {name}; set {_get_prefix(name)}OUTPUT too")
        if settings.model_fields_set & OutputSettings.model_fields.keys():
            try:
                create_output(settings)
            except FlowsiftError as error:
                raise FlowsiftError(_describe_error(name, error)) from None
            outputs[name] = settings
    return outputs


class OutputWorker(threading.Thread):
    """With `is_retrying` it runs until `stop_event` is set; otherwise until it is done or fails."""

    def __init__(self, database: Database, name: str, settings: OutputSettings, is_retrying: bool) -> None:
        super().__init__(name=name, daemon=True)
        self.stop_event, self.is_complete = threading.Event(), False
        self._database, self._settings, self._is_retrying = database, settings, is_retrying

    def run(self) -> None:
        dispatcher = AlertDispatcher(self._settings, f"The events for {self.name} stay in the outbox.")
        delay_seconds = POLL_SECONDS
        with asyncio.Runner() as runner:
            while True:
                try:
                    has_more = self._deliver_batch(runner, dispatcher)
                except Exception as error:  # the thread must outlive any failure
                    self._record_error(error)
                    has_more, delay_seconds = False, min(2 * delay_seconds, MAX_BACKOFF_SECONDS)
                else:
                    self.is_complete, delay_seconds = not has_more, POLL_SECONDS
                if not (has_more or self._is_retrying) or self.stop_event.wait(
                    0 if has_more else delay_seconds
                ):
                    break
            runner.run(dispatcher.close())

    def _deliver_batch(self, runner: asyncio.Runner, dispatcher: AlertDispatcher) -> bool:
        with self._database.read() as connection:
            rows = outbox.list_pending_events(connection, self.name)
        if rows:
            runner.run(dispatcher.deliver_events(_encode_events(rows, dispatcher.event_format)))
            with self._database.write() as connection:
                outbox.acknowledge_events(connection, self.name, rows[-1].id)
        return bool(rows)

    def _record_error(self, error: Exception) -> None:
        if not isinstance(error, FlowsiftError):  # its text may hold a secret
            error = DeliveryError(f"Delivery to {self.name} failed with {type(error).__name__}.")
            logger.error(str(error))
        with suppress(DatabaseError), self._database.write() as connection:
            outbox.record_delivery_error(connection, self.name, _describe_error(self.name, error))


def register_outputs(database: Database, names: Sequence[str], *, remove_others: bool) -> None:
    with database.write() as connection:
        for row in outbox.list_outputs(connection) if remove_others else ():
            if row.output_name not in names:
                logger.warning(
                    f"The output {row.output_name} is no longer configured; "
                    f"it is removed, with {row.pending_count:,} events undelivered."
                )
                outbox.remove_output(connection, row.output_name)
        for name in names:
            outbox.register_output(connection, name)


@contextmanager
def deliver_in_background(database: Database, outputs: Mapping[str, OutputSettings]) -> Iterator[None]:
    workers = _start_workers(database, outputs, is_retrying=True)
    try:
        yield
    finally:
        for worker in workers:
            worker.stop_event.set()
        for worker in workers:
            worker.join()


def deliver_pending_events(database: Database, outputs: Mapping[str, OutputSettings]) -> bool:
    """Return whether every output received all its events."""
    workers = _start_workers(database, outputs, is_retrying=False)
    for worker in workers:
        worker.join()
    return all(worker.is_complete for worker in workers)


def _start_workers(
    database: Database, outputs: Mapping[str, OutputSettings], *, is_retrying: bool
) -> list[OutputWorker]:
    workers = [OutputWorker(database, name, settings, is_retrying) for name, settings in outputs.items()]
    for worker in workers:
        worker.start()
    return workers


def _encode_events(rows: Sequence[sa.Row], event_format: str) -> list[EncodedEvent]:
    """A retry sends the same bytes, so a receiver can discard it by its id."""
    findings = build_finding_table([row.finding for row in rows]).to_pylist()
    alerts = (
        FindingAlert(finding, round(row.created_at.timestamp() * 1000), CHANGES[row.kind], row.id)
        for row, finding in zip(rows, findings, strict=True)
    )
    return [encode_finding_event(alert, event_format) for alert in alerts]


def _get_prefix(name: str) -> str:
    return VARIABLE_PREFIX if name == DEFAULT_OUTPUT_NAME else f"{VARIABLE_PREFIX}{name.upper()}_"


def _describe_error(name: str, error: Exception) -> str:
    return str(error).replace(VARIABLE_PREFIX, _get_prefix(name))
