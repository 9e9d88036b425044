"""One version of a model in the store: its name, version and directory."""

import json
import platform
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
lazy from importlib import metadata

from flowsift.errors import FlowsiftError
from flowsift.models.tag import ModelTag
lazy from flowsift.models.bundle import Bundle  # resolving a name must not import NumPy

NAME_PATTERN = re.compile(r"[a-z0-9]([-._a-z0-9]{0,61}[a-z0-9])?")  # BentoML's rule
# A version is its creation time, so versions sort by age and none is a prefix of another.
VERSION_PATTERN = re.compile(r"2[0-9]{7}-[0-9]{6}-[0-9]{3}")
VERSION_TIME_FORMAT = "%Y%m%d-%H%M%S-%f"
INFO_FILE = "model.yaml"


class StoredModel(NamedTuple):
    name: str
    version: str
    path: Path

    @property
    def tag(self) -> str:
        return str(ModelTag(self.name, self.version))

    @property
    def created(self) -> datetime:
        return parse_version_time(self.version)

    def read_bundle(self) -> Bundle:
        """Read and validate the bundle."""
        return Bundle.read(self.path)

    def write_bentoml_info(self) -> None:
        """Write the metadata that BentoML needs to list and package the model. JSON is valid YAML."""
        info = {
            "name": self.name,
            "version": self.version,
            "module": "flowsift",
            "api_version": "v1",
            "labels": {},
            "options": {},
            "metadata": {},
            "signatures": {},
            "context": {
                "framework_name": "flowsift",
                "framework_versions": {},
                "bentoml_version": metadata.version("bentoml"),
                "python_version": platform.python_version(),
            },
            "creation_time": self.created.isoformat(),
        }
        (self.path / INFO_FILE).write_text(json.dumps(info, indent=2))


def parse_version_time(version: str) -> datetime:
    return datetime.strptime(version, VERSION_TIME_FORMAT).replace(tzinfo=UTC)


def validate_model_name(name: str) -> str:
    if not NAME_PATTERN.fullmatch(name):
        raise FlowsiftError(
            f"{name[:80]!r} cannot name a model. Use up to 63 lower-case letters, digits, '-', '_' and '.', "
            "with a letter or digit at each end."
        )
    return name
