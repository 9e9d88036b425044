"""The interface that a file format implements. `formats` has the registry."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from flowsift.readers.text_stream import count_lines, slice_first_lines
from flowsift.schema.batch import FlowBatch
from flowsift.schema.layout import Layout

SAMPLE_ROW_COUNT = 2000


class InputBlock(ABC):
    """A picklable part of a file that can be parsed independently, on another thread or machine."""

    is_sparse = False  # whether each record has its own keys, in contrast to a table with a header

    @abstractmethod
    def list_columns(self) -> Sequence[str]: ...

    @abstractmethod
    def sample_columns(self) -> Mapping[str, Sequence[Any]]:
        """Return the cells of at most SAMPLE_ROW_COUNT rows, by column name."""

    @abstractmethod
    def read(self, layout: Layout) -> FlowBatch: ...

    def list_model_columns(self, layout: Layout) -> Sequence[str]:
        """Like `list_columns`, for a model's `layout`, which decides what is an envelope."""
        return self.list_columns()

    def sample_outer_columns(self) -> Mapping[str, Sequence[Any]]:
        """Like `sample_columns`, but no envelope is opened."""
        return self.sample_columns()

    def slice_first_lines(self) -> InputBlock:
        """Return a block that has the same first rows, and may be faster to read."""
        return self

    def get_decimal_separator(self) -> str:
        """Return the decimal separator of numbers in text cells, or "" if it is unknown."""
        return ""

    def get_sensor_text(self) -> str | None:
        """Return the block's text if sensors write this format themselves, with their native timestamps."""
        return None

    def count_gil_bound_characters(self, layout: Layout) -> int:
        """Return the size of the text that `read` is expected to parse while it holds the GIL."""
        return 0


@dataclass(frozen=True)
class TextBlock(InputBlock):
    """Complete lines of a file."""

    text: str
    first_line: int  # 0 if the file has other line breaks
    line_count: int

    def continue_with(self, text: str) -> Self | None:
        """Return a later block of the same file, with its lines numbered from 1.

        Returns None if `text` may change how it or the following lines are parsed.
        """
        return (
            replace(self, text=text, first_line=1, line_count=count_lines(text)) if self.first_line else None
        )

    def slice_first_lines(self) -> Self:
        text = slice_first_lines(self.text)
        return replace(self, text=text, line_count=count_lines(text))


@dataclass(frozen=True)
class FileFormat[Prefix, Source]:
    """A binary format gets the first bytes and the file; a text format, the first text and all chunks."""

    matches_prefix: Callable[[Prefix], bool]
    split_blocks: Callable[[Source], Iterator[InputBlock]]


type BinaryFormat = FileFormat[bytes, Any]
type TextFormat = FileFormat[str, Iterator[str]]


def get_sample_slice(row_count: int) -> slice:
    """Select evenly spaced rows, because files are often sorted by label or time."""
    return slice(None, None, row_count // SAMPLE_ROW_COUNT + 1)
