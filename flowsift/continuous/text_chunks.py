"""Identify a log by its content, and read its complete lines from an offset.

Offsets count decompressed bytes, so a position stays valid when its log is renamed, copied or compressed.
"""

import hashlib
import json
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from xopen import xopen

from flowsift.errors import FlowsiftError
from flowsift.readers.envelopes import SYSLOG_PREFIX
from flowsift.readers.formats import BINARY_FORMATS
from flowsift.readers.json_stream import JSON_DOCUMENT_FORMAT, JSON_LINES_FORMAT
from flowsift.readers.text_stream import FORMAT_SNIFF_CHARACTERS, READ_SIZE, decode_text, strip_leading_nuls

CHUNK_BYTES = 32 << 20
TAIL_BYTES = 1024
SALVAGE_BLOCK_BYTES = (CHUNK_BYTES, 4096, 1)
PCAP_HEAD_BYTES = 40  # the file header and the first packet's time
PCAPNG_MAGIC = b"\n\r\r\n"
PCAPNG_PACKET_BLOCK_TYPES = (2, 3, 6)
MAX_PCAPNG_HEADER_BLOCKS = 10_000
# Comments, then a JSON record, or else two lines: the first of them may be a header, which other logs share.
HEAD = re.compile(rb"(?:(?:\xef\xbb\xbf)?(?:#.*|\s*)\n)*+(?:\{.*\n|.*\n.*\n)")


class CorruptFileError(FlowsiftError):
    """Decompression failed, as it also does while the compressor is still writing."""


def compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class LogStream:
    """The decompressed content of an open file. A rename does not affect it."""

    def __init__(self, file: Any) -> None:
        with _translate_errors():
            self._stream: Any = xopen(file, "rb", threads=0)
        self.is_compressed = self._stream is not file
        self._truncated_size: int | None = None
        self._start = 0  # after the NUL bytes that `copytruncate` can leave
        while (data := self.read_bytes(0, READ_SIZE)) and not strip_leading_nuls(data):
            self._start += len(data)
        self._start += len(data) - len(strip_leading_nuls(data))
        self.prefix = self.read_bytes(0, FORMAT_SNIFF_CHARACTERS)

    @property
    def is_truncated(self) -> bool:
        """Whether a read has met the premature end of a compressed file."""
        return self._truncated_size is not None

    def read_bytes(self, offset: int, size_bytes: int) -> bytes:
        """A truncated file gives the bytes before the truncation."""
        start = self._start + offset
        with _translate_errors():
            if self._truncated_size is None:
                try:
                    self._stream.seek(start)
                    return self._stream.read(size_bytes)
                except EOFError:
                    self._truncated_size = self._measure_truncated_size()
            blocks, end = [], min(start + size_bytes, self._truncated_size)
            self._rewind_stream(min(start, end))
            while start < end and (block := self._stream.read1(end - start)):  # `read` would read ahead
                blocks.append(block)
                start += len(block)
            return b"".join(blocks)

    def check_complete(self) -> None:
        if self.is_truncated:
            raise CorruptFileError(
                f"the compressed file is truncated after {self._truncated_size:,} decompressed bytes"
            )

    def read_tail(self, offset: int) -> bytes:
        """Return the bytes before `offset`, which tell apart two logs with the same head."""
        return self.read_bytes(max(offset - TAIL_BYTES, 0), min(offset, TAIL_BYTES))

    def is_line_oriented(self) -> bool:
        """False for a format that can only be read whole: binary, a JSON document, or UTF-16."""
        if any(each.matches_prefix(self.prefix) for each in BINARY_FORMATS):
            return False
        text = decode_text(self.prefix).lstrip()
        is_json_lines = JSON_LINES_FORMAT.matches_prefix(text) or SYSLOG_PREFIX.match(text)
        is_document = not is_json_lines and JSON_DOCUMENT_FORMAT.matches_prefix(text)
        return not is_document and json.detect_encoding(self.prefix).startswith("utf-8")

    def compute_head_digest(self) -> str | None:
        """Return None until the first record is complete."""
        match = HEAD.match(self.prefix)
        return compute_digest(match[0]) if match and self.is_line_oriented() else None

    def compute_capture_digest(self) -> str | None:
        """Identify a capture by its first packet, since all pcapng files of one writer share their headers.

        Returns None if no packet is found.
        """
        if not self.prefix.startswith(PCAPNG_MAGIC):
            return compute_digest(self.prefix[:PCAP_HEAD_BYTES])
        block_header, offset = struct.Struct("<II" if self.prefix[8] == 0x4D else ">II"), 0
        for _ in range(MAX_PCAPNG_HEADER_BLOCKS):
            if len(data := self.read_bytes(offset, block_header.size)) < block_header.size:
                break
            block_type, block_bytes = block_header.unpack(data)
            if block_type in PCAPNG_PACKET_BLOCK_TYPES:
                packet = self.read_bytes(offset, min(block_bytes, READ_SIZE))
                return compute_digest(self.prefix[:offset] + packet)
            offset += max(block_bytes, block_header.size)
        return None

    def compute_content_digest(self) -> str:
        digest, offset = hashlib.sha256(), 0
        while data := self.read_bytes(offset, CHUNK_BYTES):
            digest.update(data)
            offset += len(data)
        return digest.hexdigest()[:32]

    def measure_size(self) -> int:
        with _translate_errors():
            try:
                return self._stream.seek(0, os.SEEK_END) - self._start
            except EOFError:
                self._truncated_size = self._measure_truncated_size()
                return self._truncated_size - self._start

    def iterate_chunks(self, offset: int) -> Iterator[bytes]:
        """Yield complete lines. Only the last chunk, or a part of an oversized line, has no final newline."""
        remainder = b""
        while data := self.read_bytes(offset, CHUNK_BYTES):
            if not self.is_compressed and self.read_bytes(0, len(self.prefix)) != self.prefix:
                return  # truncated and written again since it was opened
            offset += len(data)
            is_last, data = len(data) < CHUNK_BYTES, remainder + data
            end = data.rfind(b"\n") + 1 or (0 if is_last else len(data))
            remainder = data[end:]
            if end:
                yield data[:end]
            if is_last:
                break
        if remainder and not self.is_truncated:
            yield remainder

    def _measure_truncated_size(self) -> int:
        """A read that meets the truncation discards its bytes, so approach it with ever smaller reads."""
        size_bytes = 0
        for block_bytes in SALVAGE_BLOCK_BYTES:
            self._rewind_stream(size_bytes)
            with suppress(EOFError):
                while block := self._stream.read1(block_bytes):
                    size_bytes += len(block)
        return size_bytes

    def _rewind_stream(self, position: int) -> None:
        """After an error, a decompressor's position is valid only from the start."""
        self._stream.seek(0)
        self._stream.seek(position)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each decompressor has its own exception types
        if isinstance(error, OSError) and error.errno:  # the system's, so a retry may succeed
            raise
        raise CorruptFileError(f"the file is truncated or corrupt ({error})") from error
