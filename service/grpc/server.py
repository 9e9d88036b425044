"""The Open Inference Protocol over gRPC, with health checks and reflection, on the worker's event loop."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import grpc
import msgspec
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from flowsift.errors import FlowsiftError, LimitExceededError, UnknownModelError
from service.core import metrics
from service.core.admission import SMALL_REQUEST_BYTES, AdmissionController, MemoryReservation
from service.core.auth import Authenticator
from service.core.model_registry import ModelRegistry
from service.errors import OverloadedError, UnauthorizedError
from service.grpc import inference_pb2
from service.grpc.messages import decode_input_tensors, encode_infer_response
from service.inference.protocol import InferenceService, build_server_metadata
from service.runtime.listeners import ListenerConfig
from service.settings import ServiceSettings

logger = logging.getLogger(__name__)

SERVICE_NAME = "inference.GRPCInferenceService"
PROBE_METHODS = ("/grpc.health.v1.Health/", f"/{SERVICE_NAME}/ServerLive", f"/{SERVICE_NAME}/ServerReady")
ERROR_CODES = (
    (UnknownModelError, grpc.StatusCode.NOT_FOUND),
    (LimitExceededError, grpc.StatusCode.RESOURCE_EXHAUSTED),
    (OverloadedError, grpc.StatusCode.UNAVAILABLE),
    (TimeoutError, grpc.StatusCode.DEADLINE_EXCEEDED),
    ((FlowsiftError, DecodeError), grpc.StatusCode.INVALID_ARGUMENT),
)
_MAX_PROBE_CALLS = 8192
_MAX_CALLS_PER_CONNECTION = 500  # further calls queue in the client
_MAX_CONNECTIONS = 4096  # a further client gets UNAVAILABLE
# gRPC answers CANCELLED, which clients do not retry, when its queue of new calls is too long or too old.
# These values disable both checks. The limits on connections and on their calls bound the queue.
_MAX_PENDING_CALLS = _MAX_CONNECTIONS * _MAX_CALLS_PER_CONNECTION
_MAX_PENDING_SECONDS = 86_400
_MAX_CONCURRENT_READS = 16  # the size of a message is unknown until it is in memory
_MEMORY_PER_MESSAGE_BYTE = 3  # serialised, parsed, and as tensors


class GrpcServer:
    def __init__(
        self,
        settings: ServiceSettings,
        authenticator: Authenticator,
        admission: AdmissionController,
        model_registry: ModelRegistry,
        inference: InferenceService,
        is_alive: Callable[[], bool],
    ) -> None:
        self._settings = settings
        self._authenticator = authenticator
        self._admission = admission
        self._model_registry = model_registry
        self._inference = inference
        self._is_alive = is_alive
        self._read_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_READS)
        self._last_reservations: dict[str, int] = {}  # bytes, by the client's address and port

    async def start(self, listeners: ListenerConfig) -> None:
        """The gRPC objects are created here, because they bind to the running event loop."""
        options = {
            "grpc.so_reuseport": 1,
            # Otherwise flow-control windows grow until queued calls buffer whole messages, unaccounted.
            "grpc.http2.bdp_probe": 0,
            "grpc.max_concurrent_streams": _MAX_CALLS_PER_CONNECTION,
            "grpc.server.max_pending_requests": _MAX_PENDING_CALLS,
            "grpc.server.max_pending_requests_hard_limit": _MAX_PENDING_CALLS,
            "grpc.server_max_unrequested_time_in_server": _MAX_PENDING_SECONDS,
            "grpc.max_allowed_incoming_connections": _MAX_CONNECTIONS,
            "grpc.enable_channelz": 0,
            "grpc.http2.max_frame_size": 2**20,
            "grpc.max_receive_message_length": self._settings.max_body_bytes,
            "grpc.server_handshake_timeout_ms": int(1000 * self._settings.client_timeout),
        }
        self._health = health.aio.HealthServicer()
        self._server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(SERVICE_NAME, self._build_handlers())],
            interceptors=[_AuthInterceptor(self._authenticator)],
            options=list(options.items()),
            # Admission control rejects inference calls before this limit does, and with a retryable code.
            maximum_concurrent_rpcs=_MAX_PROBE_CALLS
            + self._settings.max_pending_bytes // SMALL_REQUEST_BYTES,
        )
        logging.getLogger("grpc._cython.cygrpc").addFilter(_should_log_record)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection(
            [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server
        )
        address = listeners.format_address(listeners.grpc_port)
        if listeners.tls_cert and listeners.tls_key:
            key_and_cert = Path(listeners.tls_key).read_bytes(), Path(listeners.tls_cert).read_bytes()
            self._server.add_secure_port(address, grpc.ssl_server_credentials([key_and_cert]))
        else:
            self._server.add_insecure_port(address)
        await self._health.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()

    async def stop(self) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(self._settings.client_timeout)

    def _build_handlers(self) -> dict[str, grpc.RpcMethodHandler]:
        registry = self._model_registry
        methods: dict[str, Callable[[Any], object]] = {
            "ServerLive": lambda _: {"live": self._is_alive()},
            "ServerReady": lambda _: {"ready": True},
            "ServerMetadata": lambda _: build_server_metadata(),
            "ModelReady": lambda request: {"ready": registry.has_model(request.name, request.version)},
            "ModelMetadata": lambda request: self._inference.build_model_metadata(
                registry.get_detector(request.name, request.version)
            ),
        }
        handlers = {name: _build_unary_handler(name, method) for name, method in methods.items()}
        # A client stream is identical on the wire, and lets the handler decide when to read the message.
        return {**handlers, "ModelInfer": grpc.stream_unary_rpc_method_handler(self._handle_infer)}

    async def _handle_infer(self, _: AsyncIterator[bytes], context: grpc.aio.ServicerContext) -> bytes:
        start_time, status = perf_counter(), grpc.StatusCode.CANCELLED
        try:
            with self._admission.create_reservation() as reservation:
                response = await self._score_message(await self._read_message(context, reservation))
            status = grpc.StatusCode.OK
        except Exception as error:
            status, response = _set_error_status(context, error), b""
        finally:
            metrics.observe_request("grpc", status.name, perf_counter() - start_time)
        return response

    async def _read_message(self, context: grpc.aio.ServicerContext, reservation: MemoryReservation) -> bytes:
        """A message's size is unknown before it is read, so the connection's previous one stands for it."""
        peer, timeout = context.peer(), self._settings.client_timeout
        reservation.admit_request(self._last_reservations.get(peer, 0))
        reservation.reserve_bytes(SMALL_REQUEST_BYTES)  # gRPC buffers the start of the message
        try:
            async with asyncio.timeout(timeout):
                await self._read_semaphore.acquire()
        except TimeoutError:
            raise OverloadedError(
                f"The service is overloaded: the call was queued for {timeout:g} s. Retry shortly."
            ) from None
        try:
            async with asyncio.timeout(timeout):
                message = await context.read()
        finally:
            self._read_semaphore.release()
        if message is grpc.aio.EOF:
            raise LimitExceededError(
                "No complete message was received. "
                f"The limit is FLOWSIFT_MAX_BODY_BYTES={self._settings.max_body_bytes}."
            )
        if len(self._last_reservations) >= _MAX_CONNECTIONS:
            self._last_reservations.clear()
        self._last_reservations[peer] = size_bytes = _MEMORY_PER_MESSAGE_BYTE * len(message)
        reservation.reserve_bytes(size_bytes)
        return message

    async def _score_message(self, message: bytes) -> bytes:
        request = inference_pb2.ModelInferRequest.FromString(message)
        detector = self._model_registry.get_detector(request.model_name, request.model_version)
        return await self._inference.run_inference(
            detector,
            decode_input_tensors(request),
            [output.name for output in request.outputs],
            len(message),
            partial(encode_infer_response, request, detector.tag),
        )


class _AuthInterceptor(grpc.aio.ServerInterceptor):
    """Authenticates every call except the probes, before its message is read."""

    def __init__(self, authenticator: Authenticator) -> None:
        self._authenticator = authenticator

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        try:
            if not handler_call_details.method.startswith(PROBE_METHODS):
                metadata = dict(handler_call_details.invocation_metadata)
                self._authenticator.check_token(metadata.get("authorization", "").encode(errors="replace"))
        except UnauthorizedError as error:
            details = str(error)

            async def reject_call(_: object, context: grpc.aio.ServicerContext) -> None:
                metrics.observe_request("grpc", "UNAUTHENTICATED", 0)
                await context.abort(grpc.StatusCode.UNAUTHENTICATED, details)

            return grpc.stream_stream_rpc_method_handler(reject_call)
        return await continuation(handler_call_details)


def _should_log_record(record: logging.LogRecord) -> bool:
    """gRPC logs a subclass of InternalError whenever a client disconnects while its response is sent."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))


def _build_unary_handler(name: str, method: Callable[[Any], object]) -> grpc.RpcMethodHandler:
    """`method` maps the request message to the fields of the response, as a dict or a struct."""
    request_type = getattr(inference_pb2, f"{name}Request")
    response_type = getattr(inference_pb2, f"{name}Response")

    async def handle_call(message: bytes, context: grpc.aio.ServicerContext) -> bytes:
        try:
            fields = msgspec.to_builtins(method(request_type.FromString(message)))
            return response_type(**fields).SerializeToString()
        except Exception as error:
            _set_error_status(context, error)
            return b""

    return grpc.unary_unary_rpc_method_handler(handle_call)


def _set_error_status(context: grpc.aio.ServicerContext, error: Exception) -> grpc.StatusCode:
    code = next((code for types, code in ERROR_CODES if isinstance(error, types)), grpc.StatusCode.INTERNAL)
    context.set_code(code)
    if code is grpc.StatusCode.INTERNAL:
        logger.error("A gRPC call failed", exc_info=error)
    else:
        context.set_details(str(error))
    if isinstance(error, OverloadedError):
        context.set_trailing_metadata([("grpc-retry-pushback-ms", str(1000 * error.retry_after_seconds))])
    return code
