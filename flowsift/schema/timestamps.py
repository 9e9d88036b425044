"""Parse timestamps in flow files and label files. A timestamp without a zone is UTC."""

import os
import re
from contextlib import suppress
from typing import Literal, cast, get_args

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from flowsift.errors import FlowsiftError
from flowsift.schema.parsing import (
    ARROW_CAST_MIN_CELLS,
    DATE_TYPES,
    MAX_EPOCH_SECONDS,
    RawColumn,
    normalize_epoch_seconds,
    parse_numbers,
    parse_strings,
    parse_time,
)

# Resolves values with two interpretations. With "", such values are not parsed.
TimeFormat = Literal["", "day-first", "month-first", "excel", "epoch"]

TIME_FORMAT_VARIABLE = "FLOWSIFT_TIME_FORMAT"
SECONDS_PER_DAY = 86_400
EXCEL_EPOCH_SERIAL = 25_569  # 1970-01-01
EXCEL_SERIAL_RANGE = (30_000, 70_000)  # 1982 to 2091; as epoch seconds, hours 8 to 19 of a capture
COMPACT_FORMATS = frozendict({8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"})
UNAMBIGUOUS_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *("%b %d, %Y", "%b %d %Y", "%d %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%d-%b-%y", "%a, %d %b %Y"),
)
DAY_FIRST_FORMATS = ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d.%m.%y")
MONTH_FIRST_FORMATS = ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y")
SHORT_YEAR_FIRST_FORMATS = ("%y/%m/%d", "%y.%m.%d")
TIMESTAMP_PATTERN = (
    r"(?i)^(?P<date>.{4,24}?\d\d)(?:(?:,? +(?:@ |at )?|[T:])"
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r" ?(?:(?P<meridiem>[AP])\.?M\.?)?)? ?(?:Z|UTC|GMT)?"
    r"(?:(?P<sign>[+-])(?P<zone_hour>[01]\d):?(?P<zone_minute>[0-5]\d))?$"
)
YEAR_FIRST_PATTERN = r"^\d{4}/\d\d/\d\d \d\d:\d\d:"
UNMARKED_ONE_OCLOCK = re.compile(r" 0?1:[\d:.]+$")
NON_ISO_PREFIX = re.compile(r"\d{1,4}[/ ]|\d\d?[-.]\w+[-.]|[A-Za-z]{3}")


def get_configured_time_format() -> TimeFormat:
    value = os.environ.get(TIME_FORMAT_VARIABLE, "")
    if value not in get_args(TimeFormat):
        expected = ", ".join(get_args(TimeFormat)[1:])
        raise FlowsiftError(f"{TIME_FORMAT_VARIABLE} is {value[:40]!r}; expected one of {expected}")
    return cast(TimeFormat, value)


def parse_times(
    column: RawColumn, time_format: TimeFormat = "", number_format: TimeFormat = "", decimal: str = ""
) -> np.ndarray:
    """Return epoch seconds, with NaN for missing, ambiguous and invalid values.

    `number_format` applies to numbers unless `time_format` is "excel" or "epoch".
    """
    if len(column) >= ARROW_CAST_MIN_CELLS and NON_ISO_PREFIX.match(str(column[0])):
        seconds = _parse_text_times(parse_strings(column), time_format)
        if not np.isnan(seconds).any():
            return normalize_epoch_seconds(seconds)
        rows = np.flatnonzero(np.isnan(seconds))
        seconds[rows] = _parse_numbers_and_iso(parse_strings(column).take(rows), decimal)[0]
    else:
        seconds, failed_rows = _parse_numbers_and_iso(column, decimal)
        if failed_rows:
            seconds[failed_rows] = _parse_text_times(parse_strings(column).take(failed_rows), time_format)
    number_format = time_format if time_format in ("excel", "epoch") else number_format
    return normalize_epoch_seconds(
        seconds if number_format == "epoch" else _convert_date_numbers(column, seconds, number_format)
    )


def infer_time_format(column: RawColumn) -> TimeFormat:
    """Return the format that the first value with a single interpretation implies, or "" if none has."""
    texts = parse_strings(column).drop_null()
    dates = pc.unique(pc.struct_field(pc.extract_regex(texts, TIMESTAMP_PATTERN), "date"))
    is_day_first, is_month_first, is_year_first = (
        ~np.isnan(_parse_dates(dates, formats))
        for formats in (DAY_FIRST_FORMATS, MONTH_FIRST_FORMATS, SHORT_YEAR_FIRST_FORMATS)
    )
    for index in np.flatnonzero((is_day_first != is_month_first) & ~is_year_first)[:1]:
        return "day-first" if is_day_first[index] else "month-first"
    numbers = _parse_numbers_and_iso(texts.filter(pc.match_substring_regex(texts, r"^[\d.,]+$")), "")[0]
    # A clock that starts at 0 also passes through the range of Excel's serial numbers.
    is_relative = (numbers < 1e7) & ~_is_excel_serial(numbers)
    return "epoch" if is_relative.any() else ""


def depends_on_time_format(text: str) -> bool:
    """Whether `text` has a form whose interpretation depends on the other times in its file."""
    seconds = np.concatenate([parse_times([text], time_format) for time_format in get_args(TimeFormat)])
    return len(np.unique(seconds)) > 1 or bool(infer_time_format([text]))


def find_unparsed_rows(column: RawColumn, seconds: np.ndarray) -> np.ndarray:
    """Return the rows of `column` that have a value, but NaN in `seconds`."""
    rows = np.flatnonzero(np.isnan(seconds))
    if not len(rows):
        return rows
    return rows[parse_strings(column).take(rows).is_valid().to_numpy(zero_copy_only=False)]


def find_unmarked_afternoon(column: RawColumn, seconds: np.ndarray) -> int | None:
    """Return the first row at which a 12-hour clock without AM/PM goes from 12:xx back to 1:xx."""
    hours = np.floor(seconds / 3600)
    rows = np.flatnonzero(np.diff(hours) == -11) + 1
    rows = rows[hours[rows] % 24 == 1]
    if not len(rows) or np.isin(hours % 24, [0, *range(13, 24)]).any():
        return None
    text = parse_strings(column)[int(rows[0])].as_py()
    return int(rows[0]) if UNMARKED_ONE_OCLOCK.search(text) else None


def describe_unparsed_time(text: str) -> str:
    """Explain why `text` was not parsed, and how to fix that."""
    formats = [
        time_format
        for time_format in get_args(TimeFormat)[1:]
        if not np.isnan(parse_times([text], time_format)[0])
    ]
    fix = "write ISO 8601, such as 2024-03-01T14:30:00Z, or seconds since 1970"
    if len(formats) > 1:
        fix = f"set {TIME_FORMAT_VARIABLE} to {' or '.join(formats)}, or {fix}"
    return f"{text[:60]!r} is not an unambiguous time; {fix}"


def _parse_numbers_and_iso(column: RawColumn, decimal: str) -> tuple[np.ndarray, list[int]]:
    """Return numbers in their own unit and ISO 8601 as seconds, and the rows that are neither."""
    numbers, failures = parse_numbers(
        column, lambda cell: parse_time(cell, decimal), (pa.float64(), *DATE_TYPES)
    )
    return numbers, list(failures)


def _is_excel_serial(numbers: np.ndarray) -> np.ndarray:
    return (numbers > EXCEL_SERIAL_RANGE[0]) & (numbers < EXCEL_SERIAL_RANGE[1])


def _convert_date_numbers(column: RawColumn, numbers: np.ndarray, number_format: TimeFormat) -> np.ndarray:
    """Convert the numbers that encode calendar dates: Excel's 42923.66 and the compact 20181222."""
    is_compact = {
        length: (numbers >= 1990 * 10 ** (length - 4)) & (numbers < 2096 * 10 ** (length - 4))
        for length in COMPACT_FORMATS
    }
    is_serial = _is_excel_serial(numbers)
    if not is_serial.any() and not any(mask.any() for mask in is_compact.values()):
        return numbers
    # A timestamp in 1970 has an epoch value in these ranges too.
    is_text = pc.match_substring_regex(parse_strings(column), "[-:/]").fill_null(True)
    is_number = ~is_text.to_numpy(zero_copy_only=False)
    seconds, is_serial = numbers.copy(), is_serial & is_number
    serial_seconds = ((numbers[is_serial] - EXCEL_EPOCH_SERIAL) * SECONDS_PER_DAY).round(3)
    seconds[is_serial] = serial_seconds if number_format == "excel" else np.nan
    for length, mask in is_compact.items():
        rows = np.flatnonzero(mask & is_number & (numbers == numbers.round()))
        digits = pa.array(numbers[rows].astype(np.int64)).cast(pa.string())
        seconds[rows] = _parse_dates(digits, (COMPACT_FORMATS[length],))
    return seconds


def _parse_text_times(texts: pa.Array, time_format: TimeFormat) -> np.ndarray:
    if pc.all(pc.match_substring_regex(texts, YEAR_FIRST_PATTERN)).as_py():
        with suppress(pa.ArrowInvalid):  # as ISO 8601, Argus's times parse several times faster
            times = pc.replace_substring(texts, "/", "-").cast(pa.timestamp("us"))
            return times.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    encoded = texts.fill_null("").dictionary_encode()
    # Some locales put a narrow no-break space before AM and PM.
    matches = pc.extract_regex(pc.replace_substring(encoded.dictionary, "\u202f", " "), TIMESTAMP_PATTERN)

    def get_group(name: str) -> pa.Array:
        return pc.struct_field(matches, name).fill_null("")

    def get_integers(name: str) -> np.ndarray:
        return pc.ascii_lpad(get_group(name), 1, "0").cast(pa.int64()).to_numpy()

    def is_one_of(name: str, characters: str) -> np.ndarray:
        return pc.is_in(get_group(name), pa.array(list(characters))).to_numpy(zero_copy_only=False)

    dates = get_group("date").dictionary_encode()
    midnight = _resolve_dates(dates.dictionary, time_format)[dates.indices.to_numpy()]
    hour, has_meridiem = get_integers("hour"), is_one_of("meridiem", "AaPp")
    is_valid = np.where(has_meridiem, hour <= 12, hour < 24)
    hour = np.where(has_meridiem, hour % 12 + 12 * is_one_of("meridiem", "Pp"), hour)
    offset = (60 * get_integers("zone_hour") + get_integers("zone_minute")) * (1 - 2 * is_one_of("sign", "-"))
    seconds = midnight + 60 * (60 * hour + get_integers("minute") - offset) + get_integers("second")
    microseconds = pc.ascii_rpad(get_group("fraction"), 6, "0").cast(pa.int64()).to_numpy()
    return np.where(is_valid, (seconds * 1e6 + microseconds) / 1e6, np.nan)[encoded.indices.to_numpy()]


def _resolve_dates(dates: pa.Array, time_format: TimeFormat) -> np.ndarray:
    """Return each date's midnight, or NaN unless all orders that `time_format` allows agree on it."""
    orders: list[tuple[str, ...]] = [DAY_FIRST_FORMATS, MONTH_FIRST_FORMATS, SHORT_YEAR_FIRST_FORMATS]
    if time_format in ("day-first", "month-first"):
        orders = [DAY_FIRST_FORMATS if time_format == "day-first" else MONTH_FIRST_FORMATS]
    candidates = np.array([_parse_dates(dates, formats) for formats in (UNAMBIGUOUS_FORMATS, *orders)])
    earliest = np.fmin.reduce(candidates)
    return np.where(earliest == np.fmax.reduce(candidates), earliest, np.nan)


def _parse_dates(dates: pa.Array, formats: tuple[str, ...]) -> np.ndarray:
    result = np.full(len(dates), np.nan)
    for date_format in formats:
        parsed = pc.strptime(dates, date_format, "s", error_is_null=True)
        seconds = parsed.cast(pa.int64()).to_numpy(zero_copy_only=False)
        # The range check also rejects a two-digit year that %Y accepted.
        result = np.where(np.isnan(result) & (seconds >= 0) & (seconds < MAX_EPOCH_SECONDS), seconds, result)
    return result
