"""Keep the detection settings current: promoted models, indicator lists, the allowlist and suppressions."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from flowsift.alerts.allowlist import AllowlistRule
from flowsift.analysis.settings import load_detection_settings
from flowsift.detection.pipeline import DetectionOptions
from flowsift.errors import FlowsiftError
from flowsift.models.tag import get_triage_model_name
lazy from flowsift.models.bundle import read_manifest
lazy from flowsift.models.store import ModelStore

logger = logging.getLogger(__name__)


class CurrentSettings:
    def __init__(
        self,
        local_networks: Sequence[str],
        models: Sequence[str],
        indicators: Sequence[Path],
        allowlist: Path | None,
    ) -> None:
        self._local_networks, self._models = local_networks, models
        self._indicators, self._allowlist = indicators, allowlist
        self._versions = self._read_versions(None)
        self.settings = load_detection_settings(local_networks, self.model_tags, indicators, allowlist)
        self._options = DetectionOptions()
        self._options_key: object = None
        self._last_error = ""

    @property
    def model_tags(self) -> list[str]:
        return self._versions[0]

    def reload_changes(self, store_id: str) -> None:
        """Include the promoted triage models of `store_id`. After a failure nothing changes."""
        try:
            if (versions := self._read_versions(store_id)) != self._versions:
                self.settings = load_detection_settings(
                    self._local_networks, versions[0], self._indicators, self._allowlist
                )
                self._versions = versions
                names = [*(self.model_tags or ["no model"]), *self._indicators]
                logger.info(f"Now using {', '.join(map(str, names))}.")
            self._last_error = ""
        except (FlowsiftError, OSError) as error:
            if str(error) != self._last_error:
                logger.error(f"The previous models and indicators stay in force: {error}")
            self._last_error = str(error)

    def get_options(self, suppression_rules: list[AllowlistRule]) -> DetectionOptions:
        """Return the same object until something changes, so that an idle update skips detection."""
        file_rules = self.settings.allowlist.get_rules() if self.settings.allowlist else []
        key = self._versions, file_rules, suppression_rules, datetime.now(UTC).date()  # rules expire by date
        if key != self._options_key:
            self._options, self._options_key = self.settings.build_options(suppression_rules), key
        return self._options

    def _read_versions(self, store_id: str | None) -> tuple[list[str], list[int]]:
        store = ModelStore()
        models = list(map(store.resolve_model, self._models))
        names = {each: get_triage_model_name(each, store_id) for each in ("findings", "flows") if store_id}
        for subject, name in names.items():
            if not store.get_promoted_version(name) or any(model.name == name for model in models):
                continue
            if subject == "flows" or not any(read_manifest(model.path).refinement for model in models):
                models.append(store.resolve_model(name))
        return [model.tag for model in models], [path.stat().st_mtime_ns for path in self._indicators]
