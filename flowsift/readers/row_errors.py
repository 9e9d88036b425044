"""Reporting of rejected rows."""

import heapq
import logging
from dataclasses import dataclass, replace

from flowsift.schema.batch import FlowBatch
from flowsift.schema.connection_view import get_start_times, get_time_column
from flowsift.schema.parsing import parse_strings
from flowsift.schema.timestamps import describe_unparsed_time, find_unmarked_afternoon, find_unparsed_rows

logger = logging.getLogger(__name__)

MAX_LOGGED_ERRORS = 20


@dataclass(frozen=True)
class BatchRowErrors:
    """One batch's rejected rows, small enough to send back from a worker."""

    path: str
    count: int
    first_errors: list[tuple[int, int | None, str]]  # index in the batch, line, message
    time_warning: tuple[int, str] | None = None  # index in the batch, message
    first_row: int | None = None  # 0 if the indices are already row numbers

    @classmethod
    def from_batch(cls, flows: FlowBatch) -> BatchRowErrors:
        first_errors = [
            (
                row if flows.row_numbers is None else flows.get_row_number(row),
                None if flows.lines is None else int(flows.lines[row]),
                flows.errors[row],
            )
            for row in heapq.nsmallest(MAX_LOGGED_ERRORS, flows.errors)
        ]
        if flows.row_numbers is not None:
            return cls(flows.path, len(flows.errors), first_errors, first_row=0)
        return cls(flows.path, len(flows.errors), first_errors, time_warning=_find_time_warning(flows))

    def shift_lines(self, offset: int) -> BatchRowErrors:
        errors = [(row, line and line + offset, message) for row, line, message in self.first_errors]
        return replace(self, first_errors=errors)


def _find_time_warning(flows: FlowBatch) -> tuple[int, str] | None:
    column, seconds = get_time_column(flows), get_start_times(flows)
    for row in find_unparsed_rows(column, seconds).tolist():
        if row not in flows.errors and row not in flows.skipped:
            problem = describe_unparsed_time(parse_strings(column)[row].as_py())
            return row, f"{problem}. Such flows are read without a time."
    if (row := find_unmarked_afternoon(column, seconds)) is not None:
        return row, (
            f"{parse_strings(column)[row].as_py()[:60]!r} follows 12:xx on the same date, which indicates a "
            "12-hour clock without AM/PM. Afternoon times are read 12 hours early; "
            "add PM, or write 24-hour times."
        )
    return None


class RowErrorReporter:
    """Counts rejected rows, and logs the first MAX_LOGGED_ERRORS with their file and row number."""

    def __init__(self) -> None:
        self.count = 0
        self._time_warning_paths: set[str] = set()

    def add(self, row_errors: BatchRowErrors, first_row: int) -> None:
        first_row = first_row if row_errors.first_row is None else row_errors.first_row
        if row_errors.time_warning and row_errors.path not in self._time_warning_paths:
            self._time_warning_paths.add(row_errors.path)
            row, message = row_errors.time_warning
            logger.warning(f"{row_errors.path}, row {first_row + row}: {message}")
        for row, line, message in row_errors.first_errors[: max(MAX_LOGGED_ERRORS - self.count, 0)]:
            line_text = "" if line is None else f" (line {line})"
            logger.warning(f"{row_errors.path}, row {first_row + row}{line_text}: {message}")
        if self.count <= MAX_LOGGED_ERRORS < self.count + row_errors.count:
            logger.warning("Further rejected rows are counted, not listed.")
        self.count += row_errors.count


class TimeWarningReporter(RowErrorReporter):
    """For batches whose rejected rows are reported after a conversion."""

    def add(self, row_errors: BatchRowErrors, first_row: int) -> None:
        super().add(replace(row_errors, count=0, first_errors=[]), first_row)
