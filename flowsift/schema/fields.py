"""The declaration of one column of a layout."""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from flowsift.schema.parsing import RawColumn, parse_number, parse_numbers, parse_strings
from flowsift.schema.timestamps import find_unparsed_rows, get_configured_time_format, parse_times

# Such as `0 days 00:01:02.5`, `0 days` and `P0DT0H1M2.5S`.
TIMEDELTA_PATTERN = re.compile(r"P?(\d+)(?: days?|D)(?:[ T](\d+)[:H](\d+)[:M](\d+(?:\.\d+)?)S?)?")


@dataclass(frozen=True)
class Field:
    """Manifests store these attributes by name."""

    name: str
    text: bool = False  # categorical, not numeric
    optional: bool = False  # whether a record may omit the value
    aliases: tuple[str, ...] = ()
    time: bool = False  # numeric epoch seconds, which may also be written as a date
    cased: bool = False  # case-sensitive text; other text is converted to lower case
    repeated: bool = False  # whether a table may have the column twice

    def parse_numbers(self, column: RawColumn, errors: dict[int, str], decimal: str = "") -> np.ndarray:
        """Return `column` as float64, and add the rows with an invalid cell to `errors`."""
        if self.time:
            numbers = parse_times(column, get_configured_time_format(), "epoch", decimal)
            rows = find_unparsed_rows(column, numbers).tolist()
            cells = parse_strings(column).take(rows).to_pylist() if rows else []
            invalid_cells = dict(zip(rows, cells, strict=True))
        else:
            parse = _parse_seconds if self.name == "duration" else parse_number
            casts = () if decimal == "," else (pa.float64(),)  # some JSON writers quote 64-bit integers
            numbers, invalid_cells = parse_numbers(column, partial(parse, decimal=decimal), casts)
        for row, cell in invalid_cells.items():
            errors.setdefault(row, self.describe_invalid_cell(cell))
        return numbers

    def describe_invalid_cell(self, cell: object) -> str:
        expected = "text" if self.text else "a time" if self.time else "a number"
        return f"{self.name} is not {expected}: {repr(cell)[:60]}"


def _parse_seconds(cell: object, decimal: str) -> float:
    """Parse a number, or a timedelta as pandas writes it in CSV and in JSON."""
    if isinstance(cell, str) and (match := TIMEDELTA_PATTERN.fullmatch(cell)):
        days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return parse_number(cell, decimal)


def parse_field_specs(specs: str, **attributes: bool) -> tuple[Field, ...]:
    """Parse specs such as `duration bytes|octets`, where `|` adds an alias. All get `attributes`."""
    spellings = [spec.split("|") for spec in specs.split()]
    return tuple(Field(name, aliases=tuple(aliases), **attributes) for name, *aliases in spellings)
