"""Hold more record batches than fit in memory."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from flowsift.errors import FlowsiftError
from flowsift.schema.records import conform_batch


class SpillFile:
    """Batches of one schema, grouped by partition number, in one temporary file.

    The first `max_buffered_bytes` stay in memory.
    """

    def __init__(self, file: IO[bytes], schema: pa.Schema, max_buffered_bytes: int = 0) -> None:
        self._file, self._schema, self._size_bytes = file, schema, 0
        self._free_buffer_bytes = max_buffered_bytes
        self._buffered_batches: dict[int, list[pa.RecordBatch]] = defaultdict(list)
        self._extents: dict[int, list[tuple[int, int, pa.Schema]]] = defaultdict(list)

    def write_batch(self, batch: pa.RecordBatch, partition: int = 0) -> None:
        """Append `batch`, which may omit columns that are null."""
        if self._free_buffer_bytes > 0:
            self._free_buffer_bytes -= batch.get_total_buffer_size()
            self._buffered_batches[partition].append(batch)
            return
        buffer = batch.serialize()
        try:
            self._file.seek(self._size_bytes)
            self._file.write(buffer)
            self._file.flush()
        except OSError as error:
            raise FlowsiftError(
                f"cannot write temporary data to {tempfile.gettempdir()} after {self._size_bytes >> 20} MiB "
                f"({error.strerror}); set TMPDIR to a directory with more free space"
            ) from error
        self._extents[partition].append((self._size_bytes, buffer.size, batch.schema))
        self._size_bytes += buffer.size

    def list_partitions(self) -> list[int]:
        return sorted({*self._buffered_batches, *self._extents})

    def read_batches(self, partition: int = 0) -> Iterator[pa.RecordBatch]:
        for batch in self._buffered_batches.get(partition, ()):
            yield conform_batch(batch, self._schema)
        for offset, size_bytes, schema in self._extents.get(partition, ()):
            self._file.seek(offset)
            batch = pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size_bytes)), schema)
            yield conform_batch(batch, self._schema)


@contextmanager
def open_spill_file(schema: pa.Schema, max_buffered_bytes: int = 0) -> Iterator[SpillFile]:
    """The file has no name, so other users cannot open it and a killed process leaves nothing behind."""
    with tempfile.TemporaryFile(prefix="flowsift-") as file:
        yield SpillFile(file, schema, max_buffered_bytes)
