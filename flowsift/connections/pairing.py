"""Pair the encoded records of whole 5-tuples into canonical flows, in memory."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.connections.boundaries import find_boundaries
from flowsift.connections.encoding import COPIED_FIELDS, MISSING, SECOND, STATES, get_packed_records
from flowsift.connections.summaries import (
    DIRECTION,
    POINT_TOTAL,
    SUMMARY_FIELDS,
    mark_duplicates,
    summarize_connections,
)
from flowsift.schema.canonical import FLOW_SCHEMA
from flowsift.schema.records import conform_batch

SORT_FIELDS = ("key", "start", "content", "input")


def pair_records(encoded: pa.RecordBatch, carried_names: Sequence[str] = ()) -> pa.RecordBatch:
    """Return the flows of `encoded`, which must hold every record of each 5-tuple that occurs in it.

    Each flow takes the columns `carried_names` from its record that sorts first by them.
    """
    flows, flow_indices = assign_connections(encoded)
    if not carried_names:
        return flows
    carried = encoded.select(carried_names)
    order = pc.sort_indices(carried, [(name, "ascending") for name in carried_names]).to_numpy()
    rows = order[np.unique(flow_indices[order], return_index=True)[1]]
    for name in carried_names:
        flows = flows.append_column(name, carried[name].take(rows))
    return flows


def assign_connections(encoded: pa.RecordBatch) -> tuple[pa.RecordBatch, np.ndarray]:
    """Return the flows of `encoded`, and the index of each record's flow."""
    records = get_packed_records(encoded)
    sort_keys = pa.record_batch({name: np.ascontiguousarray(records[name]) for name in SORT_FIELDS})
    order = pc.sort_indices(sort_keys, [(name, "ascending") for name in SORT_FIELDS]).to_numpy()
    records, full_order = records.take(order), order

    is_duplicate = np.zeros(len(records), bool)
    mark_duplicates(records, is_duplicate)
    if is_duplicate.any():
        records, order = records.compress(~is_duplicate), order[~is_duplicate]

    boundaries = np.empty(len(records) + 1, np.int64)
    flow_count = find_boundaries(records, boundaries)
    summaries = np.empty((len(SUMMARY_FIELDS), flow_count), np.int64)
    totals, directions = np.empty(len(records), POINT_TOTAL), np.empty(2, DIRECTION)
    summarize_connections(records, boundaries[: flow_count + 1], totals, directions, summaries)

    fields = dict(zip(SUMMARY_FIELDS, summaries, strict=True))
    rows, is_reversed = pa.array(order[fields.pop("record_index")]), pa.array(fields.pop("is_reversed") != 0)
    columns = {name: pa.array(values, mask=values == MISSING) for name, values in fields.items()}
    columns["duration"] = pc.divide(columns["duration"].cast(pa.float64(), safe=False), float(SECOND))
    columns["state"] = pa.array(STATES).take(columns["state"])
    columns |= {name: encoded[name].take(rows) for name in COPIED_FIELDS}
    for src_name, dst_name in (("src_ip", "dst_ip"), ("src_local", "dst_local")):
        src, dst = columns[src_name], columns[dst_name]
        columns[src_name], columns[dst_name] = (
            pc.if_else(is_reversed, dst, src),
            pc.if_else(is_reversed, src, dst),
        )

    is_flow_start = np.zeros(len(full_order), bool)
    is_flow_start[np.flatnonzero(~is_duplicate)[boundaries[:flow_count]]] = True
    flow_indices = np.empty(len(full_order), np.intp)
    flow_indices[full_order] = is_flow_start.cumsum() - 1
    return conform_batch(pa.record_batch(columns), FLOW_SCHEMA), flow_indices
