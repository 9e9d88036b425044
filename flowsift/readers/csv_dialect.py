"""Dialect and header detection for delimited text: CSV, TSV, ARFF and Zeek logs."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress, count
from statistics import median_low

from flowsift.errors import FlowsiftError, UnsupportedInputError
from flowsift.layouts.registry import LAYOUTS, detect_layout
from flowsift.schema.layout import Layout
from flowsift.schema.parsing import parse_number

DELIMITERS = "\t;|,"  # a semicolon file with decimal commas has almost as many commas, so they are last
ZEEK_FIELDS_PATTERN = re.compile(r'^("?#fields"?[\t;|, ].*)\n', re.MULTILINE)
ZEEK_PATH = re.compile(r'^"?#path"?[\t;|, ]"?([^\s;|,"]+)', re.MULTILINE)
SPLUNK_HEADER = re.compile(r'(?:^|[,;\t])"?_raw"?(?:[,;\t]|$)')
IOT23_GAP = "   "  # IoT-23 appends its label columns with spaces, not tabs
SNIFFED_LINES = 200
SNIFFED_ZEEK_LINES = 20
MAX_TITLE_LINES = 20
MAX_HEADERLESS_LINE_CHARACTERS = 1 << 16
# The separator in "1,234" could group thousands, but not that in "0,125", "1,5", "1234,567" or "1.234,567".
UNAMBIGUOUS_FRACTION = re.compile(
    r"-?(?:0|\d{4,}|\d+(?![.,]\d{3}$)|\d{1,3}([., ])\d{3}(?:\1\d{3})*(?!\1))([.,])\d+"
)
MILLIONS = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}\1\d{3}")  # four groups could be an address
THOUSANDS_OR_FRACTION = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


@dataclass(frozen=True)
class CsvDialect:
    names: tuple[str, ...]
    delimiter: str = ","
    quote: str = '"'
    decimal: str = ""
    comment: str = "#"
    gap: str = ""  # a second delimiter
    footer_pattern: str = ""  # see `Layout`

    def split(self, line: str) -> list[str]:
        if self.gap:
            line = line.replace(self.gap, self.delimiter)
        if not self.quote or self.quote not in line:
            return line.split(self.delimiter)
        try:
            return next(
                csv.reader([line], delimiter=self.delimiter, quotechar=self.quote, skipinitialspace=True)
            )
        except csv.Error:
            return [line]


def detect_zeek_dialect(fields_line: str, following: str) -> CsvDialect:
    """A spreadsheet may have saved the log again: with other delimiters, quotes, and padded rows."""
    fields = fields_line.replace('"', "").removeprefix("#fields")
    if fields.startswith(" ") and "  " in fields.rstrip() and "\t" not in fields:
        raise FlowsiftError(
            "the #fields line is separated by spaces, expected tabs; "
            "give the original Zeek log, or restore the tabs with: tr -s ' ' '\\t'"
        )
    header_delimiter, gap = fields[0], IOT23_GAP if IOT23_GAP in fields else ""
    names = tuple(filter(None, map(str.strip, CsvDialect((), header_delimiter, gap=gap).split(fields))))
    body = [line for line in following.split("\n", SNIFFED_ZEEK_LINES)[:-1] if _is_record(line)]
    candidates = (
        each
        for each in header_delimiter + DELIMITERS
        if body and _count_median_fields(body, each, gap) >= len(names)
    )
    delimiter = next(candidates, header_delimiter)
    # Zeek itself quotes nothing, so a quotation mark in native logs is plain text.
    quote = '"' if delimiter != "\t" or (body and all(line.startswith('"') for line in body)) else ""
    rows = list(map(CsvDialect((), delimiter, quote, gap=gap).split, body))
    if rows and all(row[len(names) :] == [""] for row in rows):
        names += ("",)
    decimal = _detect_decimal_separator([cell for row in rows for cell in row]) or "."
    return CsvDialect(names, delimiter, quote, decimal, gap=gap)


def sniff_dialect(prefix: str) -> tuple[CsvDialect, int]:
    """Return the dialect and the number of lines before the first record."""
    if len(re.findall("[\0-\x08\ufffd]", prefix[:4096])) > 0.05 * len(prefix[:4096]):
        raise UnsupportedInputError(
            "this is not a flow file that flowsift reads: give CSV, JSON Lines, Parquet, a Zeek log, "
            "an nfcapd file or a packet capture. Unpack an archive, or save a workbook as CSV"
        )
    lines = prefix.split("\n", 2000)[:-1]
    for line_index, line in enumerate(lines):
        if ZEEK_FIELDS_PATTERN.match(f"{line}\n"):
            following = "\n".join([*lines[line_index + 1 :][:SNIFFED_ZEEK_LINES], ""])
            return detect_zeek_dialect(line, following), line_index + 1
        if line.strip().lower() == "@data":
            attribute = re.compile(r"""\s*@attribute\s+(['"]?)(.+?)\1\s""", re.IGNORECASE)
            names = tuple(match[2] for match in map(attribute.match, lines[:line_index]) if match)
            return CsvDialect(names, quote="'", comment="%"), line_index + 1
        if _is_record(line) and not line.startswith(("@", "%")):
            if "#fields" in prefix and (
                later := ZEEK_FIELDS_PATTERN.search(prefix)
            ):  # `sort` or `shuf` moved it
                dialect = detect_zeek_dialect(later[1], f"{line}\n")
                if detect_layout(dialect.names) and len(dialect.split(line)) == len(dialect.names):
                    return dialect, line_index
            break
    first = "\n".join(lines[:SNIFFED_LINES])
    first = re.sub(r'"[^"]{0,500}"', lambda cell: cell[0].replace("\n", " "), first)
    dialect, start = _sniff_table(first.split("\n"))
    if _is_data_row(dialect.names, len(dialect.names)) and (names := _find_later_header(prefix, dialect)):
        is_record = (_is_data_row(dialect.split(line), len(names)) for line in lines[:start])
        return replace(dialect, names=names), next(compress(count(), is_record), start)
    return dialect, start


def _find_later_header(prefix: str, dialect: CsvDialect) -> tuple[str, ...]:
    """A header that `sort` or `shuf` moved below the first record."""
    for line in re.findall(r"^[^\d\n]{12}.*", prefix, re.MULTILINE):
        names = tuple(map(str.strip, dialect.split(line)))
        if len(names) == len(dialect.names) and not any(map(_is_number, names)) and detect_layout(names):
            return names
    return ()


def _sniff_table(lines: list[str]) -> tuple[CsvDialect, int]:
    nonempty_lines = {line_index: line for line_index, line in enumerate(lines) if line.strip(' ,;\t|"')}
    body = [line for line in nonempty_lines.values() if not line.startswith("#")]
    if not body:
        raise UnsupportedInputError("the file holds no rows")
    delimiter = max(DELIMITERS, key=lambda each: _count_median_fields(body, each))
    if SPLUNK_HEADER.search(body[0]):  # the delimiters inside _raw outnumber the table's
        delimiter = max(",;\t", key=body[0].count)
        names = tuple(CsvDialect((), delimiter).split(body[0]))
        cells = [cell for line in body[1:] for cell in CsvDialect((), delimiter).split(line)]
        return CsvDialect(names, delimiter, decimal=_detect_decimal_separator(cells)), lines.index(
            body[0]
        ) + 1
    if _count_median_fields(body, delimiter) == 1 and any(map(_is_space_separated, body[:MAX_TITLE_LINES])):
        delimiter = " "
    gap = IOT23_GAP if delimiter == "\t" and body[0].count(IOT23_GAP) == 2 else ""
    rows = {
        line_index: CsvDialect((), delimiter, gap=gap).split(line)
        for line_index, line in nonempty_lines.items()
    }
    start, names, is_header = _find_columns(rows)
    cells = [cell.strip() for line_index, row in rows.items() if line_index >= start for cell in row]
    layout = detect_layout(names)
    is_kibana_export = layout and delimiter == "," and "@timestamp" in names  # commas group its thousands
    decimal = _detect_decimal_separator(cells) or ("." if is_kibana_export else "")
    dialect = CsvDialect(names, delimiter, decimal=decimal, gap=gap)
    return replace(dialect, footer_pattern=layout.footer_pattern if layout else ""), start + is_header


def _is_space_separated(line: str) -> bool:
    """Whether `line` is the header or a record of a source that separates cells with spaces."""
    layout = detect_layout(cells := line.split())
    return bool(layout.name_columns if layout else _name_columns(cells))


def _name_columns(cells: Sequence[str]) -> tuple[str, ...]:
    candidates = (layout.name_columns(cells) for layout in LAYOUTS.values() if layout.name_columns)
    return next(filter(None, candidates), ())


def check_decimal_separator(dialect: CsvDialect, text: str) -> None:
    """Reject ambiguous numbers: locales that delimit with semicolons group thousands with points."""
    if dialect.delimiter == ";" and not dialect.decimal:
        cells = (
            cell.strip() for line in text.split("\n", SNIFFED_LINES)[:-1] for cell in dialect.split(line)
        )
        if cell := next(filter(THOUSANDS_OR_FRACTION.fullmatch, cells), ""):
            raise FlowsiftError(
                f"{cell} could be a fraction or {cell.replace('.', '')}; "
                "save the file without thousands marks, or with commas between the fields"
            )


def _count_median_fields(lines: list[str], delimiter: str, gap: str = "") -> int:
    split = CsvDialect((), delimiter, gap=gap).split
    return median_low(len(split(line)) for line in lines)


def _detect_decimal_separator(cells: list[str]) -> str:
    """Return an empty string if no cell determines the separator."""
    cells = [cell for cell in cells if "." in cell or "," in cell]
    counts = Counter(match[2] for cell in cells if (match := UNAMBIGUOUS_FRACTION.fullmatch(cell)))
    counts = counts or Counter(
        "," if match[1] == "." else "." for cell in cells if (match := MILLIONS.fullmatch(cell))
    )
    return max(".,", key=counts.__getitem__) if counts else ""


def _find_columns(rows: dict[int, list[str]]) -> tuple[int, tuple[str, ...], bool]:
    """Return the table's first line index below any titles, its column names, and whether it has a header."""
    column_count = Counter(map(len, rows.values())).most_common(1)[0][0]
    for line_index, cells in list(rows.items())[:MAX_TITLE_LINES]:
        if detect_layout(cells):
            return _locate_table(rows, line_index)
        if len(cells) == column_count > 3 and not any(_is_number(cell) for cell in cells):
            break  # a header of other names, whatever the rows below it resemble
        if names := _name_columns(list(filter(None, cells))):
            return line_index, names + ("",) * (len(cells) - len(names)), False
        for layout in LAYOUTS.values():
            for order in layout.headerless:
                if _matches_column_order(layout, order, cells):
                    # Rows above it with several cells are invalid records, not titles.
                    start = next(n for n, row in rows.items() if n == line_index or _is_record(",".join(row)))
                    names = _drop_false_labels(layout, order, rows)
                    return start, names + ("",) * (len(cells) - len(names)), False
    for line_index, cells in rows.items():
        if len(cells) == column_count > 1 and 2 * sum(bool(cell.strip()) for cell in cells) > column_count:
            return _locate_table(rows, line_index)
    raise UnsupportedInputError(
        "this is not a table of flows: give CSV, JSON Lines, Parquet or a Zeek conn.log"
    )


def _locate_table(rows: dict[int, list[str]], header_index: int) -> tuple[int, tuple[str, ...], bool]:
    """Like `_find_columns`. The table starts above its header if there are records there."""
    names = tuple(map(str.strip, rows[header_index]))
    start = next(n for n, cells in rows.items() if n == header_index or _is_data_row(cells, len(names)))
    return start, names, start == header_index


def split_headerless_line(line: str) -> dict[str, str] | None:
    """Return the cells by column name, if `line` has a layout's default column order."""
    delimiter = "\t" if "\t" in line else "," if "," in line else " "
    cells = CsvDialect((), delimiter, quote="", gap=IOT23_GAP).split(line[:MAX_HEADERLESS_LINE_CHARACTERS])
    for layout in LAYOUTS.values():
        for order in layout.headerless:
            if len(order) == len(cells) and _matches_column_order(layout, order, cells):
                return dict(zip(_drop_false_labels(layout, order, {0: cells}), cells, strict=False))
    names = _name_columns(cells)
    return dict(zip(names, cells, strict=True)) if names else None


def _is_data_row(cells: Sequence[str], column_count: int) -> bool:
    """Whether `cells` has more numbers than a title or a header of a table of `column_count` columns."""
    return not cells[0].startswith("#") and sum(map(_is_number, filter(None, cells))) >= max(
        3, min(column_count // 4, 6)
    )


def _is_record(line: str) -> bool:
    """False for a title or a comment."""
    return not line.startswith(("#", '"#')) and len(re.findall(f'[^{DELIMITERS}"]+', line)) > 3


def _drop_false_labels(layout: Layout, order: tuple[str, ...], rows: dict[int, list[str]]) -> tuple[str, ...]:
    """Zeek scripts append columns, such as VLAN ids or country codes, where a data set has its labels."""
    if not layout.sparse or "label" not in order:
        return order
    index = order.index("label")
    cells = (row[index].strip() for row in rows.values() if len(row) >= len(order))
    has_other_values = any(
        re.fullmatch(r"[2-9]|\d{2,}|(?!OK|NO|[FT][NP]|CC)[A-Z]{2}", cell) for cell in cells
    )
    return order[:index] if has_other_values else order


def _matches_column_order(layout: Layout, order: Sequence[str], cells: Sequence[str]) -> bool:
    if len(cells) < len(order) or any(cells[len(order) :]) or 2 * cells.count("") > len(order):
        return False
    return all(
        not cell.strip() or _is_number(cell) != field.text
        for name, cell in zip(order, cells, strict=False)
        if (field := layout.column_index.find_field(name)) in layout.fields and not field.optional
    )


def _is_number(cell: str) -> bool:
    for decimal in ".,":
        with suppress(ValueError):
            parse_number(cell, decimal)
            return True
    return False
