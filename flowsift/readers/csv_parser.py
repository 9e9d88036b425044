"""The delimited text file format: splitting into blocks, with Zeek's headers tracked across sections."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, filterfalse

from flowsift.errors import FlowsiftError
from flowsift.layouts.registry import detect_layout
from flowsift.readers.arrow import check_table_matches_layout
from flowsift.readers.blocks import FileFormat, TextFormat
from flowsift.readers.csv_block import CsvBlock
from flowsift.readers.csv_dialect import (
    ZEEK_FIELDS_PATTERN,
    ZEEK_PATH,
    check_decimal_separator,
    detect_zeek_dialect,
    sniff_dialect,
)
from flowsift.readers.text_stream import align_blocks_to_lines, count_lines, decode_text
from flowsift.schema.batch import FlowBatch
from flowsift.schema.layout import Layout

LOOKAHEAD_BLOCKS = 8
MIN_FULL_BLOCK_CHARACTERS = 1 << 19  # a shorter block means that a pipe is idle, or the file has ended


def split_csv_blocks(blocks: Iterable[str]) -> Iterator[CsvBlock]:
    """Attach a dialect to each block of complete lines. A Zeek log may change its #fields mid-file."""
    dialect, line = None, 1
    zeek_path = next_path = ""
    flow_columns: tuple[str, ...] = ()
    blocks = iter(blocks)
    while (text := next(blocks, None)) is not None:
        if dialect is None:
            dialect, preamble_count = sniff_dialect(text)
            *preamble, text = text.split("\n", preamble_count)
            zeek_path, line = _find_zeek_path("\n".join(preamble)), preamble_count + 1
            check_decimal_separator(dialect, text)
            if zeek_path and not detect_layout(dialect.names):
                flow_columns, blocks = _find_flow_columns(text, blocks)
        sections = ZEEK_FIELDS_PATTERN.split(text) if "#" in text and "#fields" in text else [text]
        for index, section in enumerate(sections):
            if index % 2:
                dialect, line = detect_zeek_dialect(section, sections[index + 1]), line + 1
                zeek_path, next_path = next_path, ""
                flow_columns = () if detect_layout(dialect.names) else flow_columns
                continue
            if section.startswith("#types"):
                section, line = section.partition("\n")[2], line + 1
            line_count = count_lines(section)
            yield CsvBlock(section, line, line_count, dialect, zeek_path, flow_columns)
            next_path = _find_zeek_path(section) or next_path
            line += line_count


def _find_flow_columns(text: str, blocks: Iterator[str]) -> tuple[tuple[str, ...], Iterator[str]]:
    """The first #fields of flows in `text` or the next blocks, and an iterator that replays those blocks.

    `cat *.log` puts broker.log and capture_loss.log before conn.log.
    """
    buffered: list[str] = []
    while True:
        headers = ZEEK_FIELDS_PATTERN.findall(text) if "#fields" in text else []
        names = next(filter(detect_layout, (detect_zeek_dialect(header, "").names for header in headers)), ())
        if names or len(text) < MIN_FULL_BLOCK_CHARACTERS or len(buffered) == LOOKAHEAD_BLOCKS:
            return names, chain(buffered, blocks)
        buffered.append(text := next(blocks, ""))


def _find_zeek_path(text: str) -> str:
    """The value of the last #path line, or an empty string."""
    offset = text.rfind("#path") if "#" in text else -1  # a search for one character is faster
    return ["", *ZEEK_PATH.findall(text, max(offset - 1, 0))][-1] if offset >= 0 else ""


def read_csv(data: bytes, layout: Layout) -> FlowBatch:
    """Read one table from memory. Rows of other Zeek logs in it are skipped."""
    sections = list(split_csv_blocks([decode_text(data).removesuffix("\n") + "\n"]))
    skipped_paths = layout.rules.snapshot_events + layout.rules.aggregate_events

    def is_skipped(section: CsvBlock) -> bool:
        return section.zeek_path in skipped_paths or section.is_other_log(layout)

    flow_sections = list(filterfalse(is_skipped, sections))
    first_section = (flow_sections or sections)[0]
    if not flow_sections:
        check_table_matches_layout(layout, first_section.dialect.names)
    if len(sections) == 1:
        return first_section.read(layout)
    if any(each.dialect != first_section.dialect for each in flow_sections):
        raise FlowsiftError("the text holds Zeek logs with different fields; send each by itself")
    # Each row of another log is read as a one-field placeholder, so that the verdicts stay in order.
    texts, skipped, row_count = [], [], 0
    for section in sections:
        record_count = sum(1 for _ in section.scan_records())
        if is_skipped(section):
            skipped.append((section, range(row_count, row_count + record_count)))
        texts.append("-\n" * record_count if is_skipped(section) else section.text)
        row_count += record_count
    text = "".join(texts)
    flows = replace(first_section, text=text, line_count=text.count("\n")).read(layout)
    for section, indices in skipped:
        section.mark_rows_skipped(flows, indices)
    return flows


CSV_FORMAT: TextFormat = FileFormat(
    lambda prefix: True, lambda chunks: split_csv_blocks(align_blocks_to_lines(chunks))
)
