"""Parse a label file into rows of cells, in any dialect that a spreadsheet saves."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass

from flowsift.errors import FlowsiftError, UnsupportedInputError
from flowsift.readers.csv_dialect import ZEEK_FIELDS_PATTERN, sniff_dialect
from flowsift.readers.sources import open_binary
from flowsift.readers.text_stream import read_text
from flowsift.schema.column_index import normalize_column_name
from flowsift.schema.fields import parse_field_specs

COLUMN_ALIASES = {
    normalize_column_name(alias): column.name
    for column in parse_field_specs("""
        label|labels|class|verdict fingerprint flow_data uid|zeek_uid|flow_id|finding_id
        community_id|network.community_id
        address|network|ip|ip_address|host|cidr|subnet source|src|src_ip|source_ip|id.orig_h
        destination|dst|dst_ip|dest_ip|destination_ip|id.resp_h
        port|dport|dst_port|dest_port|destination_port|id.resp_p protocol|proto
        start|from|begin|since|start_time|first_seen end|to|until|end_time|last_seen
        note|notes|comment|description|ticket
    """)
    for alias in (column.name, *column.aliases)
}
FLOW_SELECTOR_COLUMNS = {"fingerprint", "uid", "community_id", "address", "source", "destination", "id"}
FORMAT_HINT = (
    "pass a queue from `flowsift suggest`, or a CSV with a label column and one of "
    "uid, community_id, a finding's id, or address with start and end"
)


@dataclass(frozen=True)
class LabelFileHeader:
    names: list[str]
    positions: dict[str, int]  # column index by canonical name

    @classmethod
    def from_cells(cls, cells: list[str]) -> LabelFileHeader | None:
        positions: dict[str, int] = {}
        # A canonical name takes precedence over its aliases.
        for index, cell in sorted(
            enumerate(cells), key=lambda item: normalize_column_name(item[1]) not in _CANONICAL_NAMES
        ):
            if column := COLUMN_ALIASES.get(normalize_column_name(cell)):
                positions.setdefault(column, index)
            elif normalize_column_name(cell) == "id":  # a finding's or a ticket's; its values determine which
                positions.setdefault("id", index)
        return (
            cls(cells, positions) if "label" in positions and FLOW_SELECTOR_COLUMNS & set(positions) else None
        )


_CANONICAL_NAMES = {normalize_column_name(name) for name in COLUMN_ALIASES.values()}


@dataclass(frozen=True)
class LabelFileRow:
    line: int
    header: LabelFileHeader
    cells: list[str]

    def __getitem__(self, column: str) -> str:
        index = self.header.positions.get(column, len(self.cells))
        return self.cells[index].strip() if index < len(self.cells) else ""


@dataclass
class LabelFile:
    path: str
    rows: list[tuple[int, list[str]]]  # (line number, cells)
    delimiter: str = ","

    @classmethod
    def read(cls, path: str) -> LabelFile:
        try:
            with open_binary(path) as file:
                text = "".join(read_text(file)).replace("\ufeff", "").replace("\x1a", "")
            dialect, preamble_length = sniff_dialect(text + "\n")
        except UnsupportedInputError as error:
            raise FlowsiftError(
                f"{path} is not a label table; save a workbook as CSV, and {FORMAT_HINT}"
            ) from error
        except FlowsiftError as error:
            raise FlowsiftError(f"{path}: {error}") from error
        if not ZEEK_FIELDS_PATTERN.search(text):
            return cls(path, list(_parse_csv_rows(path, text, dialect.delimiter)), dialect.delimiter)
        lines = list(enumerate(text.split("\n"), 1))[preamble_length:]
        rows = [(number, dialect.split(line)) for number, line in lines if not line.startswith("#")]
        return cls(path, [(preamble_length, list(dialect.names)), *rows], dialect.delimiter)

    def iterate_rows(self) -> Iterator[LabelFileRow]:
        """Yield the data rows. Concatenated files have several headers."""
        header = None
        for line, cells in self.rows:
            if _may_be_header(cells) and (found := LabelFileHeader.from_cells(cells)):
                header = found
                if sum(normalize_column_name(name) == "label" for name in cells) > 1:
                    raise FlowsiftError(f"{self.path} has two label columns; remove or rename one")
            elif header and any(map(str.strip, cells)):
                yield LabelFileRow(line, header, cells)
        if header is None:
            if any("row" in map(normalize_column_name, cells) for _, cells in self.rows[:20]):
                raise FlowsiftError(
                    f"{self.path}: a queue needs its label and fingerprint columns; restore them"
                )
            raise FlowsiftError(f"{self.path} does not specify which flows get which label; {FORMAT_HINT}")


def _may_be_header(cells: list[str]) -> bool:
    return any(COLUMN_ALIASES.get(cell.strip(" #*:").lower()) == "label" for cell in cells)


def _parse_csv_rows(path: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise FlowsiftError(f"{path}, line {line}: {error}; check the quotation marks there") from error
