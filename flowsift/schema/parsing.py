"""Parse cells and columns as numbers or text, identically for every input format."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from itertools import count
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

type RawColumn = Sequence[Any] | np.ndarray | pa.Array

MISSING_VALUES = frozenset(
    {"", "-", "?", "(empty)", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"}
)
MAX_MISSING_VALUE_LENGTH = max(map(len, MISSING_VALUES))
GROUPED_INTEGER_PATTERN = re.compile(r"-?[1-9]\d{0,2}([.,' ]\d{3})+")
DATE_TYPES = (pa.timestamp("us", "UTC"), pa.timestamp("us"), pa.timestamp("ns", "UTC"))
ARROW_CAST_MIN_CELLS = 32  # shorter columns are faster to parse in Python
BUFFER_CHECK_MIN_CELLS = 256
MAX_EPOCH_SECONDS = 4e9  # in 2096; a later time indicates a faulty clock


def cell_to_string(cell: object) -> str:
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return normalize("NFKC", text).strip()


def parse_number(cell: object, decimal: str = "") -> float:
    """Return NaN for a missing value, and raise ValueError for a cell that is not a number.

    Thousands separators are accepted only if the `decimal` separator is given.
    """
    if cell is None:
        return math.nan
    if isinstance(cell, bool):
        raise ValueError(cell)
    text = cell_to_string(cell).replace("\N{MINUS SIGN}", "-")
    if text in MISSING_VALUES:
        return math.nan
    if decimal:
        integer_part, separator, fraction = text.partition(decimal)
        if not integer_part.isdigit():
            is_grouped = GROUPED_INTEGER_PATTERN.fullmatch(integer_part)
            integer_part = (
                re.sub("[.,' ]", "", integer_part) if is_grouped else integer_part.replace(".", "?")
            )
        text = f"{integer_part}.{fraction}" if separator else integer_part
    return float(int(text[:64], 16)) if text.startswith("0x") else float(text)


def parse_time(cell: object, decimal: str = "") -> float:
    """Parse an epoch number or ISO 8601 as seconds since 1970. A time without a zone is UTC."""
    text = cell_to_string(cell)
    if text[4:5] != "-":
        # A comma after nine digits cannot be a thousands separator.
        return parse_number(cell, "," if text[:9].isdigit() and "," in text else decimal)
    timestamp = datetime.fromisoformat(text)
    return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)).timestamp()


def parse_text(cell: object) -> str:
    """Return "" for a missing value. The number 6 and the text "6" are the same category."""
    if type(cell) is str and cell.isascii():  # needs no Unicode normalisation
        return "" if (text := cell.strip()) in MISSING_VALUES else text
    if cell is None:
        return ""
    if isinstance(cell, float):
        return "" if math.isnan(cell) else str(int(cell) if cell.is_integer() else cell)
    text = cell_to_string(cell)
    return "" if text in MISSING_VALUES else text.encode(errors="replace").decode()


@dataclass(frozen=True, slots=True)
class CategoricalColumn:
    """A dictionary-encoded text column: row `i` is `values[codes[i]]`. Functions run once per value."""

    values: list[str]
    codes: np.ndarray

    @classmethod
    def from_column(cls, column: RawColumn) -> CategoricalColumn:
        cells, codes = factorize_column(column)
        return cls([parse_text(cell) for cell in cells], codes)

    @classmethod
    def create_empty(cls, row_count: int) -> CategoricalColumn:
        return cls([""], np.zeros(row_count, np.intp))

    def __getitem__(self, row: int) -> str:
        return self.values[self.codes[row]]

    def map_to_array(self, function: Callable[[str], Any], dtype: Any = None) -> np.ndarray:
        return np.array([function(value) for value in self.values], dtype)[self.codes]

    def map_values(self, function: Callable[[str], str]) -> CategoricalColumn:
        return CategoricalColumn([function(value) for value in self.values], self.codes)

    def to_arrow(self) -> pa.Array:
        if len(self.values) == 1:
            return pa.repeat(pa.scalar(self.values[0] or None, pa.string()), len(self.codes))
        return pa.array([value or None for value in self.values], pa.string()).take(self.codes)


type NumericColumns = dict[str, np.ndarray]
type TextColumns = dict[str, CategoricalColumn]


def factorize_column(column: RawColumn) -> tuple[list[Any], np.ndarray]:
    """Return the distinct cells of `column`, and each row's index among them."""
    if isinstance(column, pa.Array):
        encoded = column.dictionary_encode()
        cells = encoded.dictionary.to_pylist()
        if not encoded.null_count:
            return cells, encoded.indices.to_numpy()
        return [*cells, None], encoded.indices.cast(pa.int32()).fill_null(len(cells)).to_numpy()
    index: defaultdict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(index.__getitem__, column), np.intp, len(column))
    return list(index), codes


def parse_numbers(
    column: RawColumn, parse: Callable[[Any], float], casts: Sequence[pa.DataType] = ()
) -> tuple[np.ndarray, dict[int, Any]]:
    """Return the column as float64, and by row the cells that `parse` rejected, which become NaN.

    Arrow first tries to cast the whole column to each type in `casts`, which is faster for distinct values.
    """
    for data_type in casts if len(column) >= ARROW_CAST_MIN_CELLS else ():
        with suppress(pa.ArrowException, UnicodeError, OverflowError):
            column = _to_arrow_array(column)
            if pa.types.is_string(column.type):
                column[:1].cast(data_type)  # fails sooner than the whole column would
                column = column.cast(data_type)
    if isinstance(column, pa.Array):
        if pa.types.is_timestamp(column.type):
            microseconds = column.cast(pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64())
            return microseconds.to_numpy(zero_copy_only=False) / 1e6, {}
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return column.to_numpy(zero_copy_only=False).astype(np.float64, copy=False), {}
    cells, codes = factorize_column(column)
    numbers = np.full(len(cells), np.nan)
    is_invalid = np.zeros(len(cells), bool)
    for code, cell in enumerate(cells):
        try:
            numbers[code] = parse(cell)
        except ValueError, OverflowError:
            is_invalid[code] = True
    return numbers[codes], {row: cells[codes[row]] for row in np.flatnonzero(is_invalid[codes]).tolist()}


def _to_arrow_array(column: RawColumn) -> pa.Array:
    """Raises an Arrow exception if the cells have mixed types."""
    if isinstance(column, pa.Array):
        return column
    is_text = any(isinstance(cell, str) for cell in column[:ARROW_CAST_MIN_CELLS])
    return pa.array(column, pa.string() if is_text else None, from_pandas=True)


def parse_strings(column: RawColumn) -> pa.Array:
    """Vectorised `parse_text` for high-cardinality columns, with null for a missing value."""
    with suppress(pa.ArrowException, UnicodeError, OverflowError):
        array = _to_arrow_array(column)
        if _has_only_long_words(array):
            return array
        if _is_cast_lossless(array):
            texts = pc.utf8_trim_whitespace(array.cast(pa.string()))
            is_missing = pc.is_in(texts, options=_get_missing_value_options())
            return pc.if_else(is_missing, None, texts) if is_missing.true_count else texts
    return CategoricalColumn.from_column(column).to_arrow()


@cache
def _get_missing_value_options() -> Any:
    return pc.SetLookupOptions(pa.array(MISSING_VALUES, pa.string()))


def _has_only_long_words(array: pa.Array) -> bool:
    """Whether all cells are visible ASCII, and longer than any missing value, as most identifiers are."""
    if len(array) < BUFFER_CHECK_MIN_CELLS or array.type != pa.string():
        return False
    if np.diff(_get_string_offsets(array)).min() <= MAX_MISSING_VALUE_LENGTH:
        return False
    return bool(get_string_bytes(array).view(np.int8).min() > ord(" "))


def get_string_bytes(array: pa.Array) -> np.ndarray:
    """Return a view of the concatenated cells of a string array."""
    offsets = _get_string_offsets(array)
    return np.frombuffer(array.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]


def _get_string_offsets(array: pa.Array) -> np.ndarray:
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)


def _is_cast_lossless(array: pa.Array) -> bool:
    """Whether a cast to string keeps the notation. Arrow gives tiny and huge floats an exponent."""
    if array.type == pa.float64():
        magnitudes = np.abs(array.to_numpy(zero_copy_only=False))
        return not ((magnitudes < 1) | (magnitudes >= 1e10)).any()
    type_checks = (pa.types.is_string, pa.types.is_large_string, pa.types.is_integer, pa.types.is_timestamp)
    return array.type == pa.null() or any(check(array.type) for check in type_checks)


def normalize_epoch_seconds(times: np.ndarray) -> np.ndarray:
    """Convert epoch milli-, micro- and nanoseconds to seconds. Out-of-range times become NaN."""
    seconds = times / np.select([times > 1e17, times > 1e14, times > 1e11], [1e9, 1e6, 1e3], 1)
    return np.where((seconds >= 0) & (seconds < MAX_EPOCH_SECONDS), seconds, np.nan)
