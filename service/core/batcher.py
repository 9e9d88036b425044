"""Micro-batching: concurrent small requests are scored as one batch.

The batch is scored on the event loop, because a handoff to a thread would cost more than the scoring.
"""

import asyncio
from collections.abc import Callable
from functools import cached_property
from time import perf_counter
from typing import Any, NamedTuple

from flowsift.schema.batch import FlowBatch
from flowsift.scoring.batch_reader import BatchReader
from flowsift.scoring.detector import Detector
from flowsift.scoring.serialization import to_verdict_structs
from flowsift.scoring.verdicts import VerdictBatch

_TARGET_BATCH_RECORDS = 512
_MIN_SCANNED_REQUESTS = 8  # fewer are read faster as dictionaries
# Under overload, a batch waits this many times as long as the last one took, which bounds their CPU share.
_OVERLOAD_DELAY_FACTOR = 40
_MAX_DELAY_SECONDS = 0.25


class ScoredBatch:
    """Verdicts that several requests may share. They are converted to structs at most once."""

    def __init__(self, verdicts: VerdictBatch) -> None:
        self.verdicts = verdicts

    @cached_property
    def structs(self) -> list[Any]:
        return to_verdict_structs(self.verdicts)


class BatchSlice(NamedTuple):
    """One request's rows of a batch."""

    batch: ScoredBatch
    rows: slice


class _PendingRequest(NamedTuple):
    records: list[Any]
    future: asyncio.Future[BatchSlice | None]


class MicroBatcher:
    """Scores the requests of one iteration of the event loop together.

    A result of None means that the request could not share a batch, and has not been scored.
    """

    def __init__(
        self, score_batch: Callable[[Detector, FlowBatch], VerdictBatch], is_overloaded: Callable[[], bool]
    ) -> None:
        self._score_batch = score_batch
        self._is_overloaded = is_overloaded
        # Without a reader, the records are undecoded JSON objects.
        self._pending: dict[tuple[Detector, BatchReader | None], list[_PendingRequest]] = {}
        self._mean_request_count = 0.0  # of recent batches
        self._last_flush_seconds = 0.0

    def submit_records(
        self, detector: Detector, reader: BatchReader | None, records: list[Any]
    ) -> asyncio.Future[BatchSlice | None]:
        """`reader` is the one that `detector.reader` selects for `records`."""
        loop = asyncio.get_running_loop()
        if (requests := self._pending.get((detector, reader))) is None:
            requests = self._pending[detector, reader] = []
            if self._is_overloaded():
                delay = min(_OVERLOAD_DELAY_FACTOR * self._last_flush_seconds, _MAX_DELAY_SECONDS)
                loop.call_later(delay, self._flush_pending, detector, reader)
            else:
                loop.call_soon(self._flush_pending, detector, reader)
        requests.append(_PendingRequest(records, future := loop.create_future()))
        return future

    def submit_object(self, detector: Detector, data: bytes) -> asyncio.Future[BatchSlice | None] | None:
        """Submit undecoded JSON. Return None unless it may be one object, and enough others are expected."""
        if self._mean_request_count < _MIN_SCANNED_REQUESTS or detector.is_canonical:
            return None
        data = data.rstrip(b"\r\n")
        is_object = data.startswith(b"{") and data.endswith(b"}") and b"\n{" not in data
        return self.submit_records(detector, None, [data]) if is_object else None

    def _flush_pending(self, detector: Detector, reader: BatchReader | None) -> None:
        start_time, pending = perf_counter(), self._pending.pop((detector, reader))
        self._mean_request_count += (len(pending) - self._mean_request_count) / 4
        requests: list[_PendingRequest] = []
        record_count = 0
        for request in pending:
            if record_count >= _TARGET_BATCH_RECORDS:
                self._score_requests(detector, reader, requests)
                requests, record_count = [], 0
            requests.append(request)
            record_count += len(request.records)
        self._score_requests(detector, reader, requests)
        self._last_flush_seconds = perf_counter() - start_time

    def _score_requests(
        self, detector: Detector, reader: BatchReader | None, requests: list[_PendingRequest]
    ) -> None:
        try:
            flows = _read_requests(detector, reader, requests)
            batch = None if flows is None else ScoredBatch(self._score_batch(detector, flows))
        except Exception as error:
            if len(requests) > 1:  # retry separately, so that only the request that caused the error fails
                for request in requests:
                    self._score_requests(detector, reader, [request])
            elif not requests[0].future.cancelled():
                requests[0].future.set_exception(error)
            return
        start = 0
        for records, future in requests:
            if not future.cancelled():
                future.set_result(BatchSlice(batch, slice(start, start + len(records))) if batch else None)
            start += len(records)


def _read_requests(
    detector: Detector, reader: BatchReader | None, requests: list[_PendingRequest]
) -> FlowBatch | None:
    records = [record for request in requests for record in request.records]
    if reader is None:
        return detector.reader.scan_objects(records)
    flows = reader.read_records(records, single_source=False)
    if len(requests) > 1 and detector.reader.needs_pairing(flows):
        return None
    return detector.reader.convert_source(flows)
