"""Read files of any sources as canonical flows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.connections.assembly import assemble_flows
from flowsift.connections.name_logs import NameLogs, find_name_logs
from flowsift.errors import FlowsiftError, UnsupportedInputError
from flowsift.layouts import generic
from flowsift.readers.layout_detection import LabelOptions, LayoutSelector
from flowsift.readers.partitions import Partition, map_partitions, read_block, split_files
from flowsift.readers.row_errors import RowErrorReporter
from flowsift.readers.sources import InputFile, Location, list_files
from flowsift.schema.batch import FlowBatch
from flowsift.schema.canonical import FLOW_SCHEMA
from flowsift.schema.layout import Layout
from flowsift.schema.layout_selection import select_record_fields
from flowsift.schema.record_mapping import build_records, map_all_rows

type Locations = Location | Iterable[Location]

ROLE_TITLES = frozendict(time="start time", src_ip="source address", dst_ip="destination address")


@dataclass
class ReadCounts:
    record_count: int = 0  # valid records, before pairing
    rejected_count: int = 0
    skipped_count: int = 0  # records that are not flows
    layout_titles: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Annotator:
    """Appends `fields` to whole connections. They are null for flows that are assembled from records."""

    fields: tuple[pa.Field, ...]
    # Runs in parallel, and returns a value for every row of the batch. An omitted column is null.
    annotate: Callable[[Partition, FlowBatch], Mapping[str, pa.Array]]


def read_flows(paths: Locations) -> pa.Table:
    """Return the canonical flows in files, directories and URLs. Rejected rows are logged and omitted."""
    return pa.concat_tables([FLOW_SCHEMA.empty_table(), *iterate_flows(paths)])


def iterate_flows(
    paths: Locations,
    *,
    counts: ReadCounts | None = None,
    annotator: Annotator | None = None,
    cluster: str | None = None,
) -> Iterator[pa.Table]:
    """Yield tables of FLOW_SCHEMA: whole connections in input order, then the flows that need pairing."""
    files = _list_input_files(paths)
    name_logs = find_name_logs(files)
    files = [file for file in files if file.path not in name_logs.paths] or files
    records = read_file_records(files, counts or ReadCounts(), annotator, name_logs, cluster)
    for flows in assemble_flows(records, extra_fields=annotator.fields if annotator else ()):
        yield pa.Table.from_batches([flows])


def read_block_records(partition: Partition) -> tuple[FlowBatch, pa.RecordBatch]:
    """Return a partition's batch, which has the rejected rows, and the records of its valid rows."""
    flows = read_block(partition)
    reject_addressless_rows(flows)
    return flows, build_records(flows)


def select_record_layout(layout: Layout, columns: Sequence[str]) -> Layout:
    """Return the layout with which to read records, or raise UnsupportedInputError if a file has none."""
    names = layout.column_index.find_declared_names(columns)
    if layout.name == generic.LAYOUT_NAME and {"uid", "id.orig_h"} <= names and "conn_state" not in names:
        raise UnsupportedInputError("it is a Zeek log other than conn.log; name conn.log or its directory")
    times = {"time": [each.name for each in layout.fallback_times]}
    absent_roles = [
        title
        for role, title in ROLE_TITLES.items()
        if names.isdisjoint([*layout.roles.get(role, ()), *times.get(role, ())])
    ]
    # Mixed logs may begin with other events, and the new sources map their own columns.
    if absent_roles and not layout.event and layout.default_features == "native":
        raise UnsupportedInputError(
            f"this {layout.title} file has no column for the {' or '.join(absent_roles)}; "
            "canonical flows need a time and both addresses, but `train` and `score` can read it"
        )
    return select_record_fields(layout)


def _list_input_files(paths: Locations) -> list[InputFile]:
    files = list_files([paths] if isinstance(paths, str | PathLike) else paths)
    if not files:
        raise FlowsiftError("paths is empty; expected at least one file or directory")
    return files


def _split_record_files(files: Sequence[InputFile]) -> Iterator[Partition]:
    selector = LayoutSelector(
        None,
        LabelOptions(required=False),
        [file.path for file in files if file.in_directory],
        include_snapshots=True,
        convert_layout=select_record_layout,
    )
    return split_files(files, selector)


def read_file_records(
    files: Sequence[InputFile],
    counts: ReadCounts,
    annotator: Annotator | None,
    name_logs: NameLogs,
    cluster: str | None = None,
) -> Iterator[pa.RecordBatch]:
    reporter = RowErrorReporter()
    convert = partial(_convert_batch, annotator, name_logs)
    results = map_partitions(convert, _split_record_files(files), reporter, cluster, picklable=not annotator)
    for _, (records, title, rejected_count, skipped_count) in results:
        counts.record_count += len(records)
        counts.rejected_count += rejected_count
        counts.skipped_count += skipped_count
        if title not in counts.layout_titles:
            counts.layout_titles.append(title)
        yield records


def _convert_batch(
    annotator: Annotator | None, name_logs: NameLogs, partition: Partition, flows: FlowBatch
) -> tuple[pa.RecordBatch, str, int, int]:
    reject_addressless_rows(flows)
    records = name_logs.fill_names(build_records(flows), partition.path)
    for name, column in annotator.annotate(partition, flows).items() if annotator else ():
        records = records.append_column(name, column.take(flows.valid_rows))
    return records, flows.layout.title, len(flows.errors), len(flows.skipped)


def reject_addressless_rows(flows: FlowBatch) -> None:
    records = map_all_rows(flows)
    for role in ("src_ip", "dst_ip"):
        if not records[role].null_count:
            continue
        names = flows.layout.roles.get(role, (role,))
        cells = pc.coalesce(*map(flows.get_string_column, names))
        for row in np.flatnonzero(records[role].is_null().to_numpy(zero_copy_only=False)).tolist():
            if row not in flows.skipped and row not in flows.errors:
                value = repr(cells[row].as_py())[:60] if cells[row].is_valid else "missing"
                flows.errors[row] = f"{names[-1]} is {value}; expected an IP address"
