"""Comparison of a record's keys with layouts. Results are cached, because records repeat their keys."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from flowsift.readers.slot_index import MAX_FIELD_DEPTH, MAX_KEY_COUNT
from flowsift.runtime.caching import Keys, cache_short_keys
from flowsift.schema.layout import Layout
from flowsift.schema.renaming import Renaming


class FieldMatch(NamedTuple):
    """How well a record's keys match a layout. Tuples compare in this order."""

    required_fraction: float
    field_count: int


class KeyMatcher:
    def __init__(self, layouts: Sequence[Layout]) -> None:
        self._layouts = layouts
        self._match_keys = cache_short_keys(self._compute_best_match)
        self.find_renaming = cache_short_keys(self._compute_renaming)

    def match_fields(self, record: dict[str, Any]) -> FieldMatch:
        # An array is not a field's value: Elastic's Azure modules list many flows' addresses in source.ip.
        keys = tuple(key for key, value in flatten_record(record).items() if type(value) is not list)
        return self._match_keys(keys[:MAX_KEY_COUNT])

    def _compute_best_match(self, keys: Keys) -> FieldMatch:
        return max(_match_layout(layout, keys) for layout in self._layouts)

    def _compute_renaming(self, keys: Keys) -> tuple[Renaming | None, list[str]]:
        """Return the first layout's renaming of `keys`, and the new keys."""
        index = self._layouts[0].column_index
        return index.find_renaming(keys), index.rename_columns(keys)


def flatten_record(record: Mapping[Any, Any], prefix: str = "", depth: int = 1) -> dict[str, Any]:
    """Replace nested objects by their members, with dotted keys."""
    flattened = {}
    for key, value in record.items():
        if type(value) is dict and depth < MAX_FIELD_DEPTH:
            flattened.update(flatten_record(value, f"{prefix}{key}.", depth + 1))
        else:
            flattened[f"{prefix}{key}"] = value
    return flattened


def _match_layout(layout: Layout, keys: Keys) -> FieldMatch:
    names = layout.column_index.find_declared_names(keys)
    names -= {field.name for field in (*layout.fallback_times, *layout.labels)}
    if layout.exact_signatures:
        return FieldMatch(int(layout.matches_exact_signature(keys)), len(names))
    if layout.signature and names.issuperset(layout.signature):
        return FieldMatch(1, len(names))
    required_count = len(layout.list_missing_fields(()))
    missing_count = len(layout.list_missing_fields(names))
    return FieldMatch(1 - missing_count / required_count if required_count else bool(names), len(names))
