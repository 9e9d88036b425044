"""The declaration of other names for a source's columns. `ColumnIndex` applies it to a whole header."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Renaming:
    """Unlike an alias, it applies only with its signature, so its names may be common ones."""

    signature: tuple[str, ...]  # columns that are all present, in exactly this spelling
    columns: Mapping[str, str] = field(hash=False)  # column -> field name, unless that has a column
    conflicts: tuple[str, ...] = ()  # columns that prevent the renaming, in any spelling
    # Restores units and omitted values in a flat, renamed record. It makes tables slower to read.
    convert: Callable[[dict[str, Any]], None] | None = None


def parse_renames(specs: str) -> frozendict[str, str]:
    """Parse specs such as `src_ip=id.orig_h`, each a column and its field's name."""
    return frozendict(spec.partition("=")[::2] for spec in specs.split())
