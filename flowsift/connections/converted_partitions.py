"""Convert the partitions of any sources to partitions of the canonical layout, pairing across files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from flowsift.connections.assembly import MAX_BUFFERED_ROWS
from flowsift.connections.conversion import build_canonical_batch, find_unpaired_rows, select_source_fields
from flowsift.connections.spill import open_spill_file
from flowsift.errors import FlowsiftError
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers.blocks import InputBlock
from flowsift.readers.partitions import Partition, map_batches
from flowsift.readers.row_errors import TimeWarningReporter
from flowsift.schema.batch import FlowBatch
from flowsift.schema.canonical import FLOW_SCHEMA
from flowsift.schema.class_names import ClassMode, resolve_labels
from flowsift.schema.label_words import BENIGN, UNLABELLED
from flowsift.schema.layout import Layout
from flowsift.schema.parsing import factorize_column
from flowsift.schema.record_mapping import map_all_rows
from flowsift.schema.records import conform_batch
lazy from flowsift.connections.partitions import open_partitions

LABEL_FIELD = pa.field("label", pa.string())
# A connection takes these from its record that sorts first: an attack, else a benign, else any record.
CARRIED_FIELDS = (
    pa.field("label_rank", pa.int8()),
    pa.field("block_index", pa.int64()),
    pa.field("row", pa.int64()),
    LABEL_FIELD,
)
LABELLED_FLOW_SCHEMA = FLOW_SCHEMA.append(LABEL_FIELD)


@dataclass(frozen=True)
class CanonicalBlock(InputBlock):
    """Canonical flows in memory, with the class name of each."""

    flows: pa.RecordBatch  # LABELLED_FLOW_SCHEMA
    row_numbers: np.ndarray
    errors: dict[int, str] = field(default_factory=dict)
    skipped: dict[int, str] = field(default_factory=dict)
    lines: np.ndarray | None = None
    source: FlowBatch | None = None

    def list_columns(self) -> Sequence[str]:
        return ()

    def sample_columns(self) -> Mapping[str, Sequence[Any]]:
        return {}

    def read(self, layout: Layout) -> FlowBatch:
        batch = build_canonical_batch(self.flows, layout, self.errors, self.skipped)
        return replace(batch, row_numbers=self.row_numbers, lines=self.lines, source=self.source)


class _SplitBatch(NamedTuple):
    """Row numbers count from 0 at the batch's first row."""

    path: str
    block: CanonicalBlock  # whole connections, and the rejected and skipped rows
    unpaired_records: pa.RecordBatch
    unpaired_rows: np.ndarray


def convert_partitions(
    partitions: Iterable[Partition],
    layout: Layout,
    classes: ClassMode | None = None,
    keep_native_fields: bool = False,
) -> Iterator[Partition]:
    """Yield partitions with the canonical `layout`. Label columns are read only if `classes` is given.

    Whole connections are yielded immediately. Paired ones follow the last partition, in input order.
    Fingerprints and queues need `keep_native_fields`, which completes each batch's `source`.
    """
    block_paths: list[str] = []
    sources = (_prepare_source(partition, keep_native_fields) for partition in partitions)
    batches = map_batches(partial(_split_batch, classes), sources, TimeWarningReporter())
    with ExitStack() as stack:
        pairing = None  # opened on demand, because it imports Numba
        for first_row, (path, block, records, rows) in batches:
            yield Partition(path, 0, layout, replace(block, row_numbers=block.row_numbers + first_row))
            if len(records):
                pairing = pairing or stack.enter_context(open_partitions(MAX_BUFFERED_ROWS, CARRIED_FIELDS))
                records = records.append_column("block_index", pa.repeat(len(block_paths), len(records)))
                pairing.add_records(records.append_column("row", pa.array(rows + first_row)))
                block_paths.append(path)
        if pairing:
            for block_index, block in _restore_input_order(pairing.read_flows()):
                yield Partition(block_paths[block_index], 0, layout, block)


def _prepare_source(partition: Partition, keep_native_fields: bool) -> Partition:
    layout = partition.layout
    declared_fields = LAYOUTS.get(layout.name, layout).fields
    absent_names = {each.name for each in declared_fields} - {each.name for each in layout.fields}
    try:
        layout = select_source_fields(layout, absent_names, is_table=not partition.block.is_sparse)
    except FlowsiftError as error:
        raise FlowsiftError(f"{partition.path}: {error}") from error
    if keep_native_fields and layout.record_fields:
        names = layout.column_index.fields_by_name
        native_fields = (
            replace(each, optional=True) for each in partition.layout.fields if each.name not in names
        )
        layout = replace(layout, fields=(*layout.fields, *native_fields))
    return replace(partition, layout=layout)


def _split_batch(classes: ClassMode | None, source: FlowBatch) -> _SplitBatch:
    labels = resolve_labels(source, classes) if classes else np.full(len(source), UNLABELLED, object)
    names, codes = factorize_column(labels)
    label_ranks = np.array([{BENIGN: 1, UNLABELLED: 2}.get(name, 0) for name in names], np.int8)[codes]
    unpaired_rows = find_unpaired_rows(source)
    records = map_all_rows(source).append_column(LABEL_FIELD, pa.array(names, pa.string()).take(codes))
    flows, rows = conform_batch(records, LABELLED_FLOW_SCHEMA), np.arange(len(source))
    if len(unpaired_rows):
        rows = np.delete(rows, unpaired_rows)
        errors, skipped = (_reindex_messages(each, rows) for each in (source.errors, source.skipped))
        lines = None if source.lines is None else source.lines[rows]
        block = CanonicalBlock(flows.take(rows), rows, errors, skipped, lines)
    else:
        native_source = source if source.layout.default_features == "native" else None
        block = CanonicalBlock(flows, rows, source.errors, source.skipped, source.lines, native_source)
    records = records.append_column("label_rank", pa.array(label_ranks)).take(unpaired_rows)
    records = records.append_column("input_name", pa.repeat(pa.scalar(source.path), len(records)))
    return _SplitBatch(source.path, block, records, unpaired_rows)


def _reindex_messages(messages: dict[int, str], rows: np.ndarray) -> dict[int, str]:
    return dict(zip(rows.searchsorted(list(messages)).tolist(), messages.values(), strict=True))


def _restore_input_order(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, CanonicalBlock]]:
    """Group paired flows by their input block. They are spilled, because they arrive in hash order."""
    with open_spill_file(pa.schema([*FLOW_SCHEMA, *CARRIED_FIELDS])) as spill_file:
        for batch in batches:
            ordered = batch.sort_by("block_index")
            groups = np.unique(ordered["block_index"].to_numpy(), return_index=True, return_counts=True)
            for block_index, offset, row_count in zip(*(each.tolist() for each in groups), strict=True):
                spill_file.write_batch(ordered.slice(offset, row_count), block_index)
        for block_index in spill_file.list_partitions():
            flows = pa.concat_batches(list(spill_file.read_batches(block_index))).sort_by("row")
            yield (
                block_index,
                CanonicalBlock(flows.select(LABELLED_FLOW_SCHEMA.names), flows["row"].to_numpy()),
            )
