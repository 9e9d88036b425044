"""Overrides of BentoML's defaults. Every use of BentoML's private API is in this module."""

import atexit
import logging
import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import bentoml
from bentoml._internal.configuration.containers import BentoMLContainer
from bentoml._internal.log import configure_server_logging
from bentoml._internal.utils import circus
from bentoml._internal.utils.analytics.usage_stats import do_not_track
from starlette.types import ASGIApp
lazy from _bentoml_impl.loader import load
lazy from _bentoml_impl.server import serve_http

from flowsift.models.store import ModelStore

_WORKING_DIRECTORY_VARIABLE = "FLOWSIFT_WORKING_DIRECTORY"


class CustomAsgiService(bentoml.Service):
    """Lets the service class wrap BentoML's ASGI application, whose middleware costs more than scoring."""

    def inject_config(self) -> None:
        super().inject_config()
        get_state_directory()  # replaces BentoML's metrics directory before it is used

    def to_asgi(self, is_main: bool = True) -> ASGIApp:
        # Relative paths in the settings refer to the directory in which the command was started.
        os.chdir(os.environ.get(_WORKING_DIRECTORY_VARIABLE, "."))
        return self.inner.create_asgi_app(super().to_asgi(is_main), select_store(self.bento))


class _InProcessArbiter(circus.Arbiter):
    """Closes the two loopback ports on which BentoML's supervisor accepts unauthenticated commands."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        if not options.get("plugins"):  # `bentoml serve --reload` needs them
            options |= {"endpoint": "inproc://commands", "pubsub_endpoint": "inproc://events"}
        super().__init__(*arguments, **options)


def configure_bentoml() -> None:
    os.environ.setdefault("BENTOML_DO_NOT_TRACK", "true")
    do_not_track.cache_clear()  # `bentoml serve` has already cached the result
    circus.Arbiter = _InProcessArbiter  # type: ignore[misc]
    _redirect_logs_to_stderr()


def run_server(import_path: str, drain_seconds: int) -> None:
    """Run `bentoml serve` in an empty directory, so that no `service.py` can shadow this package."""
    configure_server_logging()
    _redirect_logs_to_stderr()
    logging.getLogger("bentoml").setLevel(logging.WARNING)  # it announces the service before it is ready
    os.environ[_WORKING_DIRECTORY_VARIABLE] = str(Path.cwd())
    os.environ["BENTOML_HOME"] = str(ModelStore().root)  # workers need an absolute path
    with tempfile.TemporaryDirectory() as empty_directory:
        load(import_path, empty_directory).inject_config()  # adds the directory to sys.path
        serve_http(import_path, working_dir=empty_directory, timeout_graceful_shutdown=drain_seconds)


def select_store(bento: bentoml.Bento | None) -> ModelStore:
    """Return the Bento's own store if it contains models, as in an image; otherwise the default store."""
    return ModelStore(bento.path if bento and any(Path(bento.path, "models").glob("*")) else None)


def list_bento_models(bento: bentoml.Bento | None) -> list[str]:
    return [str(model.tag) for model in bento.info.all_models] if bento else []


@cache
def get_state_directory() -> str:
    """Return the directory for metrics and shared state. BentoML's default is shared between services."""
    if bentoml.server_context.worker_index:
        return os.environ["PROMETHEUS_MULTIPROC_DIR"]
    directory = tempfile.mkdtemp(prefix="flowsift-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    BentoMLContainer.prometheus_multiproc_dir.set(directory)
    return directory


def _redirect_logs_to_stderr() -> None:
    """Standard output is reserved for alerts."""
    for handler in logging.getLogger().handlers:
        if handler.name == "tracehandler" and isinstance(handler, logging.StreamHandler):
            handler.setStream(sys.stderr)
    logging.getLogger("service").setLevel(logging.INFO)
    logging.getLogger("uvicorn.access").propagate = False
    logging.getLogger("uvicorn.error").propagate = False
    if bentoml.server_context.worker_index:
        logging.getLogger("bentoml").setLevel(logging.WARNING)
