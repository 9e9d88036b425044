"""Runs once in the supervisor: validates the configuration and prepares the workers' environment."""

import os

from flowsift.errors import FlowsiftError
from flowsift.models.store import ModelStore
from flowsift.runtime.cpu_limits import get_cpu_limit
from service.core.auth import Authenticator
from service.core.shared_state import SharedState
from service.runtime.listeners import resolve_listeners
from service.settings import ServiceSettings
lazy from flowsift.alerts.allowlist import Allowlist
lazy from flowsift.flow_store.storage import Storage
lazy from flowsift.outputs.dispatcher import AlertDispatcher
lazy from flowsift.outputs.settings import read_alert_settings


def run_preflight(settings: ServiceSettings, state: SharedState, store: ModelStore) -> None:
    listeners = resolve_listeners(settings)
    Authenticator(settings).check_listener(listeners.host)
    if settings.flow_store:
        # Validates the location, and makes a relative path independent of the workers' directory.
        os.environ["FLOWSIFT_FLOW_STORE"] = Storage(settings.flow_store).location
    elif not settings.models:
        raise FlowsiftError(
            "No model is set. Use --model or FLOWSIFT_MODELS. See `flowsift models list`. "
            "To store flows without a model, use --flow-store."
        )
    for model in settings.models:
        stored = store.resolve_model(model)
        stored.read_bundle()
        state.pin_model(model, stored.tag)
    check_alert_settings()
    listeners.check_available()
    _export_worker_environment(settings)


def check_alert_settings() -> None:
    """The constructors validate their input and open no connection."""
    alert_settings = read_alert_settings()
    AlertDispatcher(alert_settings)
    if alert_settings.allowlist:
        Allowlist(alert_settings.allowlist)


def _export_worker_environment(settings: ServiceSettings) -> None:
    os.environ["FLOWSIFT_MODELS"] = ",".join(settings.models)
    os.environ["FLOWSIFT_WORKERS"] = str(settings.workers)  # its default depends on FLOWSIFT_THREADS
    os.environ["FLOWSIFT_THREADS"] = str(max(1, get_cpu_limit() // settings.workers))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("MALLOC_ARENA_MAX", "1")  # per-thread arenas grow under load
    for name, path in (("FLOWSIFT_TLS_CERT", settings.tls_cert), ("FLOWSIFT_TLS_KEY", settings.tls_key)):
        if path:
            os.environ[name] = str(path.absolute())
