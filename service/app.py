"""The BentoML service. `flowsift serve` and `bentoml serve service.app:Flowsift` both run it.

The supervisor imports this module, runs the preflight checks and starts the workers, which import it again.
Only workers load the engine. `service.worker` describes the path of a request.
"""

from typing import Any

import bentoml
from bentoml.exceptions import BentoMLException
from starlette.types import ASGIApp

from flowsift.errors import FlowsiftError
from flowsift.models.store import ModelStore
from service.core.shared_state import SharedState
from service.runtime import bentoml_adapter
from service.runtime.listeners import resolve_listeners
from service.runtime.preflight import run_preflight
from service.settings import read_settings
lazy from service.worker import Worker

bentoml_adapter.configure_bentoml()
try:
    settings = read_settings()
except FlowsiftError as error:
    raise BentoMLException(str(error)) from None  # `bentoml serve` prints this type without a traceback


def _build_ssl_config() -> dict[str, Any]:
    ciphers = {"ciphers": "ECDHE+AESGCM:ECDHE+CHACHA20"}  # BentoML defaults to the suites of TLS 1.0
    if not (settings.tls_cert and settings.tls_key):
        return ciphers
    files = {"certfile": str(settings.tls_cert.absolute()), "keyfile": str(settings.tls_key.absolute())}
    return {"enabled": True, **files, **ciphers}


@bentoml.service(
    name="flowsift",
    service_class=bentoml_adapter.CustomAsgiService,
    workers=settings.workers,
    http={"host": str(settings.host), "port": settings.port},
    ssl=_build_ssl_config(),
    logging={"access": {"enabled": False, "skip_paths": ["/"]}},
)
class Flowsift:
    """Scores network flows over HTTP and gRPC."""

    worker: Worker

    @bentoml.on_deployment
    def check_deployment() -> None:
        bento = Flowsift.bento  # type: ignore[attr-defined]
        settings.models = settings.models or bentoml_adapter.list_bento_models(bento)
        state = SharedState(bentoml_adapter.get_state_directory())
        try:
            run_preflight(settings, state, bentoml_adapter.select_store(bento))
        except FlowsiftError as error:
            raise BentoMLException(str(error)) from None

    @classmethod
    def create_asgi_app(cls, bentoml_app: ASGIApp, store: ModelStore) -> ASGIApp:
        """Called once in each worker process, before BentoML instantiates this class."""
        state = SharedState(bentoml_adapter.get_state_directory())
        cls.worker = Worker(settings, resolve_listeners(settings), state, store, bentoml_app)
        return cls.worker.asgi_app

    @bentoml.on_startup
    async def start_worker(self) -> None:
        await self.worker.start()

    @bentoml.on_shutdown
    async def stop_worker(self) -> None:
        await self.worker.stop()

    async def __is_alive__(self) -> bool:
        return self.worker.is_alive()

    async def __metrics__(self, content: str) -> str:
        return content + await self.worker.render_drift_metrics()
