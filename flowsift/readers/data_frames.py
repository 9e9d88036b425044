"""The JSON objects that pandas writes for a whole data frame, apart from arrays of records."""

from collections.abc import Iterator
from typing import Any


def iterate_frame_rows(frame: dict[str, Any]) -> Iterator[Any]:
    """Yield the rows of the orientations `split`, `table`, `index` or `columns`, if `frame` has one."""
    rows, columns = frame.get("data"), frame.get("columns")
    if type(rows) is list and type(columns) is list:
        names = list(map(str, columns))
        for row in rows:
            is_complete = type(row) is list and len(row) == len(names)
            yield dict(zip(names, row, strict=True)) if is_complete else None
    elif type(rows) is list and "schema" in frame:
        yield from rows
    elif frame and all(type(value) is dict for value in frame.values()):
        first_key, first_value = next(iter(frame.items()))
        if str(first_key)[:1].isdigit():  # a row number or a time
            yield from frame.values()
        elif all(value.keys() == first_value.keys() for value in frame.values()):
            for index in first_value:
                yield {name: column[index] for name, column in frame.items()}
