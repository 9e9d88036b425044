"""Convert one batch of any source to a batch of the canonical layout, for canonical models."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from flowsift.errors import FlowsiftError
from flowsift.readers.arrow import read_columns
from flowsift.schema.batch import FlowBatch
from flowsift.schema.canonical import FLOW_SCHEMA
from flowsift.schema.layout import Layout
from flowsift.schema.layout_selection import drop_fields, select_record_fields
from flowsift.schema.record_mapping import map_all_rows
from flowsift.schema.records import RecordType, conform_batch
lazy from flowsift.connections.encoding import encode_records, get_packed_records
lazy from flowsift.connections.pairing import assign_connections


def select_source_fields(layout: Layout, absent_names: Collection[str], is_table: bool) -> Layout:
    """Return the layout to read a source with. The model, not the reader, reports `absent_names`."""
    if not layout.to_records:
        raise FlowsiftError(
            f"{layout.title} flows have no canonical form, so canonical features cannot be computed; "
            "use a model trained on them with --features native"
        )
    layout = select_record_fields(layout)
    # In JSON, an optional key may appear in a later record.
    droppable_names = {field.name for field in layout.fields if is_table or not field.optional}
    return drop_fields(layout, droppable_names.intersection(absent_names))


def find_unpaired_rows(source: FlowBatch) -> np.ndarray:
    """Return the valid rows that are parts of connections. Rejects those that lack an address."""
    records = map_all_rows(source)
    if "record_type" not in records.schema.names:
        return np.empty(0, np.intp)
    record_types = records["record_type"].fill_null(RecordType.CONNECTION.value).to_numpy()
    is_unpaired = np.isin(record_types, (RecordType.INCREMENT, RecordType.UNIDIRECTIONAL))
    for name in ("src_ip", "dst_ip"):
        is_null = records[name].is_null().to_numpy(zero_copy_only=False)
        source.reject_rows(is_unpaired & is_null, f"{name} is missing or not an address; pairing needs it")
    rows = source.valid_rows
    return rows[is_unpaired[rows]]


def build_canonical_batch(
    flows: pa.RecordBatch, layout: Layout, errors: dict[int, str], skipped: dict[int, str]
) -> FlowBatch:
    """`flows` has FLOW_SCHEMA's columns, and may have a label. Those outside `layout` stay in the batch."""
    columns = dict(zip(flows.schema.names, flows.columns, strict=True))
    times = flows["start_time"].cast(pa.timestamp("us")).cast(pa.string())
    columns["start_time"] = pc.binary_join_element_wise(pc.replace_substring(times, " ", "T"), "Z", "")
    batch = read_columns(columns, len(flows), layout, errors=dict(errors))
    batch.skipped = skipped
    for row in skipped:
        batch.errors.pop(row, None)
    return batch


def convert_batch(source: FlowBatch, layout: Layout) -> FlowBatch:
    """Return each row's connection, pairing within `source`. The rows keep their indices."""
    unpaired_rows, records = find_unpaired_rows(source), map_all_rows(source)
    flows = conform_batch(records, FLOW_SCHEMA)
    if not len(unpaired_rows):
        return build_canonical_batch(flows, layout, source.errors, source.skipped)
    encoded = encode_records(records.take(unpaired_rows))
    connections, connection_indices = assign_connections(encoded)
    indices = np.arange(len(flows))
    indices[unpaired_rows] = len(flows) + connection_indices
    flows = pa.concat_batches([flows, connections]).take(indices)
    is_partial = np.zeros(len(flows), bool)
    is_partial[unpaired_rows] = _find_partial_connections(get_packed_records(encoded), connection_indices)
    is_repeat = np.ones(len(flows), bool)
    is_repeat[np.unique(indices, return_index=True)[1]] = False
    batch = build_canonical_batch(flows, layout, source.errors, source.skipped)
    return replace(batch, is_partial=is_partial, is_repeat=is_repeat)


def warm_up_pairing() -> None:
    """Compile the pairing kernels, which would otherwise delay the first one-directional records."""
    assign_connections(encode_records(pa.record_batch({"src_ip": ["192.0.2.1"], "dst_ip": ["192.0.2.2"]})))


def _find_partial_connections(records: np.ndarray, connection_indices: np.ndarray) -> np.ndarray:
    """Return, per record, whether its connection lacks a direction, or the record that opened it."""

    def match_any_record(mask: np.ndarray) -> np.ndarray:
        return (np.bincount(connection_indices, mask) > 0)[connection_indices]

    has_both_sides = match_any_record(records["side"] == 0) & match_any_record(records["side"] == 1)
    lacks_direction = ~has_both_sides & ~match_any_record(records["is_bidirectional"] | records["is_denied"])
    lacks_opening = match_any_record(records["is_first"] == 0) & ~match_any_record(records["is_first"] == 1)
    return lacks_direction | lacks_opening
