"""Reads and writes Arrow IPC bodies. Declared buffer sizes and offsets in a request are untrusted."""

import struct

import pyarrow as pa

from flowsift.errors import FlowsiftError, LimitExceededError

STREAM_MAGIC, FILE_MAGIC = b"\xff\xff\xff\xff", b"ARROW1\0\0"


def read_arrow(body: bytes, max_bytes: int) -> pa.Table:
    stream = body.removeprefix(FILE_MAGIC)  # the file format is a stream followed by a footer
    try:
        if sum(map(_compute_expanded_size, pa.ipc.MessageReader.open_stream(stream))) > max_bytes:
            raise LimitExceededError(
                f"The table expands to over the limit of {max_bytes:,} bytes "
                "(FLOWSIFT_MAX_EXPANDED_BYTES). Send fewer rows."
            )
        table = pa.ipc.open_stream(stream).read_all()
        table.validate(full=True)
    except (OSError, ValueError, struct.error, pa.ArrowException) as error:
        raise FlowsiftError(f"The Arrow stream is corrupt or truncated: {str(error)[:200]}") from None
    return table


def write_arrow(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _compute_expanded_size(message: pa.ipc.Message) -> int:
    """Sum the declared buffer sizes (Message.fbs), which pyarrow would allocate without a limit."""
    if message.type not in ("record batch", "dictionary"):
        return 0
    metadata = message.metadata
    batch = _locate_field(metadata, struct.unpack_from("<I", metadata)[0], 2)
    if message.type == "dictionary":
        batch = _locate_field(metadata, batch, 1)
    buffers, compression = _locate_field(metadata, batch, 2), _locate_field(metadata, batch, 3)
    if not (buffers and compression):
        return message.body.size
    (count,) = struct.unpack_from("<I", metadata, buffers)
    extents = struct.iter_unpack("<qq", metadata[buffers + 4 : buffers + 4 + 16 * count])
    return sum(max(struct.unpack_from("<q", message.body, start)[0], size) for start, size in extents if size)


def _locate_field(data: pa.Buffer, table: int, field_index: int) -> int:
    """Return the position that a field of a FlatBuffers table refers to, or 0 if the field is absent."""
    vtable = table - struct.unpack_from("<i", data, table)[0]
    if struct.unpack_from("<H", data, vtable)[0] <= 4 + 2 * field_index:
        return 0
    (offset,) = struct.unpack_from("<H", data, vtable + 4 + 2 * field_index)
    return offset and table + offset + struct.unpack_from("<I", data, table + offset)[0]
