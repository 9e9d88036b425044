"""Conversion of Arrow tables to flow batches."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from flowsift.errors import FlowsiftError, UnsupportedInputError
from flowsift.layouts.registry import detect_layout
from flowsift.readers.table_records import needs_record_reader, read_table_rows
from flowsift.runtime.text import format_truncated_list
from flowsift.schema.absent_fields import require_columns
from flowsift.schema.batch import FlowBatch
from flowsift.schema.layout import Layout
from flowsift.schema.parsing import RawColumn
from flowsift.schema.validation import build_batch

TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def match_columns(layout: Layout, columns: Iterable[str]) -> dict[str, int]:
    """Map field names to column indices. Raise FlowsiftError if a required column is missing."""
    columns = list(columns)
    column_indices = layout.column_index.locate_columns(columns)
    missing = layout.list_missing_fields(column_indices)
    if not missing:
        return column_indices
    detected_layout = detect_layout(columns)
    if detected_layout and detected_layout.name != layout.name:
        raise FlowsiftError(
            f"these are {detected_layout.title} flows, but the model reads {layout.title} flows; "
            "use a model trained on this layout"
        )
    if not detected_layout:
        check_table_matches_layout(layout, columns)
    template = "columns {} are missing; add them" if missing[1:] else "column {} is missing; add it"
    raise FlowsiftError(
        f"the {template.format(format_truncated_list(missing))}, or train a model on files with these columns"
    )


def check_table_matches_layout(layout: Layout, columns: Sequence[str]) -> None:
    """Raise an error if most of the layout's required columns are missing."""
    missing = layout.list_missing_fields(layout.column_index.find_declared_names(columns))
    if 2 * len(missing) > len(layout.list_missing_fields(())):
        is_record = 2 * sum(column[:1].isdigit() for column in columns) > len(columns)
        advice = "; add a header row" if is_record else ""
        # A piece of a split file has flows but no header, so a directory scan must not skip it.
        error_type = (
            FlowsiftError if is_record and len(columns) >= len(layout.fields) else UnsupportedInputError
        )
        raise error_type(
            f"these are not {layout.title} flows: there is no column {format_truncated_list(missing)}{advice}"
        )


def flatten_table(table: pa.Table) -> pa.Table:
    """Replace struct columns by their members, with dotted names."""
    while any(pa.types.is_struct(data_type) for data_type in table.schema.types):
        table = table.flatten()
    return table


def read_table(
    table: pa.Table, layout: Layout, decimal: str = "", errors: dict[int, str] | None = None
) -> FlowBatch:
    table = flatten_table(table)
    if needs_record_reader(layout, table.column_names):
        return read_table_rows(layout, table.to_pylist())
    columns: dict[str, RawColumn] = {}
    for name, column_index in match_columns(layout, table.column_names).items():
        column = table.column(column_index)
        if pa.types.is_nested(column.type):
            raise FlowsiftError(f"the column {name} holds {column.type}; give one value per flow")
        if pa.types.is_timestamp(column.type):  # Python's datetime ends at microseconds
            column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
        if pa.types.is_duration(column.type):
            ticks = column.cast(pa.int64()).to_numpy()
            column = pa.chunked_array([ticks / TICKS_PER_SECOND[column.type.unit]])
        columns[name] = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return read_columns(columns, len(table), layout, decimal, errors)


def read_columns(
    columns: dict[str, RawColumn],
    row_count: int,
    layout: Layout,
    decimal: str = "",
    errors: dict[int, str] | None = None,
) -> FlowBatch:
    """`columns` is keyed by field name, and is consumed. A numeric field may be a NumPy array."""
    errors, column_names = errors or {}, set(columns)
    numbers = np.empty((len(layout.numeric_fields), row_count))
    for index, field in enumerate(layout.numeric_fields):
        column = columns.pop(field.name, None)
        if isinstance(column, np.ndarray):
            numbers[index] = column
        else:
            numbers[index] = np.nan if column is None else field.parse_numbers(column, errors, decimal)
    flows = build_batch(layout, numbers, columns, errors)
    require_columns(flows, column_names)
    return flows
