"""Read the Parquet files that the manifest lists, and change that list in transactions."""

import math
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from mmap import mmap
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sqlalchemy as sa

from flowsift.flow_store.footers import get_footer
from flowsift.flow_store.keys import KeyRange, match_keys
from flowsift.flow_store.storage import Storage
from flowsift.schema.canonical import FLOW_SCHEMA
from flowsift.schema.records import RECORD_SCHEMA
from flowsift.triage.detector_lock import DetectorLock
from flowsift.triage.manifest import FileKind, StoreFile, list_files, replace_files

ROW_GROUP_ROWS = 8192  # the least that a lookup decodes from a file
SERIES_GROUP_FLOWS = 16_384
SERIES_ENCODINGS = dict.fromkeys(
    ["start_times.list.element", "flow_sizes.list.element"], "DELTA_BINARY_PACKED"
)
CLASS_FIELD = pa.field("predicted_class", pa.string())
SCOPE_FIELD = pa.field("name_scope", pa.string())  # see `names`
INCOMING_RECORD_SCHEMA = pa.schema([*RECORD_SCHEMA, CLASS_FIELD, SCOPE_FIELD])
LABELLED_FLOW_SCHEMA = FLOW_SCHEMA.append(CLASS_FIELD)
STORED_FLOW_SCHEMA = pa.schema(
    [
        *LABELLED_FLOW_SCHEMA,
        SCOPE_FIELD,
        ("is_assembled", pa.bool_()),
        ("connection_key", pa.uint64()),
        ("pair_key", pa.uint64()),
    ]
)
STORED_RECORD_SCHEMA = INCOMING_RECORD_SCHEMA.append(pa.field("connection_key", pa.uint64()))


class FlowStore:
    """One database's files. Each database has its own directory, so none deletes another's as orphans."""

    def __init__(self, storage: Storage, store_id: str) -> None:
        self.storage, self.store_id = storage, store_id
        self.indices: dict[str, mmap] = {}  # by file name; see `name_lookup`

    @contextmanager
    def open_file(self, file: StoreFile) -> Iterator[pq.ParquetFile]:
        with self.storage.open_file(f"{self.store_id}/{file.name}") as stream:
            yield get_footer(file.name).open_parquet(stream, self.storage.is_local)

    def read_file(self, file: StoreFile, columns: list[str] | None = None) -> pa.Table:
        with self.open_file(file) as parquet:
            return parquet.read(columns)

    def read_keys(
        self, file: StoreFile, column: str, keys: np.ndarray, columns: list[str] | None = None
    ) -> pa.Table:
        """Return the rows whose integer `column` is among the sorted `keys`."""
        return self.read_matches(
            file,
            column,
            lambda low, high: (
                keys.searchsorted(keys.dtype.type(low)) < keys.searchsorted(keys.dtype.type(high), "right")
            ),
            lambda values: match_keys(values.cast(pa.from_numpy_dtype(keys.dtype)), keys),
            columns,
        )

    def read_range(self, file: StoreFile, key_range: KeyRange, columns: list[str] | None = None) -> pa.Table:
        """Return the rows whose `pair_key` is in `key_range`."""
        first, last = (pa.scalar(key, pa.uint64()) for key in key_range)
        return self.read_matches(
            file,
            "pair_key",
            lambda low, high: low <= key_range[1] and high >= key_range[0],
            lambda values: pc.and_(pc.greater_equal(values, first), pc.less_equal(values, last)),
            columns,
        )

    def read_matches(
        self,
        file: StoreFile,
        column: str,
        may_match: Callable[[Any, Any], bool],
        match_values: Callable[[pa.ChunkedArray], pa.ChunkedArray | np.ndarray],
        columns: list[str] | None = None,
    ) -> pa.Table:
        """Skip row groups by the extremes of `column`, then by its values. Decode only the remaining ones."""
        with self.open_file(file) as parquet:
            extremes = get_footer(file.name).list_extremes(parquet, column)
            candidates = [number for number, pair in enumerate(extremes) if not pair or may_match(*pair)]
            if not candidates:
                return parquet.read_row_groups([], columns)
            is_match = np.asarray(match_values(parquet.read_row_groups(candidates, [column])[column]), bool)
            row_counts = [parquet.metadata.row_group(number).num_rows for number in candidates]
            group_numbers = np.repeat(candidates, row_counts)
            matched = np.unique(group_numbers[is_match])
            rows = parquet.read_row_groups(matched.tolist(), columns)
            return filter_rows(rows, is_match[np.isin(group_numbers, matched)])


class StoreTransaction:
    """Files are written at once, and become visible when `commit` succeeds."""

    def __init__(self, store: FlowStore, lock: DetectorLock, now: datetime) -> None:
        self.store, self.now, self._lock = store, now, lock
        with lock.write() as connection:
            self._committed_files = list_files(connection)
        self._files = list(self._committed_files)

    def list_files(self, *kinds: FileKind) -> list[StoreFile]:
        return [file for file in self._files if file.kind in kinds]

    def count_rows(self, kind: FileKind) -> int:
        return sum(file.row_count for file in self.list_files(kind))

    def add_file(self, kind: FileKind, table: pa.Table, **attributes: Any) -> None:
        """`attributes` are fields of StoreFile."""
        row_count, group_rows = len(table), ROW_GROUP_ROWS
        if kind in ("flows", "conversations", "series"):
            table = table.sort_by("pair_key")
        if kind == "series":
            row_count = pc.sum(pc.list_value_length(table["start_times"])).as_py()
            group_rows = math.ceil(len(table) * SERIES_GROUP_FLOWS / row_count)
        if kind == "flows":
            starts = pc.min_max(table["start_time"].cast(pa.int64())).as_py()
            attributes |= {"min_start_us": starts["min"], "max_start_us": starts["max"]}
        attributes.setdefault("stored_at", self.now)
        sink = pa.BufferOutputStream()
        # Statistics make up much of the footer, which every lookup parses.
        indexed_columns = [
            name for name in ("pair_key", "start_time", "time", "finding_id") if name in table.column_names
        ]
        pq.write_table(
            table,
            sink,
            group_rows,
            compression="zstd",
            write_statistics=indexed_columns,
            write_page_checksum=True,
            column_encoding=SERIES_ENCODINGS if kind == "series" else None,
            use_dictionary=[
                field.name for field in table.schema if field.type == pa.string() and field.name != "flow_id"
            ],
        )
        content, name = memoryview(sink.getvalue()), f"{kind}-{secrets.token_hex(12)}.parquet"
        self.store.storage.write_file(f"{self.store.store_id}/{name}", content)
        self._files.append(StoreFile(name, kind, row_count, len(content), **attributes))

    def replace_file(self, file: StoreFile, table: pa.Table) -> None:
        """The rows keep their age."""
        self.remove_files([file])
        if len(table):
            self.add_file(file.kind, table, stored_at=file.stored_at, is_analyzed=file.is_analyzed)

    def remove_files(self, files: Iterable[StoreFile]) -> None:
        removed = set(files)
        self._files = [file for file in self._files if file not in removed]

    @contextmanager
    def commit(self) -> Iterator[sa.Connection]:
        """Yield the connection for whatever must be committed together with the files."""
        before, after = set(self._committed_files), set(self._files)
        with self._lock.write() as connection:
            replace_files(connection, before - after, after - before)
            yield connection
        for name in self.store.indices.keys() - {file.name for file in after}:
            del self.store.indices[name]
        for file in before - after:
            self.store.storage.delete_file(f"{self.store.store_id}/{file.name}")


def delete_orphans(store: FlowStore, lock: DetectorLock) -> None:
    """The manifest is read after the listing: that proves that no other detector wrote the listed files."""
    stored_names = store.storage.list_files(store.store_id).keys()
    with lock.write() as connection:
        listed_names = {f"{store.store_id}/{file.name}" for file in list_files(connection)}
    for name in stored_names - listed_names:
        store.storage.delete_file(name)


def concatenate_tables(tables: Iterable[pa.Table], schema: pa.Schema) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), *tables])


def filter_rows(table: pa.Table, mask: np.ndarray | pa.Array | pa.ChunkedArray) -> pa.Table:
    """`Table.filter` copies every column, also when `mask` keeps all rows."""
    return table if np.all(mask) else table.filter(mask)
