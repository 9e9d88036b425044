"""Group records by a hash of their 5-tuple, so that each group can be paired in memory."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa

from flowsift.connections.encoding import ENCODED_SCHEMA, encode_records, get_packed_records
from flowsift.connections.pairing import pair_records
from flowsift.connections.spill import SpillFile, open_spill_file
from flowsift.runtime.cpu_limits import get_cpu_limit

PARTITION_COUNT = 128
MAX_THREADS = 2  # each holds three copies of a partition
MIN_PAIRING_ROWS = 32_768  # a call costs as much as thousands of records
ENCODING_ROWS = 16_384  # the packed rows of one step fit the CPU cache


class PartitionedRecords:
    """Buffers up to `max_buffered_rows` records, and spills them by partition beyond that."""

    def __init__(self, spill_file: SpillFile, max_buffered_rows: int, carried_names: Sequence[str]) -> None:
        self._carried_names = carried_names
        self._pair_records = partial(pair_records, carried_names=carried_names)
        self._spill_file, self._max_buffered_rows = spill_file, max_buffered_rows
        self._buffered_batches: list[pa.RecordBatch] = []
        self._buffered_row_count = 0

    def add_records(self, batch: pa.RecordBatch) -> None:
        for offset in range(0, len(batch), ENCODING_ROWS):
            encoded = encode_records(batch.slice(offset, ENCODING_ROWS))
            for name in self._carried_names:
                encoded = encoded.append_column(name, batch[name].slice(offset, ENCODING_ROWS))
            self._buffered_batches.append(encoded)
            self._buffered_row_count += len(encoded)
            if self._buffered_row_count > self._max_buffered_rows:
                self._spill_buffer()

    def read_flows(self) -> Iterator[pa.RecordBatch]:
        if self._buffered_batches and not self._spill_file.list_partitions():
            yield self._pair_records(self._drain_buffer()).sort_by("start_time")
        if self._buffered_batches:
            self._spill_buffer()
        thread_count = min(get_cpu_limit(), MAX_THREADS)
        with ThreadPoolExecutor(thread_count) as executor:
            yield from executor.map(self._pair_records, self._read_partitions(), buffersize=thread_count)

    def _read_partitions(self) -> Iterator[pa.RecordBatch]:
        """Yield whole partitions, with small ones concatenated."""
        batches: list[pa.RecordBatch] = []
        partitions = self._spill_file.list_partitions()
        for partition in partitions:
            batches += self._spill_file.read_batches(partition)
            is_full = sum(map(len, batches)) >= min(MIN_PAIRING_ROWS, self._max_buffered_rows)
            if is_full or partition == partitions[-1]:
                merged, batches = pa.concat_batches(batches), []
                yield merged

    def _drain_buffer(self) -> pa.RecordBatch:
        batches, self._buffered_batches, self._buffered_row_count = self._buffered_batches, [], 0
        return pa.concat_batches(batches)

    def _spill_buffer(self) -> None:
        encoded = self._drain_buffer()
        partitions = (get_packed_records(encoded)["key"] & (PARTITION_COUNT - 1)).astype(np.uint8)
        encoded = encoded.select(
            [name for name in encoded.schema.names if encoded[name].null_count < len(encoded)]
        )
        encoded = encoded.take(np.argsort(partitions, kind="stable"))
        offset = 0
        for partition, row_count in enumerate(np.bincount(partitions).tolist()):
            if row_count:
                self._spill_file.write_batch(encoded.slice(offset, row_count), partition)
            offset += row_count


@contextmanager
def open_partitions(
    max_buffered_rows: int, carried_fields: Sequence[pa.Field] = ()
) -> Iterator[PartitionedRecords]:
    """`carried_fields` are columns of the records that the flows keep; see `pair_records`."""
    with open_spill_file(pa.schema([*ENCODED_SCHEMA, *carried_fields])) as spill_file:
        yield PartitionedRecords(spill_file, max_buffered_rows, [field.name for field in carried_fields])
