"""The scoring entry point of every transport. It records metrics and drift samples for each verdict."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from flowsift.schema.absent_fields import MIN_TYPICAL_ROWS
from flowsift.schema.batch import FlowBatch
from flowsift.schema.duration_units import MIN_DISTINCT_DURATIONS
from flowsift.schema.layout import Layout
from flowsift.scoring.batch_reader import BatchReader
from flowsift.scoring.detector import Detector
from flowsift.scoring.verdicts import VerdictBatch
from service.core import metrics
from service.core.admission import SMALL_REQUEST_BYTES
from service.core.batcher import BatchSlice, MicroBatcher
from service.core.drift_monitor import DriftMonitor
from service.settings import ServiceSettings

SMALL_REQUEST_RECORDS = 64


class FlowPayload(Protocol):
    """Encoded flow records. `service.http.request_body.RequestBody` implements it."""

    @property
    def data(self) -> bytes: ...

    def decode_records(self, max_records: int) -> list[Any] | None: ...

    def read_batch(self, reader: BatchReader, settings: ServiceSettings) -> FlowBatch: ...


class Scorer:
    """`score_batch` and `score_payload` block, so call them on an ExecutorPool."""

    def __init__(
        self, settings: ServiceSettings, drift_monitor: DriftMonitor, is_overloaded: Callable[[], bool]
    ) -> None:
        self._settings = settings
        self._drift_monitor = drift_monitor
        self.batcher = MicroBatcher(self.score_batch, is_overloaded)

    def score_batch(self, detector: Detector, flows: FlowBatch) -> VerdictBatch:
        verdicts = detector.score_batch(flows)
        metrics.count_verdicts(verdicts)
        self._drift_monitor.sample_verdicts(verdicts)
        return verdicts

    def score_payload(self, detector: Detector, payload: FlowPayload) -> VerdictBatch:
        return self.score_batch(detector, payload.read_batch(detector.reader, self._settings))

    def submit_object(self, detector: Detector, data: bytes) -> asyncio.Future[BatchSlice | None] | None:
        """As `MicroBatcher.submit_object`, within the limit on a body's size."""
        return (
            self.batcher.submit_object(detector, data) if len(data) <= self._settings.max_body_bytes else None
        )

    async def score_small_payload(self, detector: Detector, payload: FlowPayload) -> BatchSlice | None:
        """Score `payload` in a micro-batch. Return None if it cannot share one."""
        if len(payload.data) > SMALL_REQUEST_BYTES:
            return None
        if (future := self.submit_object(detector, payload.data)) and (batch_slice := await future):
            return batch_slice
        if not (records := payload.decode_records(self._settings.max_records)):
            return None
        reader = detector.reader.select_record_reader(records)
        records = list(reader.unwrap_records(records, self._settings.max_records))
        if not 0 < len(records) <= SMALL_REQUEST_RECORDS or _needs_source_checks(reader.layout, records):
            return None
        return await self.batcher.submit_records(detector, reader, records)


def _needs_source_checks(layout: Layout, records: list[Any]) -> bool:
    """Whether a check on all of one sender's records may apply, which a micro-batch would skip."""
    if len(records) < MIN_TYPICAL_ROWS:
        return False
    objects = [record for record in records if type(record) is dict]
    if any(
        rule.typical and not any(each.get(rule.name) for each in objects) for rule in layout.rules.presence
    ):
        return True
    if (converter := layout.rules.check_json_units) is None:
        return False
    # A writer may have converted durations to integer milliseconds.
    integer_count = sum(type(each.get(converter.duration_name)) is int for each in objects)
    return integer_count >= MIN_DISTINCT_DURATIONS


def is_small_request(size_bytes: int, record_count: int) -> bool:
    return size_bytes <= SMALL_REQUEST_BYTES and record_count <= SMALL_REQUEST_RECORDS
