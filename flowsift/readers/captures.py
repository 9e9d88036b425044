"""The file formats that nfdump decodes: pcap, pcapng and nfcapd, also when compressed."""

import gzip
import io
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import pyarrow as pa
from xopen import xopen

from flowsift.errors import UnsupportedInputError
from flowsift.readers.blocks import BinaryFormat, FileFormat
from flowsift.readers.nfdump import SIGNATURE_BYTES, detect_binary_format, read_binary_records
from flowsift.readers.parquet import TableBlock
from flowsift.schema.records import RECORD_SCHEMA, conform_batch

logger = logging.getLogger(__name__)

BZIP2_BLOCK_BYTES = 1 << 20  # bzip2 yields no output before the end of its first block
GZIP_MAGIC = b"\x1f\x8b"


def peek_file_prefix(file: Any) -> bytes:
    """Return enough bytes to decompress a signature, without consuming them."""
    prefix = file.peek(SIGNATURE_BYTES)
    if prefix.startswith(b"BZh") and file.seekable():
        prefix = file.read(BZIP2_BLOCK_BYTES)
        file.seek(-len(prefix), io.SEEK_CUR)
    return prefix


def _open_decompressed(file: Any) -> Any:
    """xopen's gzip reader discards the output of the read that meets the end of a truncated input."""
    is_gzip = file.peek(len(GZIP_MAGIC)).startswith(GZIP_MAGIC)
    return gzip.GzipFile(fileobj=file, mode="rb") if is_gzip else xopen(file, "rb", threads=0)


def _decompress_signature(prefix: bytes) -> bytes:
    with suppress(Exception):  # each decompressor has its own exception types
        return _open_decompressed(io.BufferedReader(io.BytesIO(prefix))).read(SIGNATURE_BYTES)
    return b""


def split_capture_blocks(file: Any) -> Iterator[TableBlock]:
    name = file.name if isinstance(getattr(file, "name", None), str) else "input"
    if PurePath(name).name.startswith("nfcapd.current"):
        raise UnsupportedInputError("nfcapd is still writing this file")
    binary_format = detect_binary_format(_decompress_signature(peek_file_prefix(file))) or "pcap"
    stream = _open_decompressed(file)
    for records in read_binary_records(
        stream, binary_format, name, lambda text: logger.warning(f"{name}: {text}")
    ):
        yield TableBlock(pa.Table.from_batches([conform_batch(records, RECORD_SCHEMA)]))


CAPTURE_FORMAT: BinaryFormat = FileFormat(
    lambda prefix: bool(detect_binary_format(_decompress_signature(prefix))), split_capture_blocks
)
