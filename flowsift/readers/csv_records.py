"""Line-by-line scanning of delimited text, for blocks that contain more than valid records."""

import re
from collections.abc import Iterator

from flowsift.errors import FlowsiftError
from flowsift.readers.csv_dialect import CsvDialect
from flowsift.schema.column_index import normalize_column_name

MAX_LINES_PER_CELL = 20
# A spreadsheet pads these comments to the field count of a record.
ZEEK_COMMENT = re.compile(r'"?#(separator|set_separator|empty_field|unset_field|path|open|close|types)\b')
TOTALS_ROW = re.compile(r'"?(grand )?totals?:?"?[,;\t|]', re.IGNORECASE)
DIGIT = re.compile(r"\d")


def scan_records(text: str, dialect: CsvDialect, first_line: int) -> Iterator[tuple[int, str, str | None]]:
    """Yield each record's line number, text and error. Blank lines, comments and headers are skipped."""
    lines, column_count = text.split("\n"), len(dialect.names)
    header = list(map(normalize_column_name, dialect.names))
    header_prefix, header_has_digit = "".join(header)[:5], any(map(str.isdigit, "".join(dialect.names)))
    padding = ' \t"\ufeff\x1a' + dialect.delimiter
    plain_record = _compile_plain_record(dialect)
    index = 0
    while index < len(lines):
        line_number, record = first_line + index, lines[index].lstrip("\ufeff")
        index += 1
        if not record.strip(padding):
            continue
        is_quoted = bool(dialect.quote) and dialect.quote in record and not plain_record.fullmatch(record)
        if is_quoted and record.count(dialect.quote) % 2:
            record, index = _join_quoted_lines(dialect, record, lines, index)
        is_plain = not is_quoted and not dialect.gap
        field_count = record.count(dialect.delimiter) + 1 if is_plain else len(dialect.split(record))
        if (record.startswith(dialect.comment) and field_count != column_count) or ZEEK_COMMENT.match(record):
            continue
        if dialect.footer_pattern and _is_footer(dialect, record, field_count):
            continue
        # Headers rarely contain digits, so this prefilter avoids splitting almost every record.
        if not DIGIT.search(record, 0, 40) or (
            header_has_digit and normalize_column_name(record[:20])[:5] == header_prefix
        ):
            cells = list(map(normalize_column_name, dialect.split(record)))
            if cells == header:
                continue
            if 2 * len(set(cells).intersection(header)) > column_count:
                raise FlowsiftError(
                    f"line {line_number} starts a table with other columns; give it as its own file"
                )
        if field_count != column_count:
            error = f"the row has {field_count} fields, not {column_count}; it is cut off or run together"
            yield line_number, record, error
        elif index >= len(lines) - 1 and TOTALS_ROW.match(record):
            yield line_number, record, "this is a row of totals, not a flow"
        else:
            yield line_number, _normalize_quotes(dialect, record) if is_quoted else record, None


def _compile_plain_record(dialect: CsvDialect) -> re.Pattern[str]:
    """Match a record whose quotes only enclose cells without delimiters. Every parser splits it alike."""
    quote, delimiter = re.escape(dialect.quote), re.escape(dialect.delimiter)
    text = rf"[^{quote}{delimiter}\r\x00]*+"
    cell = f"(?>{quote}{text}{quote}|(?! ){text})"
    return re.compile("(?!)" if dialect.gap else f"{cell}(?:{delimiter}{cell})*+")


def _is_footer(dialect: CsvDialect, record: str, field_count: int) -> bool:
    """A spreadsheet pads a footer with empty cells."""
    if field_count == len(dialect.names) and not record.rstrip('"').endswith(dialect.delimiter):
        return False
    return bool(re.fullmatch(dialect.footer_pattern, ",".join(dialect.split(record)).strip(", ")))


def _join_quoted_lines(dialect: CsvDialect, record: str, lines: list[str], index: int) -> tuple[str, int]:
    """Append the lines from `index` on that continue a quoted cell. Return the record and the next index.

    An unmatched quote must not consume the following records.
    """
    column_count = len(dialect.names)
    for end in range(index, min(index + MAX_LINES_PER_CELL, len(lines))):
        line = lines[end]
        if len(dialect.split(line)) == column_count and dialect.quote not in line:
            break
        if line.count(dialect.quote) % 2:
            joined = " ".join([record, *lines[index : end + 1]])
            are_separate = (
                line.count(dialect.delimiter) == record.count(dialect.delimiter) == column_count - 1
            )
            if len(dialect.split(joined)) == column_count and not are_separate:
                return joined, end + 1
            break
    return record, index


def _normalize_quotes(dialect: CsvDialect, record: str) -> str:
    """Quote every cell, so that Arrow splits `record` as `dialect.split` does."""
    quote = dialect.quote
    cells = (cell.replace(quote, 2 * quote) for cell in dialect.split(record))
    return dialect.delimiter.join(f"{quote}{cell}{quote}" for cell in cells)
