"""Keep each candidate's input values in its metadata, and encode those of the selected flows."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa

from flowsift.labels.flow_data import EmbeddedFlow, TableColumns, encode_flow_data
from flowsift.layouts import canonical, generic
from flowsift.schema.batch import FlowBatch
from flowsift.schema.layout import Layout
from flowsift.schema.parsing import parse_strings

logger = logging.getLogger(__name__)

NUMBER_PREFIX, TEXT_PREFIX = "number:", "text:"


class _InputDescription(msgspec.Struct):
    """Stored per row, because the files of one pool may have different columns."""

    layout: str
    fields: list[str]
    time_column: str | None
    table: TableColumns | None


def include_record_fields(layout: Layout) -> Layout:
    """Also read the columns that only canonical features use."""
    names = layout.column_index.fields_by_name
    missing = tuple(field for field in layout.record_fields if field.name not in names)
    return replace(layout, auxiliary=layout.auxiliary + missing) if missing else layout


def iterate_input_columns(flows: FlowBatch) -> Iterator[tuple[str, pa.Array | np.ndarray]]:
    flows = flows.source or flows  # it has the inputs of both native and canonical features
    layout, table = flows.layout, None
    field_names = [field.name for field in layout.fields]
    time_columns = [name for name in layout.roles.get("time", ()) if name not in field_names]
    omitted = {*time_columns, *(field.name for field in (*layout.labels, *layout.fallback_times))}
    if layout.name == generic.LAYOUT_NAME:
        roles = {role: names[0] for role, names in layout.roles.items()}
        # Optional identifiers are ignored fields. The others may be personal data that training never reads.
        identifiers = tuple(field.name for field in layout.identifiers if not field.optional)
        omitted |= set(identifiers) - set(roles.values())
        text_names = tuple(f.name for f in (*layout.fields, *layout.identifiers) if f.text and f.optional)
        table = TableColumns(text_names, identifiers, roles)
    description = _InputDescription(layout.name, field_names, next(iter(time_columns), None), table)
    codes = np.zeros(len(flows), np.int32)
    yield "input", pa.DictionaryArray.from_arrays(codes, [msgspec.json.encode(description)])
    for name, numbers in zip(layout.numeric_names, flows.numbers, strict=True):
        yield NUMBER_PREFIX + name, numbers
    # A canonical model's layout has only the inputs of its features, which exclude duration and service.
    known_fields = (
        canonical.LAYOUT if layout.name == canonical.LAYOUT.name else layout
    ).column_index.fields_by_name
    for name, column in flows.columns.items():
        if name in known_fields and name not in omitted:
            yield TEXT_PREFIX + name, parse_strings(column)


def encode_flow_data_cells(metadata: pa.Table) -> list[str]:
    cells = [encode_flow_data(_build_embedded_flow(row)) for row in metadata.to_pylist()]
    if oversized_count := cells.count(""):
        logger.warning(f"{oversized_count:,} flows are too large for a flow_data cell; keep their logs.")
    return cells


def _build_embedded_flow(row: dict) -> EmbeddedFlow:
    description = msgspec.json.decode(row["input"], type=_InputDescription)
    values = dict.fromkeys(description.fields) | {
        column.partition(":")[2]: value
        for column, value in sorted(row.items())  # readers differ in column order
        if column.startswith((NUMBER_PREFIX, TEXT_PREFIX)) and value is not None
    }
    if description.time_column and row["time"]:  # the log's notation may be ambiguous without the log
        values[description.time_column] = row["time"].isoformat()
    return EmbeddedFlow(row["fingerprint"], row["row"], description.layout, values, description.table)
