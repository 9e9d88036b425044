"""Parse new lines, or a whole file, into sensor records and names."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.analysis.flow_verdicts import build_native_annotator
from flowsift.connections.name_logs import LogRole
from flowsift.connections.name_records import NameTables, parse_name_block
from flowsift.connections.reading import read_block_records, select_record_layout
from flowsift.errors import FlowsiftError
from flowsift.flow_store.store import INCOMING_RECORD_SCHEMA
from flowsift.readers.formats import split_file
from flowsift.readers.layout_detection import LabelOptions, LayoutSelector
from flowsift.readers.lookahead import find_flow_block
from flowsift.readers.partitions import Partition
from flowsift.readers.time_formats import detect_time_format
from flowsift.runtime.parallel import map_in_order
from flowsift.schema.records import RecordType, conform_batch
lazy from flowsift.scoring.detector import Detector


@dataclass
class Increment:
    """What one transaction stores."""

    records: list[pa.RecordBatch] = field(default_factory=list)
    names: list[NameTables] = field(default_factory=list)
    dns_scopes: set[str] = field(default_factory=set)
    replaced_inputs: set[str] = field(default_factory=set)  # their earlier records are removed
    layout_titles: set[str] = field(default_factory=set)
    errors: list[str] = field(default_factory=list)  # one for each rejected row
    checkpoints: dict[str, Any] = field(default_factory=dict)
    input_row_count: int = 0  # valid or not

    def extend(self, other: Increment) -> Increment:
        self.records += other.records
        self.names += other.names
        self.dns_scopes |= other.dns_scopes
        self.replaced_inputs |= other.replaced_inputs
        self.layout_titles |= other.layout_titles
        self.errors += other.errors
        self.checkpoints |= other.checkpoints
        self.input_row_count += other.input_row_count
        return self

    def count_rows(self) -> int:
        return sum(map(len, chain(self.records, filter(None, chain.from_iterable(self.names)))))


@dataclass(frozen=True)
class ChunkParser:
    path: str
    role: LogRole
    name_scope: str
    input_name: str  # assembly counts equal records of different inputs once
    flow_models: Sequence[Detector]

    def parse_lines(self, lines: bytes, context: bytes) -> Increment:
        """`context` is the log's first lines, which give `lines` their header and layout."""
        context_row_count = 0
        if context:
            with suppress(FlowsiftError):
                context_row_count = sum(
                    each.input_row_count for each in self.parse_file(_open_bytes(context))
                )
        increment = Increment()
        for part in self.parse_file(_open_bytes(context + lines), context_row_count):
            increment.extend(part)
        return increment

    def parse_file(self, file: Any, first_row: int = 0) -> Iterator[Increment]:
        """Omit the flows before `first_row`. Names are not omitted: a repeated one changes nothing."""
        blocks = split_file(file)
        if (first_block := next(blocks, None)) is None:
            return
        if self.role == "names":
            yield from map(self._parse_names, chain([first_block], blocks))
            return
        selector = LayoutSelector(
            None, LabelOptions(required=False), include_snapshots=True, convert_layout=select_record_layout
        )
        layout = selector.select_layout(first_block, in_directory=False)
        flow_block, blocks = find_flow_block(first_block, layout, blocks)
        layout = selector.select_layout(flow_block, in_directory=False) if flow_block else layout
        create_partition = partial(
            Partition, self.path, 0, layout, time_format=detect_time_format(self.path, layout, first_block)
        )
        # The context is shorter than a block.
        yield self._parse_partition(create_partition(first_block), first_row)
        yield from map_in_order(self._parse_partition, map(create_partition, blocks))

    def _parse_names(self, block: Any) -> Increment:
        names = parse_name_block(block)
        return Increment(names=[names], dns_scopes=set() if names.dns_answers is None else {self.name_scope})

    def _parse_partition(self, partition: Partition, first_row: int = 0) -> Increment:
        flows, records = read_block_records(partition)
        records = conform_batch(records, INCOMING_RECORD_SCHEMA)
        columns = {"input_name": pa.repeat(self.input_name, len(records))}
        if self.role != "flows":
            # Before pairing, dst_ip may be the client, so these records get a scope that has no DNS log.
            is_oriented = RecordType.UNIDIRECTIONAL.value not in records["record_type"].unique().to_pylist()
            columns["name_scope"] = pa.repeat(self.name_scope if is_oriented else "", len(records))
        if len(records) and (annotator := build_native_annotator(self.flow_models)):
            verdicts = annotator.annotate(partition, flows)
            columns |= {name: column.take(flows.valid_rows) for name, column in verdicts.items()}
        for name, column in columns.items():
            records = records.set_column(records.schema.get_field_index(name), name, column)
        increment = self._parse_names(partition.block) if self.role == "mixed" else Increment()
        increment.records = [records.slice(int(np.searchsorted(flows.valid_rows, first_row)))]
        increment.errors = [message for row, message in sorted(flows.errors.items()) if row >= first_row]
        increment.input_row_count = len(flows)
        increment.layout_titles = {flows.layout.title} if len(records) else set()
        return increment


def _open_bytes(data: bytes) -> io.BufferedReader:
    return io.BufferedReader(io.BytesIO(data))
