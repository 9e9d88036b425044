"""The composition root of a worker process: it constructs the components and starts and stops them.

The path of an HTTP request:

    http.asgi_app       authentication, memory reservation, error statuses, latency metric
    http.routing        path -> handler
    http.v1_routes      body (http.body_reader, http.request_body) in, response out
    core.scorer         small requests through core.batcher, others on core.executor; then flowsift's Detector
    core.ingest         for /ingest only: verdicts -> events -> outputs.dispatcher
    core.storing        for /ingest with a flow store: records -> core.group_commit -> the detector's inbox

runtime.repeated_requests skips the first two for a connection that repeats a /score request's head.
http.v2_routes and grpc.server decode tensors, and reach core.scorer through inference.protocol.
"""

import asyncio
import logging
from functools import partial

from starlette.types import ASGIApp

from flowsift.models.store import ModelStore
from flowsift.outputs.dispatcher import AlertDispatcher
from flowsift.outputs.settings import read_alert_settings
from flowsift.readers.scanning.json_scanner import compile_scanner
from service.core import metrics
from service.core.admission import AdmissionController
from service.core.auth import Authenticator
from service.core.drift_monitor import DriftMonitor
from service.core.executor import ExecutorPool
from service.core.ingest import Ingestor
from service.core.model_registry import ModelRegistry
from service.core.scorer import Scorer
from service.core.shared_state import SharedState
from service.grpc.server import GrpcServer
from service.http.asgi_app import AsgiApplication
from service.http.body_reader import BodyReader
from service.http.openapi import DocumentationRoutes
from service.http.routing import Router
from service.http.v1_routes import V1Routes
from service.http.v2_routes import V2Routes
from service.inference.bytes_tensor import unpack_strings
from service.inference.protocol import InferenceService
from service.runtime.listeners import ListenerConfig
from service.runtime.process_tuning import limit_arrow_threads, tune_interpreter
from service.runtime.supervisor_watchdog import SupervisorWatchdog
from service.runtime.uvicorn_protocol import install_limited_protocol
from service.settings import ServiceSettings

logger = logging.getLogger(__name__)


class Worker:
    """The constructor loads and warms up the models. Each component receives only its own dependencies."""

    def __init__(
        self,
        settings: ServiceSettings,
        listeners: ListenerConfig,
        state: SharedState,
        store: ModelStore,
        bentoml_app: ASGIApp,
    ) -> None:
        self._watchdog = SupervisorWatchdog()
        self._listeners = listeners
        state.register_worker()
        # BentoML does not restart workers inside a container, so the others must report a dead one.
        self.is_alive = partial(state.are_workers_alive, settings.workers)
        limit_arrow_threads()
        install_limited_protocol(settings.client_timeout)

        authenticator = Authenticator(settings)
        authenticator.check_listener(listeners.host)
        admission = AdmissionController(settings.max_pending_bytes)
        executors = ExecutorPool()
        registry = self._model_registry = ModelRegistry(settings.models, state, store)
        self._drift_monitor = DriftMonitor(registry, state)
        scorer = Scorer(
            settings, self._drift_monitor, lambda: admission.is_overloaded() or executors.has_backlog()
        )
        alert_settings = read_alert_settings()
        self._dispatcher = AlertDispatcher(alert_settings)
        ingestor = Ingestor(settings, alert_settings, scorer, executors, self._dispatcher)
        inference = InferenceService(registry, scorer, executors, settings.max_records)

        body_reader = BodyReader(settings, executors)
        router = Router(
            V1Routes(registry, body_reader, scorer, executors, ingestor),
            V2Routes(inference, body_reader, executors),
            DocumentationRoutes(
                registry, requires_token=bool(settings.token), has_store=bool(settings.flow_store)
            ),
        )
        self.asgi_app = AsgiApplication(router, authenticator, admission, registry, bentoml_app)
        self._grpc_server = GrpcServer(settings, authenticator, admission, registry, inference, self.is_alive)

        unpack_strings(b"", 0)  # loads or compiles its kernel
        compile_scanner()
        for name in registry.list_names():
            metrics.initialize_counters(name, registry.get_detector(name).classes, alert_settings.output)

    async def start(self) -> None:
        if self._listeners.grpc_port:
            await self._grpc_server.start(self._listeners)
        tune_interpreter()
        self._background_tasks = asyncio.gather(
            self._model_registry.poll_promotions(),
            self._drift_monitor.publish_periodically(),
            self._watchdog.watch_supervisor(),
        )
        logger.info(
            "Ready: %s at %s", ", ".join(self._model_registry.list_tags()) or "no model", self._listeners
        )

    async def stop(self) -> None:
        if self._listeners.grpc_port:
            await self._grpc_server.stop()
        self._background_tasks.cancel()
        await asyncio.gather(self._background_tasks, return_exceptions=True)
        await self._dispatcher.close()

    async def render_drift_metrics(self) -> str:
        return await self._drift_monitor.render_metrics()
