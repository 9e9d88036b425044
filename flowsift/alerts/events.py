"""Encode attack verdicts as SIEM events, for the service and for `flowsift score --alerts`."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, partial
from itertools import repeat
from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np

from flowsift.alerts import ecs, ocsf
from flowsift.alerts.aggregation import aggregate_alerts, select_rows
from flowsift.alerts.alert import AlertColumns, RejectedRecordsEvent, split_by_structure
from flowsift.alerts.allowlist import FixedAllowlist
from flowsift.alerts.identity import compute_batch_digest, compute_shifted_id
from flowsift.alerts.rejections import build_rejected_body_event, build_rejected_records_event
from flowsift.runtime.json_columns import encode_rows
from flowsift.schema.connection_view import build_connection_table
from flowsift.scoring.verdicts import VerdictBatch

EVENT_FORMATS = frozendict({"ocsf": ocsf, "ecs": ecs})
DEFAULT_BUCKET_SECONDS = 300


class EncodedEvent(NamedTuple):
    id: str
    time: int  # creation time, in milliseconds since 1970
    json: bytes


@dataclass
class AlertCounts:
    alerts: int = 0
    allowlisted: int = 0  # attack flows that the allowlist suppressed


@dataclass
class EventBatch(AlertCounts):
    items: list[EncodedEvent] = field(default_factory=list)


@dataclass
class CollectedEvents:
    """The events of one batch, in no format yet. A worker sends them to the process that writes them."""

    model: str
    created: int
    has_row_numbers: bool  # whether the records are numbered in their file, in contrast to their batch
    alerts: AlertColumns = field(default_factory=dict)
    allowlisted: int = 0
    rejection: RejectedRecordsEvent | None = None

    def shift_rows(self, offset: int) -> None:
        """Account for `offset` earlier records in the file, which were unknown while the batch was scored."""
        if not offset:
            return
        record_offset = 0 if self.has_row_numbers else offset
        if alerts := self.alerts:
            alerts["record"] = [record + record_offset for record in alerts["record"]]
            for index in np.flatnonzero(alerts["is_batch_scoped"]).tolist():
                alerts["id"][index] = compute_shifted_id(alerts["id"][index], offset)
        if rejection := self.rejection:
            rejection.id = compute_shifted_id(rejection.id, offset)
            for example in rejection.examples:
                example["record"] += record_offset

    def encode_events(self, format: str) -> EventBatch:
        ids = self.alerts.get("id", [])
        texts = np.empty(len(ids), object)
        for indices, alerts in split_by_structure(self.alerts, self.model, self.created) if ids else ():
            texts[indices] = list(encode_rows(EVENT_FORMATS[format].build_alert_event(alerts)))
        items = list(map(EncodedEvent._make, zip(ids, repeat(self.created), texts.tolist())))
        if self.rejection:
            items.append(_encode_rejection(self.rejection, format))
        return EventBatch(len(ids), self.allowlisted, items)


def _get_time_ms() -> int:
    return time.time_ns() // 1_000_000


def _encode_rejection(rejection: RejectedRecordsEvent, format: str) -> EncodedEvent:
    document = EVENT_FORMATS[format].build_rejection_event(rejection)
    return EncodedEvent(rejection.id, rejection.time, msgspec.json.encode(document))


def collect_events(
    verdicts: VerdictBatch,
    allowlist: FixedAllowlist | None = None,
    bucket_seconds: int = DEFAULT_BUCKET_SECONDS,
    request_body: bytes = b"",
) -> CollectedEvents:
    """Collect one alert per attacking source and class, and one event for all rejected records.

    `request_body` holds the records of `verdicts`. It distinguishes the ids of events without a flow time.
    """
    flows, now = verdicts.flows, _get_time_ms()
    get_batch_digest = cache(partial(compute_batch_digest, flows, request_body))
    events = CollectedEvents(verdicts.model, now, flows.row_numbers is not None)
    rows = flows.remove_repeats(np.flatnonzero(verdicts.attack))
    if len(rows):
        connections = select_rows(build_connection_table(flows), rows)
        if allowlist:
            today = datetime.fromtimestamp(now / 1000, UTC).date()
            allowed = allowlist.match_rows(connections, verdicts.label[rows], verdicts.classes, today)
            events.allowlisted = int(allowed.sum())
            rows, connections = rows[~allowed], connections.filter(~allowed)
        if len(rows):
            events.alerts = aggregate_alerts(
                verdicts, rows, connections, now, bucket_seconds, get_batch_digest
            )
    if flows.errors:
        events.rejection = build_rejected_records_event(verdicts, now, get_batch_digest())
    return events


def build_events(
    verdicts: VerdictBatch,
    format: str,
    allowlist: FixedAllowlist | None = None,
    bucket_seconds: int = DEFAULT_BUCKET_SECONDS,
    request_body: bytes = b"",
) -> EventBatch:
    """Return the encoded events of `collect_events`: the alerts, then any event for rejected records."""
    return collect_events(verdicts, allowlist, bucket_seconds, request_body).encode_events(format)


def build_unreadable_body_events(model: str, error: str, body: bytes, format: str) -> EventBatch:
    """Build the single event for a request whose body could not be parsed."""
    rejection = build_rejected_body_event(model, error, body, _get_time_ms())
    return EventBatch(items=[_encode_rejection(rejection, format)])


def write_alerts(
    batches: Iterable[tuple[int, CollectedEvents]], stream: BinaryIO, format: str
) -> AlertCounts:
    """Write JSON Lines. Each batch comes with the number of its first record."""
    total = AlertCounts()
    for first_row, collected in batches:
        collected.shift_rows(first_row - 1)
        events = collected.encode_events(format)
        stream.write(b"".join(event.json + b"\n" for event in events.items))
        stream.flush()
        total.alerts += events.alerts
        total.allowlisted += events.allowlisted
    return total
