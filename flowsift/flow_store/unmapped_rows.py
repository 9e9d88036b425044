"""Zeek's decoded rows, which the service leaves for the detector to map to records.

Mapping has a high fixed cost, so it is several times cheaper for all the waiting requests together. Zeek's
mapping reads each row alone, and rejects only addresses and ports, which are checked here beforehand.
"""

from functools import cache

import numpy as np
import pyarrow as pa

from flowsift.layouts import zeek
from flowsift.schema.addresses import pack_address
from flowsift.schema.batch import FlowBatch
from flowsift.schema.layout import Layout
from flowsift.schema.layout_selection import include_snapshots, select_record_fields
from flowsift.schema.record_mapping import map_all_rows
from flowsift.schema.timestamps import get_configured_time_format
from flowsift.schema.validation import build_batch

COLUMN_TYPES = (pa.string(), pa.int64(), pa.float64(), pa.bool_())


def select_unmapped_rows(flows: FlowBatch) -> pa.RecordBatch | None:
    """Return the columns that `map_rows` reads, or None unless it is certain to accept every row."""
    layout = _get_layout()
    if flows.layout.name != layout.name or flows.errors or flows.skipped or get_configured_time_format():
        return None
    labels = {field.name for field in layout.labels}
    try:
        columns = {
            name: column if isinstance(column, pa.Array) else pa.array(column)
            for name, column in flows.columns.items()
            if name not in labels
        }
    except pa.ArrowException, UnicodeError, OverflowError:  # cells of mixed types
        return None
    if any(column.type not in COLUMN_TYPES for column in columns.values()):
        return None
    for side in ("src", "dst"):
        addresses = columns.get(*layout.roles[f"{side}_ip"])
        if not isinstance(addresses, pa.StringArray) or not all(
            map(pack_address, addresses.unique().to_pylist())
        ):
            return None
        if ((ports := flows.get_number_column(*layout.roles[f"{side}_port"])) > np.floor(ports)).any():
            return None
    for name in layout.numeric_names:
        columns[name] = pa.array(flows.numbers[flows.layout.numeric_names.index(name)])
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def map_rows(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Return one record for each row."""
    layout = _get_layout()
    columns = dict(zip(rows.schema.names, rows.columns, strict=True))
    numbers = np.stack([columns.pop(name).to_numpy() for name in layout.numeric_names])
    flows = build_batch(layout, numbers, columns)
    flows.time_format = layout.number_time_format  # the detector's FLOWSIFT_TIME_FORMAT is for its files
    return map_all_rows(flows)


@cache
def _get_layout() -> Layout:
    return include_snapshots(select_record_fields(zeek.LAYOUT))
