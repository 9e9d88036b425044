"""Split flows by initiator, so that input of any size is aggregated in bounded memory."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from flowsift.connections.query_engine import open_query_engine
from flowsift.detection.flow_features import INITIATOR

MAX_PARTITION_ROWS = 6_000_000
SPILL_ROWS = 1_000_000
BUCKET_COUNT = 256


def split_by_key(flows: pa.Table, key_sql: str, partition_count: int) -> list[pa.Table]:
    """A key has the same partition in every table and process."""
    with open_query_engine() as engine:
        engine.execute("SET preserve_insertion_order = true")
        engine.register("flows", flows)
        indices = engine.sql(
            f"SELECT (hash({key_sql}) % {partition_count})::USMALLINT AS partition FROM flows"
        )
        partition_indices = indices.fetchnumpy()["partition"]
    ordered = flows.take(partition_indices.argsort(stable=True))
    lengths = np.bincount(partition_indices, minlength=partition_count)
    return [
        ordered.slice(end - length, length) for end, length in zip(lengths.cumsum(), lengths, strict=True)
    ]


def partition_flows(tables: Iterable[pa.Table], max_rows: int = MAX_PARTITION_ROWS) -> Iterator[pa.Table]:
    """Yield tables that each hold every flow of their initiators. Past `max_rows`, flows spill to disk."""
    tables = iter(tables)
    held = _take_rows(tables, max_rows + 1)
    if sum(map(len, held)) <= max_rows:
        if held:
            yield pa.concat_tables(held)
        return
    with tempfile.TemporaryDirectory(prefix="flowsift-") as directory:
        paths, bucket_rows = list[Path](), np.zeros(BUCKET_COUNT, int)
        held.reverse()
        while chunk := _take_rows(_drain(held), SPILL_ROWS) or _take_rows(tables, SPILL_ROWS):
            paths.append(Path(directory, f"{len(paths)}.arrow"))
            bucket_rows += _write_buckets(pa.concat_tables(chunk), paths[-1])
        partition_indices = bucket_rows.cumsum() // max(max_rows // 2, 1)
        for partition_index in np.unique(partition_indices):
            buckets = np.flatnonzero(partition_indices == partition_index).tolist()
            yield pa.Table.from_batches([batch for path in paths for batch in _read_buckets(path, buckets)])


def _take_rows(tables: Iterator[pa.Table], min_rows: int) -> list[pa.Table]:
    taken, row_count = [], 0
    for table in tables:
        taken.append(table)
        row_count += len(table)
        if row_count >= min_rows:
            break
    return taken


def _drain(tables: list[pa.Table]) -> Iterator[pa.Table]:
    """Yield from the end of the list, which releases each table once it is spilled."""
    while tables:
        yield tables.pop()


def _write_buckets(flows: pa.Table, path: Path) -> list[int]:
    """Write one record batch per bucket, and return their row counts."""
    buckets = split_by_key(flows, INITIATOR, BUCKET_COUNT)
    with pa.ipc.new_file(path, flows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        for bucket in buckets:
            writer.write_batch(
                pa.record_batch([column.combine_chunks() for column in bucket.columns], flows.schema)
            )
    return list(map(len, buckets))


def _read_buckets(path: Path, buckets: list[int]) -> list[pa.RecordBatch]:
    with pa.OSFile(str(path)) as file:
        return list(map(pa.ipc.open_file(file).get_batch, buckets))
