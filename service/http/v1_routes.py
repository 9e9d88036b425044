"""The /v1 routes: content negotiation for scoring and ingesting flow records."""

import asyncio
from functools import partial
from time import perf_counter
from typing import Any

import pyarrow as pa

from flowsift.scoring.detector import Detector
from flowsift.scoring.serialization import to_verdict_records, to_verdict_structs, to_verdict_table
from flowsift.scoring.verdicts import VerdictBatch
from service.core import metrics
from service.core.batcher import BatchSlice
from service.core.executor import ExecutorPool
from service.core.ingest import Ingestor
from service.core.model_registry import ModelRegistry
from service.core.scorer import Scorer
from service.http.arrow_body import write_arrow
from service.http.body_format import BodyFormat
from service.http.body_reader import BodyReader
from service.http.request_body import parse_request_body
from service.http.request_response import (
    ARROW_MEDIA_TYPE,
    JSON_ENCODER,
    JSON_MEDIA_TYPE,
    NDJSON_MEDIA_TYPE,
    Request,
    Response,
    build_json_response,
)
from service.http.schemas import ServedModel
from service.runtime.repeated_requests import Responder

_REASONS_COST_FACTOR = 10  # the approximate cost of computing reasons, relative to scoring


class V1Routes:
    def __init__(
        self,
        model_registry: ModelRegistry,
        body_reader: BodyReader,
        scorer: Scorer,
        executors: ExecutorPool,
        ingestor: Ingestor,
    ) -> None:
        self._model_registry = model_registry
        self._body_reader = body_reader
        self._scorer = scorer
        self._executors = executors
        self._ingestor = ingestor

    async def handle_list_models(self, request: Request) -> Response:
        return build_json_response(
            [
                ServedModel(detector.tag, detector.layout.name, list(detector.manifest.classes))
                for detector in self._model_registry.list_detectors()
            ]
        )

    async def handle_score(self, request: Request, detector: Detector) -> Response:
        with_reasons, accept = request.get_boolean_parameter("reasons"), request.headers.get(b"accept", b"")
        data = await self._body_reader.read_body(request)
        body = parse_request_body(data, request.headers.get(b"content-type", b""))
        as_arrow = ARROW_MEDIA_TYPE in accept or (body.format is BodyFormat.ARROW and b"json" not in accept)
        if not (with_reasons or as_arrow) and (
            batch_slice := await self._scorer.score_small_payload(detector, body)
        ):
            batch, rows = batch_slice
            if body.format in (BodyFormat.JSON_OBJECTS, BodyFormat.JSON_LINES) and data.startswith(b"{"):
                request.register_body_handler(
                    partial(self._score_object, request.model_key, body.format, accept)
                )
            return _build_records_response(batch.structs[rows], body.format, accept)

        def score_and_encode() -> Response:
            verdicts = self._scorer.score_payload(detector, body)
            if as_arrow:
                return Response(write_arrow(_build_verdict_table(verdicts, with_reasons)), ARROW_MEDIA_TYPE)
            return _build_records_response(to_verdict_structs(verdicts, with_reasons), body.format, accept)

        cost_factor = _REASONS_COST_FACTOR if with_reasons else 1
        return await self._executors.run_job(score_and_encode, len(body.data) * cost_factor)

    def _score_object(
        self,
        model_key: tuple[str, ...],
        body_format: BodyFormat,
        accept: bytes,
        body: bytes,
        respond: Responder,
    ) -> bool:
        """A BodyHandler for `handle_score`. The model is looked up again, to follow promotions."""
        if not self._model_registry.has_model(*model_key):  # a promotion replaced the requested version
            return False
        start_time = perf_counter()

        def send_response(future: asyncio.Future[BatchSlice | None]) -> None:
            if future.exception() or not (batch_slice := future.result()):
                return respond(None)
            batch, rows = batch_slice
            response = _build_records_response(batch.structs[rows], body_format, accept)
            metrics.observe_request("score", response.status, perf_counter() - start_time)
            respond((response.status, response.list_headers(), response.body))

        if future := self._scorer.submit_object(self._model_registry.get_detector(*model_key), body):
            future.add_done_callback(send_response)
        return future is not None

    async def handle_ingest(self, request: Request, detector: Detector | None = None) -> Response:
        receipt = await self._ingestor.ingest_flows(
            detector,
            self._body_reader.read_body(request),
            lambda data: parse_request_body(data, request.headers.get(b"content-type", b"")),
            request.reservation,
            request.get_parameter("sensor"),
        )
        return build_json_response(receipt)


def _build_records_response(records: list[Any], request_format: BodyFormat, accept: bytes) -> Response:
    """Mirror the request: one object for one object, JSON Lines for lines, otherwise an array."""
    if request_format is BodyFormat.JSON_OBJECTS and len(records) == 1:
        is_error = type(records[0]) is dict and "error" in records[0]
        return build_json_response(records[0], 422 if is_error else 200)
    if (
        request_format is BodyFormat.JSON_LINES
        or request_format is BodyFormat.JSON_OBJECTS
        or (NDJSON_MEDIA_TYPE in accept and JSON_MEDIA_TYPE not in accept)
    ):
        return Response(JSON_ENCODER.encode_lines(records), NDJSON_MEDIA_TYPE)
    return Response(JSON_ENCODER.encode(records))


def _build_verdict_table(verdicts: VerdictBatch, with_reasons: bool) -> pa.Table:
    if not with_reasons:
        return to_verdict_table(verdicts)
    row_reasons = [record.get("reasons") for record in to_verdict_records(verdicts, reasons=True)]
    texts = [None if reasons is None else JSON_ENCODER.encode(reasons).decode() for reasons in row_reasons]
    return to_verdict_table(verdicts).append_column("reasons", pa.array(texts, pa.string()))
