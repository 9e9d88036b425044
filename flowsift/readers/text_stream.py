"""Decompression and decoding of a file into blocks of text."""

import codecs
import io
import json
import re
import select
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from xopen import xopen

from flowsift.errors import FlowsiftError, LimitExceededError, UnsupportedInputError
from flowsift.readers.limits import BATCH_RECORD_STARTS, DensityLimiter, count_byte

BLOCK_SIZE = 4 << 20
READ_SIZE = 1 << 16  # corruption loses the data of one read
MAX_RECORD_CHARACTERS = 16 << 20
FORMAT_SNIFF_CHARACTERS = 1 << 16
IDLE_TIMEOUT_SECONDS = 0.5


def read_text(file: Any, live: bool = False) -> Iterator[str]:
    """Yield blocks of text with normalised newlines, and a final one. Lines before corruption are yielded.

    A block ends at the last newline before each multiple of BLOCK_SIZE bytes, as in `read_text_block`.
    With `live`, an idle pipe also ends a block, so that its flows are scored without delay.
    """
    buffer, decoder, limiter, offset = bytearray(), None, DensityLimiter(), 0
    try:
        stream: Any = xopen(file, "rb", threads=0)
        while data := stream.read1(min(BLOCK_SIZE - offset % BLOCK_SIZE, READ_SIZE)):
            offset += len(data)
            if not decoder and not (data := strip_leading_nuls(data)):
                continue
            decoder = decoder or create_text_decoder(data)
            buffer += data
            if (is_full := offset % BLOCK_SIZE == 0) or (live and _is_pipe_idle(file)):
                end = (is_full and buffer.rfind(b"\n") + 1) or len(buffer)
                remainder = buffer[end:]
                del buffer[end:]
                yield from map(decoder.decode, limiter.split_block(buffer))
                buffer[:] = remainder
    except LimitExceededError:
        raise
    except Exception as error:  # each decompressor has its own exception types
        if decoder:
            *texts, text = map(decoder.decode, limiter.split_block(buffer))
            yield from (*texts, text[: text.rfind("\n") + 1])
        raise FlowsiftError(f"the file is truncated or corrupt ({error}); copy it again") from error
    if decoder:
        *texts, text = map(decoder.decode, limiter.split_block(buffer))
        text += decoder.decode(b"", final=True)
        yield from (*texts, text.removesuffix("\n") + "\n")


def read_text_block(file: Any, index: int, block_size: int) -> str | None:
    """Return the block at `index` of `read_text` for uncompressed UTF-8, without reading the earlier ones.

    Returns None if that would take more than the newlines near the block's boundaries.
    """
    context_size = min(index * block_size, READ_SIZE, block_size)
    file.seek(index * block_size - context_size)
    context, data = file.read(context_size), file.read(block_size)
    # A file that ends exactly at a boundary has one more block, with any unterminated line.
    is_last = len(data) < block_size
    end = len(data) if is_last else data.rfind(b"\n") + 1
    if (context and b"\n" not in context) or not end or (end < len(data) and not file.read(1)):
        return None
    block = bytearray(context[context.rfind(b"\n") + 1 :]) + memoryview(data)[:end]
    limiter = DensityLimiter()
    if len(list(limiter.split_block(block))) > 1 or limiter.whitespace_bytes:
        return None
    text = create_text_decoder(b"").decode(block, final=True)
    return text if text.endswith("\n") else text + "\n"


def strip_leading_nuls(data: bytes) -> bytes:
    """logrotate's `copytruncate` leaves as many as the log had bytes. A single one may start UTF-16."""
    return data if data[:1] == b"\0" and data[1:2].strip(b"\0") and data[2:3] == b"\0" else data.lstrip(b"\0")


def create_text_decoder(first_bytes: bytes, errors: str = "replace") -> io.IncrementalNewlineDecoder:
    """The decoder of all input text: UTF-8 or UTF-16, with newlines translated."""
    decoder = codecs.getincrementaldecoder(json.detect_encoding(first_bytes))(errors)
    return io.IncrementalNewlineDecoder(decoder, translate=True)


def decode_text(data: bytes, errors: str = "replace") -> str:
    return create_text_decoder(data, errors).decode(data, final=True)


def _is_pipe_idle(file: Any) -> bool:
    return not file.seekable() and not select.select([file], [], [], IDLE_TIMEOUT_SECONDS)[0]


def read_text_prefix(blocks: Iterator[str]) -> tuple[str, Iterator[str]]:
    """Return a prefix with one complete non-comment line, and an iterator that replays all blocks."""
    prefix = ""
    for block in blocks:
        prefix += block
        if len(prefix) > MAX_RECORD_CHARACTERS and prefix.isspace():
            raise LimitExceededError(
                f"the file starts with over {MAX_RECORD_CHARACTERS >> 20} MiB of whitespace"
            )
        text = prefix.lstrip()
        if len(text) > FORMAT_SNIFF_CHARACTERS or re.search(r"^[^\S\n]*+[^#\s].*\n", text, re.MULTILINE):
            break
    if not prefix.strip():
        raise UnsupportedInputError("the file is empty")
    return prefix, chain([prefix], blocks)


def count_lines(text: str) -> int:
    return count_byte(text.encode(), ord("\n"))


def slice_first_lines(text: str) -> str:
    """Return the complete lines that start in the first FORMAT_SNIFF_CHARACTERS."""
    return text[: text.find("\n", FORMAT_SNIFF_CHARACTERS) + 1 or None]


def align_blocks_to_lines(blocks: Iterable[str], may_quote_newlines: bool = True) -> Iterator[str]:
    """Move block boundaries to line ends, outside quotes where possible."""
    remainder = ""
    for block in blocks:
        text = remainder + block
        end = text.rfind("\n") + 1
        if may_quote_newlines and '"' in text and text.count('"', 0, end) % 2:
            quote_line_start = text.rfind("\n", 0, text.rfind('"', 0, end)) + 1
            end = quote_line_start if end - quote_line_start < 4096 else end
        remainder = text[end:]
        if len(remainder) > MAX_RECORD_CHARACTERS:
            raise FlowsiftError(
                f"a line is longer than {MAX_RECORD_CHARACTERS >> 20} MiB; put one flow on each line"
            )
        if (
            len(remainder) > BATCH_RECORD_STARTS
            and remainder.count("{") + remainder.count("[") > BATCH_RECORD_STARTS
        ):
            raise LimitExceededError(
                f"a line has over {BATCH_RECORD_STARTS:,} objects and arrays; put one flow on each line"
            )
        if end:
            yield text[:end]
    if remainder:
        yield remainder
