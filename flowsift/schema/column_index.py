"""Match the column names of an input to the fields of a layout."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from unicodedata import normalize

from flowsift.errors import FlowsiftError
from flowsift.schema.fields import Field
from flowsift.schema.renaming import Renaming

MAX_CACHED_NAME_LENGTH = 200


def normalize_column_name(name: str) -> str:
    """Return one key for ` Flow Bytes/s`, `flow_bytes_s` and `flow.bytes_s`."""
    return (_compute_key if len(name) < MAX_CACHED_NAME_LENGTH else _compute_key.__wrapped__)(name)


@lru_cache(maxsize=4096)
def _compute_key(name: str) -> str:
    return re.sub(r"[\W_]+", "", normalize("NFKC", name).lower())


def is_metadata_key(key: object) -> bool:
    """Log shippers and databases add keys such as `_id`. The source's own `id` takes precedence."""
    return str(key).startswith("_")


class ColumnIndex:
    """Looks up fields by name or alias, ignoring case, punctuation and the prefix `envelope`."""

    def __init__(
        self,
        fields: Sequence[Field],
        identifiers: Collection[Field],
        envelope: str,
        event_column: str | None,
        renamings: Sequence[Renaming] = (),
    ) -> None:
        self.fields_by_name = {field.name: field for field in fields}
        self.column_aliases = {
            normalize_column_name(prefix + spelling): field
            for field in fields
            for spelling in (field.name, *field.aliases)
            for prefix in ("", envelope)
        }
        self._identifiers = identifiers
        self._renamings = renamings
        self._envelope = envelope
        self._event_column = event_column

    def find_field(self, column: str) -> Field | None:
        field = self.fields_by_name.get(column) or self.column_aliases.get(normalize_column_name(column))
        if field and field.name == self._event_column:
            # This column skips records, so `path`, `event.type` and `eventtype` must not match it.
            words = _split_words(column.removeprefix(f"{self._envelope}."))
            return field if words == _split_words(field.name) else None
        return field

    def find_renaming(self, columns: Collection[str]) -> Renaming | None:
        for renaming in self._renamings:
            if all(column in columns for column in renaming.signature):
                conflicts = set(map(normalize_column_name, renaming.conflicts))
                if conflicts.isdisjoint(map(normalize_column_name, columns)):
                    return renaming
        return None

    def rename_columns(self, columns: Iterable[str]) -> list[str]:
        """Apply the renaming that matches. It changes no column that already matches a field."""
        columns = list(columns)
        if renaming := self.find_renaming(columns):
            used_names = {field.name for column in columns if (field := self.find_field(column))}
            for column, name in renaming.columns.items():
                if column in columns and name not in used_names and not self.find_field(column):
                    columns[columns.index(column)] = name
                    used_names.add(name)
        return columns

    def find_declared_names(self, columns: Iterable[str]) -> set[str]:
        """Return the names of the fields that `columns` match."""
        return {field.name for column in self.rename_columns(columns) if (field := self.find_field(column))}

    def locate_columns(self, columns: Iterable[str]) -> dict[str, int]:
        """Return, by field name, the index of the first matching column."""
        indices, aliases = self._match_columns(columns)
        for name, first_column, column in aliases:
            raise FlowsiftError(
                f"two columns mean {name}: {first_column[:60]!r} and {column[:60]!r}; remove or rename one"
            )
        return indices

    def list_alias_columns(self, columns: Iterable[str]) -> list[tuple[str, str]]:
        """List the columns that `locate_columns` rejects, each with the earlier column of its field."""
        return [(column, first_column) for _, first_column, column in self._match_columns(columns)[1]]

    def _match_columns(self, columns: Iterable[str]) -> tuple[dict[str, int], list[tuple[str, str, str]]]:
        indices: dict[str, int] = {}
        aliases = []
        columns = self.rename_columns(columns)
        source_names = self.find_declared_names(column for column in columns if not is_metadata_key(column))
        for index, column in enumerate(columns):
            field = self.find_field(column)
            if not field or (is_metadata_key(column) and field.name in source_names):
                continue
            if field.name in indices and not field.repeated and field not in self._identifiers:
                aliases.append((field.name, columns[indices[field.name]], column))
            indices.setdefault(field.name, index)
        return indices, aliases


def _split_words(name: str) -> list[str]:
    """Split at spaces, `_`, `-` and camel case. Dots and a leading `_` remain significant."""
    return re.split(r"[ _-]", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower())
