"""Determine the time format once per file, so that block boundaries do not affect timestamps."""

import re

from flowsift.readers.blocks import InputBlock
from flowsift.readers.formats import split_file
from flowsift.readers.sources import is_rereadable, open_binary
from flowsift.schema.connection_view import get_time_column
from flowsift.schema.layout import Layout
from flowsift.schema.parsing import parse_strings
from flowsift.schema.timestamps import (
    TimeFormat,
    depends_on_time_format,
    get_configured_time_format,
    infer_time_format,
)

NUMERIC_DATE = re.compile(r"(?<![\d.-])\d\d?(\\?[/.-])\d\d?\1(\d{4}|\d\d)(?![\d.])")
# A cell such as 42923.66. Zeek's TSV has exactly six decimals, also with a clock that starts at 0.
EXCEL_SERIAL_CELL = re.compile(r"(?<![^\t\n])[3-6]\d{4}[.,](?!\d{6}[\t\n])\d+[\t\n]")
PREFILTER_CHARACTERS = 16_384


def detect_time_format(path: str, layout: Layout, first_block: InputBlock) -> TimeFormat | None:
    """Return the format of the file's times, or None if the layout's defaults apply.

    The file is read a second time up to the first time that has a single interpretation. A pipe cannot be,
    so only its first time counts.
    """
    if "time" not in layout.roles or _is_sensor_output(layout, first_block):
        return None
    for block in (first_block.slice_first_lines(), first_block):
        if len(first_time := parse_strings(get_time_column(block.read(layout))).drop_null()[:1]):
            break
    if not len(first_time) or not depends_on_time_format(first_time[0].as_py()):
        return None
    if time_format := infer_time_format(first_time):
        return time_format
    if is_rereadable(path):
        with open_binary(path) as file:
            for block in split_file(file):
                if time_format := infer_time_format(get_time_column(block.read(layout))):
                    return time_format
    # A spreadsheet may have saved this file, so its numbers need not be the sensor's epoch seconds.
    return None if layout.number_time_format == "excel" else get_configured_time_format()


def _is_sensor_output(layout: Layout, block: InputBlock) -> bool:
    """Whether `block` is TSV or JSON with a sensor's own times. This avoids parsing it twice."""
    if (text := block.get_sensor_text()) is None:
        return False
    return layout.number_time_format == "epoch" and not any(
        pattern.search(text, 0, PREFILTER_CHARACTERS) for pattern in (NUMERIC_DATE, EXCEL_SERIAL_CELL)
    )
