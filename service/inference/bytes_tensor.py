"""The raw encoding of BYTES tensors: each value is prefixed with its length, a little-endian uint32."""

import numpy as np
import pyarrow as pa

from flowsift.runtime.jit import jit_kernel
from flowsift.schema.parsing import CategoricalColumn


def pack_strings(column: CategoricalColumn) -> bytes:
    encoded = [text.encode(errors="replace") for text in column.values]
    packed = [len(data).to_bytes(4, "little") + data for data in encoded]
    if len(packed) == 1:
        return packed[0] * len(column.codes)
    return b"".join(np.array(packed, object)[column.codes].tolist())


def unpack_strings(raw: bytes, count: int) -> pa.Array | None:
    """Return a string array for ASCII, else a binary one, or None unless `raw` has exactly `count` values."""
    offsets, content = np.zeros(count + 1, np.int32), np.empty(len(raw), np.uint8)
    if not _split_values(np.frombuffer(raw, np.uint8), offsets, content):
        return None
    data_type = pa.string() if raw.isascii() else pa.binary()
    return pa.Array.from_buffers(data_type, count, [None, pa.py_buffer(offsets), pa.py_buffer(content)])


@jit_kernel
def _split_values(raw: np.ndarray, offsets: np.ndarray, content: np.ndarray) -> bool:
    read_offset = write_offset = 0
    for row in range(1, len(offsets)):
        if read_offset + 4 > len(raw):
            return False
        length = 0
        for index in range(4):
            length |= np.int64(raw[read_offset + index]) << 8 * index  # type: ignore[assignment]
        read_offset += 4
        if read_offset + length > len(raw):
            return False
        for index in range(length):
            content[write_offset + index] = raw[read_offset + index]
        read_offset += length
        write_offset += length
        offsets[row] = write_offset
    return read_offset == len(raw)
