"""Encode many JSON documents of one structure, without building an object for each."""

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import Any

import msgspec

_SEPARATOR = b"\0"  # cannot occur in JSON
_encoder = msgspec.json.Encoder()


class Column[Value]:
    """A leaf of a document that has another value in each row."""

    def __init__(self, values: Sequence[Value]) -> None:
        self.values = values


type Leaf[Value] = Value | Column[Value]


def map_leaf[Value, Result](function: Callable[[Value], Result], leaf: Leaf[Value]) -> Leaf[Result]:
    """Apply `function` to a plain value, or to each distinct value of a Column."""
    if not isinstance(leaf, Column):
        return function(leaf)
    results = {value: function(value) for value in set(leaf.values)}
    return Column(list(map(results.__getitem__, leaf.values)))


def encode_rows(document: object) -> Iterator[bytes]:
    """Yield the JSON of `document` for each row of its Columns, of which it needs at least one."""
    columns: list[Column[Any]] = []

    def replace_column(column: Column[Any]) -> msgspec.Raw:
        columns.append(column)
        return msgspec.Raw(_SEPARATOR)

    first_text, *texts = msgspec.json.encode(document, enc_hook=replace_column).split(_SEPARATOR)
    cells = {column: _encoder.encode_lines(column.values).split(b"\n")[:-1] for column in set(columns)}
    pieces: list[Any] = [repeat(first_text)]
    for column, text in zip(columns, texts, strict=True):
        pieces += [cells[column], repeat(text)]
    return map(b"".join, zip(*pieces, strict=False))
