"""The models that a worker serves. A model given without a version is reloaded when it is promoted."""

import asyncio
import logging
import time

from flowsift.connections.conversion import warm_up_pairing
from flowsift.errors import UnknownModelError
from flowsift.models.store import ModelStore
from flowsift.models.tag import ModelTag
from flowsift.schema.connection_view import build_connection_table
from flowsift.scoring.detector import Detector
from flowsift.scoring.serialization import to_verdict_records, to_verdict_table
from service.core import metrics
from service.core.example_flow import build_example_flow
from service.core.shared_state import SharedState

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 1
RETRY_SECONDS = 30


class ModelRegistry:
    def __init__(self, models: list[str], state: SharedState, store: ModelStore) -> None:
        self._store = store
        self._state = state
        tags = {model: state.get_pinned_tag(model) for model in models}
        loaded = {tag: _load_detector(store, tag) for tag in set(tags.values())}
        self._detectors = {model: loaded[tag] for model, tag in tags.items()}
        self._retry_at: dict[str, float] = {}
        self._rebuild_lookup()

    def get_detector(self, name: str, version: str = "") -> Detector:
        key = _format_lookup_key(name, version)
        if detector := self._lookup.get(key):
            return detector
        raise UnknownModelError(f"{key[:100]!r} is not served. Served models: {', '.join(self.list_tags())}.")

    def has_model(self, name: str, version: str = "") -> bool:
        return _format_lookup_key(name, version) in self._lookup

    def list_detectors(self) -> list[Detector]:
        return list({detector.tag: detector for detector in self._detectors.values()}.values())

    def list_tags(self) -> list[str]:
        return [detector.tag for detector in self.list_detectors()]

    def list_names(self) -> list[str]:
        return sorted(key for key in self._lookup if ModelTag.parse(key).version is None)

    async def poll_promotions(self) -> None:
        while True:
            try:
                await self._reload_promoted_models()
            except OSError as error:
                logger.error("Cannot record a promotion in the shared state: %s", error)
            await asyncio.sleep(POLL_INTERVAL_SECONDS)

    async def _reload_promoted_models(self) -> None:
        """Load and warm up each promoted version, then swap it in. In-flight requests keep their detector."""
        for name in [model for model in self._detectors if ModelTag.parse(model).version is None]:
            if detector := await asyncio.to_thread(self._load_promoted, name):
                self._detectors[name] = detector
                self._rebuild_lookup()
                self._state.pin_model(name, detector.tag)
                logger.info("Now serving %s", detector.tag)

    def _load_promoted(self, name: str) -> Detector | None:
        current_tag, tag = self._detectors[name].tag, name
        try:
            if version := self._store.get_promoted_version(name):
                tag = f"{name}:{version}"
            if not version or tag == current_tag or self._is_in_backoff(tag):
                return None
            return _load_detector(self._store, tag)
        except Exception as error:  # no fault in the new version may stop the current one
            if not self._is_in_backoff(tag):
                self._retry_at[tag] = time.monotonic() + RETRY_SECONDS
                metrics.LOAD_FAILURES.labels(name).inc()
                logger.error("Still serving %s; the promoted version failed to load: %s", current_tag, error)
            return None

    def _is_in_backoff(self, tag: str) -> bool:
        return time.monotonic() < self._retry_at.get(tag, 0)

    def _rebuild_lookup(self) -> None:
        # A name that is configured only with versions resolves to the first of them.
        detectors = list(self._detectors.values())
        by_name = {ModelTag.parse(detector.tag).name: detector for detector in reversed(detectors)}
        self._lookup = by_name | {detector.tag: detector for detector in detectors} | self._detectors


def _format_lookup_key(name: str, version: str) -> str:
    return str(ModelTag(name, version or None))


def _load_detector(store: ModelStore, tag: str) -> Detector:
    detector = Detector.load(tag, store)
    detector.engine.warm_up()
    if detector.is_canonical:
        warm_up_pairing()
    # Exercise the whole scoring path, so that a model that loads but cannot score is never served.
    verdicts = detector.score_batch(detector.reader.read_records([build_example_flow(detector)]))
    to_verdict_records(verdicts, reasons=True)
    to_verdict_table(verdicts)
    build_connection_table(verdicts.flows)
    return detector
