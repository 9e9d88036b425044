"""The ingest transaction: store flows or deliver their events, and only then acknowledge the request."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated

import msgspec
import numpy as np

from flowsift.alerts.allowlist import Allowlist
from flowsift.alerts.events import EventBatch, build_events, build_unreadable_body_events
from flowsift.errors import (
    AllSkippedError,
    DeliveryError,
    FlowsiftError,
    UnknownModelError,
    UnsupportedInputError,
)
from flowsift.outputs.dispatcher import AlertDispatcher
from flowsift.outputs.settings import AlertSettings
from flowsift.schema.events import format_all_skipped
from flowsift.scoring.detector import Detector
from service.core import metrics
from service.core.admission import MemoryReservation
from service.core.executor import ExecutorPool
from service.core.scorer import FlowPayload, Scorer
from service.errors import OverloadedError, StoreUnavailableError
from service.settings import ServiceSettings
lazy from flowsift.flow_store.storage import Storage
lazy from service.core.group_commit import GroupCommitter
lazy from service.core.storing import RequestEncoder

MAX_SENSOR_NAME_LENGTH = 200
Count = Annotated[int, msgspec.Meta(ge=0)]


class Receipt(msgspec.Struct):
    """The acknowledgement of an ingest request whose flows were stored, or whose alerts were delivered."""

    model: str | None
    flows: Count
    attacks: Count
    rejected: Count
    skipped: Count
    alerts: Count
    allowed: Count


class Ingestor:
    def __init__(
        self,
        settings: ServiceSettings,
        alert_settings: AlertSettings,
        scorer: Scorer,
        executors: ExecutorPool,
        dispatcher: AlertDispatcher,
    ) -> None:
        self._allowlist = Allowlist(alert_settings.allowlist) if alert_settings.allowlist else None
        self._bucket_seconds = alert_settings.bucket_seconds
        self._settings = settings
        self._scorer = scorer
        self._executors = executors
        self._dispatcher = dispatcher
        self._has_store, self._has_flow_alerts = bool(settings.flow_store), settings.flow_alerts
        if settings.flow_store:
            self._encoder = RequestEncoder(settings, scorer)
            self._committer = GroupCommitter(Storage(settings.flow_store), settings.client_timeout)

    async def ingest_flows(
        self,
        detector: Detector | None,
        pending_body: Awaitable[bytes],
        parse_body: Callable[[bytes], FlowPayload],
        reservation: MemoryReservation,
        sensor: str = "",
    ) -> Receipt:
        """Receiving and parsing the body are part of the transaction, because their errors become events."""
        if not (detector or self._has_store):
            raise UnknownModelError("/v1/ingest needs FLOWSIFT_FLOW_STORE. Use /v1/models/NAME/ingest.")
        body = b""
        try:
            body = await pending_body
            if detector and not self._has_store:
                receipt, events = await self._score_payload(detector, parse_body(body))
            else:
                receipt, events = await self._store_payload(detector, parse_body(body), sensor)
        except OverloadedError, StoreUnavailableError, AllSkippedError:
            # No event: the shipper retries after a 503, and batches without flows are routine.
            raise
        except FlowsiftError as error:
            # The shipper will drop the batch and discard the response, so report the error to the output.
            await self._deliver_events(self._build_error_events(detector, str(error), body))
            raise
        if events.items:
            reservation.force_reserve_bytes(len(body) + sum(len(event.json) for event in events.items))
            await self._deliver_events(events)
        return receipt

    async def _store_payload(
        self, detector: Detector | None, payload: FlowPayload, sensor: str
    ) -> tuple[Receipt, EventBatch]:
        """Verdicts are stored with the flows, and reach the SIEM as the detector's findings."""
        if len(sensor) > MAX_SENSOR_NAME_LENGTH or not sensor.isprintable():
            raise FlowsiftError(
                f"The query parameter `sensor` is {sensor[:40]!r}; "
                f"expected at most {MAX_SENSOR_NAME_LENGTH} printable characters."
            )
        encode = partial(
            self._encoder.encode_request, payload, None if self._has_flow_alerts else detector, sensor
        )
        try:
            request = await self._executors.run_job(encode, len(payload.data))
        except UnsupportedInputError:
            if not detector:
                raise
            # Flows without addresses or times never reach the detector, so alerts are their only output.
            return await self._score_payload(detector, payload)
        if request.data:
            await self._committer.commit_request(request.data)
            metrics.STORED_RECORDS.inc(request.flow_count)
        if detector and self._has_flow_alerts and request.flow_count + request.rejected_count:
            return await self._score_payload(detector, payload)
        receipt = Receipt(
            request.model_tag,
            flows=request.flow_count,
            attacks=request.attack_count,
            rejected=request.rejected_count,
            skipped=request.skipped_count,
            alerts=0,
            allowed=0,
        )
        if request.first_error:
            return receipt, self._build_error_events(detector, request.first_error, payload.data)
        return receipt, EventBatch()

    def _build_error_events(self, detector: Detector | None, message: str, body: bytes) -> EventBatch:
        model_tag = detector.tag if detector else "none"
        return build_unreadable_body_events(model_tag, message, body, self._dispatcher.event_format)

    async def _score_payload(self, detector: Detector, payload: FlowPayload) -> tuple[Receipt, EventBatch]:
        if batch_slice := await self._scorer.score_small_payload(detector, payload):
            verdicts, rows = batch_slice.batch.verdicts, batch_slice.rows
            if not verdicts.label[rows].any():  # all benign
                flow_count = len(verdicts.flows.remove_repeats(np.arange(rows.start, rows.stop)))
                receipt = Receipt(
                    detector.tag, flows=flow_count, attacks=0, rejected=0, skipped=0, alerts=0, allowed=0
                )
                return receipt, EventBatch()

        def score_and_build_events() -> tuple[Receipt, EventBatch]:
            if batch_slice:
                # Event ids must not depend on other requests, so score again, without counting in metrics.
                verdicts = detector.score_batch(payload.read_batch(detector.reader, self._settings))
            else:
                verdicts = self._scorer.score_payload(detector, payload)
            flows = verdicts.flows
            if flows.skipped and len(flows.skipped) == len(flows):
                raise AllSkippedError(format_all_skipped(len(flows), flows.skipped[0]))
            events = build_events(
                verdicts, self._dispatcher.event_format, self._allowlist, self._bucket_seconds, payload.data
            )
            receipt = Receipt(
                detector.tag,
                flows=len(flows.remove_repeats(flows.valid_rows)),
                attacks=len(flows.remove_repeats(np.flatnonzero(verdicts.attack))),
                rejected=len(flows.errors),
                skipped=len(flows.skipped),
                alerts=events.alerts,
                allowed=events.allowlisted,
            )
            return receipt, events

        return await self._executors.run_job(score_and_build_events, len(payload.data))

    async def _deliver_events(self, events: EventBatch) -> None:
        output_name = self._dispatcher.output_name
        try:
            dead_letters = await self._dispatcher.deliver_events(events.items)
        except DeliveryError:
            metrics.DELIVERY_FAILURES.labels(output_name).inc()
            raise
        metrics.DEAD_LETTERS.labels(output_name).inc(len(dead_letters))
        dead_letter_ids = {letter.event.id for letter in dead_letters}
        metrics.ALERTS.labels(output_name).inc(
            sum(event.id not in dead_letter_ids for event in events.items[: events.alerts])
        )
