"""The `NAME[:VERSION]` syntax by which users refer to a stored model."""

import re
from typing import NamedTuple, Self

LATEST = "latest"


class ModelTag(NamedTuple):
    name: str
    version: str | None = None  # None for a bare name

    @classmethod
    def parse(cls, text: str, default_version: str | None = None) -> Self:
        name, colon, version = text.partition(":")
        return cls(name, version if colon else default_version)

    def __str__(self) -> str:
        return self.name if self.version is None else f"{self.name}:{self.version}"


def get_triage_model_name(subject: str, store_id: str) -> str:
    """Name the model that a database's console trains. Databases may share one model store."""
    return f"triage-{subject}-{store_id[:8]}"


def is_triage_model_name(name: str) -> bool:
    return bool(re.fullmatch(r"triage-(findings|flows)-[0-9a-f]{8}", name))
