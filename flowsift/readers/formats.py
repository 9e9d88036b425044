"""The registry of file formats. To add one, write a module that defines a `FileFormat`, and list it here."""

from collections.abc import Iterator
from typing import Any

from flowsift.readers.blocks import BinaryFormat, InputBlock, TextFormat
from flowsift.readers.captures import CAPTURE_FORMAT, peek_file_prefix
from flowsift.readers.csv_parser import CSV_FORMAT
from flowsift.readers.json_stream import JSON_DOCUMENT_FORMAT, JSON_LINES_FORMAT
from flowsift.readers.parquet import PARQUET_FORMAT
from flowsift.readers.text_stream import FORMAT_SNIFF_CHARACTERS, read_text, read_text_prefix

# The first match is used. CSV matches any text.
BINARY_FORMATS: tuple[BinaryFormat, ...] = (PARQUET_FORMAT, CAPTURE_FORMAT)
TEXT_FORMATS: tuple[TextFormat, ...] = (JSON_LINES_FORMAT, JSON_DOCUMENT_FORMAT, CSV_FORMAT)


def split_file(file: Any, live: bool = False) -> Iterator[InputBlock]:
    """Detect the format of the binary `file` and split it. With `live`, an idle pipe ends a block."""
    signature = peek_file_prefix(file)
    for binary_format in BINARY_FORMATS:
        if binary_format.matches_prefix(signature):
            return binary_format.split_blocks(file)
    prefix, chunks = read_text_prefix(read_text(file, live))
    prefix = prefix.lstrip()[:FORMAT_SNIFF_CHARACTERS]
    return next(each for each in TEXT_FORMATS if each.matches_prefix(prefix)).split_blocks(chunks)
