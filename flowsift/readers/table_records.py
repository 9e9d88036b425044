"""Tables that are read row by row, as records: those with envelopes, alias columns or converted values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flowsift.layouts.registry import detect_layout
from flowsift.readers.records import get_record_reader
from flowsift.readers.unwrapping import get_unwrapper, sample_record_columns
from flowsift.schema.absent_fields import reject_absent_keys
from flowsift.schema.batch import FlowBatch
from flowsift.schema.layout import Layout


def needs_record_reader(layout: Layout, columns: Sequence[str]) -> bool:
    index = layout.column_index
    has_envelope_key = not get_unwrapper(layout).envelope_keys.isdisjoint(columns)
    if renaming := index.find_renaming(columns):
        return has_envelope_key or bool(renaming.convert)
    if has_envelope_key and layout.exact_signatures and not layout.matches_exact_signature(columns):
        return True
    if has_envelope_key and layout.list_missing_fields(index.find_declared_names(columns)):
        return True
    return len(set(columns)) == len(columns) and bool(index.list_alias_columns(columns))


def read_table_rows(layout: Layout, rows: list[Any], lines: Sequence[int] | None = None) -> FlowBatch:
    reader = get_record_reader(layout)
    records, source_indices = reader.unwrapper.unwrap_records(rows)
    flows = reject_absent_keys(reader.read(records))
    if lines is not None:
        flows.lines = np.array(lines if source_indices is None else [lines[each] for each in source_indices])
    return flows


def list_table_columns(
    columns: Sequence[str], sample_rows: Callable[[], list[Any]], layout: Layout | None = None
) -> Sequence[str]:
    """Return the columns of the flows in a table: unwrapped, and without aliases that repeat a column."""
    if not get_unwrapper(layout).envelope_keys.isdisjoint(columns):
        inner_columns = list(sample_record_columns(sample_rows(), layout))
        if not set(inner_columns).issubset(columns) and (
            inner_layout := layout or detect_layout(inner_columns)
        ):
            return _list_record_columns(inner_layout, inner_columns)
    layout = layout or detect_layout(columns)
    if layout and (renaming := layout.column_index.find_renaming(columns)) and renaming.convert:
        return _list_record_columns(layout, list(sample_record_columns(sample_rows(), layout)))
    if not layout or len(set(columns)) < len(columns):
        return columns
    aliases = layout.column_index.list_alias_columns(columns)
    rows = [row for row in sample_rows() if type(row) is dict] if aliases else []
    copies = {alias for alias, first in aliases if all(row.get(alias) == row.get(first) for row in rows)}
    return [column for column in columns if column not in copies]


def _list_record_columns(layout: Layout, keys: list[str]) -> list[str]:
    """Records omit the keys of empty values, but a header must be complete."""
    names = layout.column_index.find_declared_names(keys)
    return keys + [field.name for field in layout.fields if field.optional and field.name not in names]
