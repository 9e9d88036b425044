"""The container that every input format is read into. Create one with `validation.build_batch`."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.schema.layout import Layout
from flowsift.schema.parsing import (
    CategoricalColumn,
    NumericColumns,
    RawColumn,
    TextColumns,
    parse_number,
    parse_numbers,
    parse_strings,
)
from flowsift.schema.timestamps import TimeFormat


@dataclass
class FlowBatch:
    layout: Layout
    numbers: np.ndarray  # float64, shape (layout.numeric_fields, rows); NaN is missing
    columns: Mapping[str, RawColumn]  # unparsed text fields, identifiers and labels
    errors: dict[int, str] = field(default_factory=dict)  # rejected row -> reason
    skipped: dict[int, str] = field(default_factory=dict)  # row that is not a flow -> reason
    path: str = ""
    first_row: int = 1  # the number of the first record in its file
    lines: np.ndarray | None = None  # each record's line number, if that differs from its record number
    time_format: TimeFormat | None = None  # detected from the whole file
    texts: TextColumns = field(default_factory=dict)  # parsed `layout.text_fields`
    written_numbers: np.ndarray | None = None  # `numbers` before a unit conversion, for fingerprints
    # Set by the conversion to the canonical layout
    source: FlowBatch | None = None  # the same rows in their own layout, if that has native features
    row_numbers: np.ndarray | None = None  # in the file; they replace counting from `first_row`
    is_partial: np.ndarray | None = None  # per row: some records of its connection may be in another batch
    is_repeat: np.ndarray | None = None  # per row: an earlier row is the same connection
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)  # see `cache_per_batch`

    def __len__(self) -> int:
        return self.numbers.shape[1]

    @property
    def valid_rows(self) -> np.ndarray:
        """The indices of the rows that are neither rejected nor skipped."""
        rows = np.arange(len(self))
        return np.delete(rows, [*self.errors, *self.skipped]) if self.errors or self.skipped else rows

    def get_row_number(self, row: int) -> int:
        """Return the number, in its file, of the record at index `row`."""
        return int(self.get_row_numbers(np.asarray(row)))

    def get_row_numbers(self, rows: np.ndarray) -> np.ndarray:
        return self.first_row + rows if self.row_numbers is None else self.row_numbers[rows]

    def remove_repeats(self, rows: np.ndarray) -> np.ndarray:
        """Return the `rows` that are the first record of their connection."""
        return rows if self.is_repeat is None else rows[~self.is_repeat[rows]]

    def reject_rows(self, mask: np.ndarray, reason: str) -> None:
        """Reject the rows of `mask`, except those that are already rejected or skipped."""
        for row in mask.nonzero()[0].tolist():
            if row not in self.skipped:
                self.errors.setdefault(row, reason)

    def get_field_values(self) -> tuple[NumericColumns, TextColumns]:
        """Return the parsed fields by name. Any other name gives a column of missing values."""
        row_count = len(self)
        numbers = zip(self.layout.numeric_names, self.numbers, strict=True)
        return (
            defaultdict(lambda: np.full(row_count, np.nan), numbers),
            defaultdict(lambda: CategoricalColumn.create_empty(row_count), self.texts),
        )

    def get_text_column(self, name: str) -> CategoricalColumn:
        if name in self.columns:
            return CategoricalColumn.from_column(self.columns[name])
        return CategoricalColumn.create_empty(len(self))

    def get_number_column(self, *names: str) -> np.ndarray:
        """Return, per row, the value of the first column in `names` that has a number, or NaN."""
        result = np.full(len(self), np.nan)
        for name in reversed(names):
            if name in self.layout.numeric_names:
                numbers = self.numbers[self.layout.numeric_names.index(name)]
            elif name in self.columns:
                if (key := f"numbers of {name}") not in self.cache:  # validation and output both need ports
                    self.cache[key], _ = parse_numbers(self.columns[name], parse_number, (pa.float64(),))
                numbers = self.cache[key]
            else:
                continue
            result = np.where(np.isnan(numbers), result, numbers)
        return result

    def get_string_column(self, name: str) -> pa.Array:
        """Return any column as Arrow strings, with null for a missing value."""
        if name in self.layout.numeric_names:
            return CategoricalColumn.from_column(pa.array(self.get_number_column(name))).to_arrow()
        return parse_strings(self.columns[name]) if name in self.columns else pa.nulls(len(self), pa.string())


def cache_per_batch[Result](function: Callable[[FlowBatch], Result]) -> Callable[[FlowBatch], Result]:
    """Memoize `function` in the batch, so that the result has the batch's lifetime."""
    key = f"{function.__module__}.{function.__name__}"

    @wraps(function)
    def get_cached_result(flows: FlowBatch) -> Result:
        if key not in flows.cache:
            flows.cache[key] = function(flows)
        return flows.cache[key]

    return get_cached_result
