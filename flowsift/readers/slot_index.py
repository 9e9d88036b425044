"""The mapping of a record's keys to a layout's fields."""

import math
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from flowsift.schema.column_index import normalize_column_name
from flowsift.schema.layout import Layout

MAX_FIELD_DEPTH = 4  # nesting levels that are searched for fields
MAX_KEY_COUNT = 1000
MAX_KEY_LENGTH = 200

type KeyTree = dict[str, KeyTree | None]  # each key, with its members if they may be fields


class SlotIndex:
    """Maps record keys to slots: indices into `fields`, which starts with the numeric fields."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.fields = (*layout.numeric_fields, *layout.text_fields, *layout.passthrough_fields)
        self.numeric_count = len(layout.numeric_fields)
        self.empty_row: list[Any] = [math.nan] * self.numeric_count
        self.empty_row += [None] * (len(self.fields) - self.numeric_count)
        self.cached_slots: dict[str, int | None] = {}
        self._slots_by_name = {field.name: slot for slot, field in enumerate(self.fields)}

    def find_slot(self, key: str) -> int | None:
        field = self.layout.column_index.find_field(key)
        slot = self._slots_by_name[field.name] if field else None
        if len(self.cached_slots) < MAX_KEY_COUNT and len(key) < MAX_KEY_LENGTH:
            self.cached_slots[key] = slot
        return slot

    def has_nested_fields(self, prefix: str, depth: int) -> bool:
        return depth < MAX_FIELD_DEPTH and len(prefix) < MAX_KEY_LENGTH and _is_field_prefix(self, prefix)

    def collect_keys(self, records: list[Any], prefix: str = "", depth: int = 1) -> KeyTree:
        """Return the short string keys of `records`, which outlive the request. A tree is a valid record.

        An object is truncated one key above MAX_KEY_COUNT, so that the scanner rejects the tree.
        """
        objects = [record for record in records if type(record) is dict]
        keys = dict.fromkeys(chain.from_iterable(objects))
        short_keys = (key for key in keys if type(key) is str and len(key) < MAX_KEY_LENGTH)
        tree: KeyTree = dict.fromkeys(islice(short_keys, MAX_KEY_COUNT + 1))
        members: dict[str, list[Any]] = {
            key: [] for key in tree if self.has_nested_fields(f"{prefix}{key}.", depth)
        }
        for record in objects if members else ():
            for key in members.keys() & record.keys():
                members[key].append(record[key])
        return tree | {
            key: self.collect_keys(values, f"{prefix}{key}.", depth + 1) for key, values in members.items()
        }


@lru_cache(maxsize=MAX_KEY_COUNT)
def _is_field_prefix(slot_index: SlotIndex, prefix: str) -> bool:
    key = normalize_column_name(prefix)
    return any(
        alias.startswith(key) and alias != key for alias in slot_index.layout.column_index.column_aliases
    )
