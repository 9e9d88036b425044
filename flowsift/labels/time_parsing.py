"""Parse the start and end times of an incident."""

import math
import re

from flowsift.schema.parsing import cell_to_string
from flowsift.schema.timestamps import SECONDS_PER_DAY, TimeFormat, describe_unparsed_time, parse_times


def parse_start_time(cell: str, time_format: TimeFormat = "") -> float:
    """Return epoch seconds. Raises ValueError unless `cell` has exactly one interpretation."""
    seconds = float(parse_times([cell_to_string(cell)], time_format)[0])
    if math.isnan(seconds):
        raise ValueError(describe_unparsed_time(cell))
    return seconds


def parse_end_time(cell: str, time_format: TimeFormat = "") -> float:
    """Return the exclusive bound: an end includes the whole day, minute or second that it specifies."""
    seconds = parse_start_time(cell, time_format)
    if seconds % 1:
        return seconds + 1e-6
    if clock := re.search(r"(?<![+\d-])\d\d?:\d\d(:\d\d)?", cell):
        return seconds + (1 if clock[1] else 60)
    is_epoch = re.fullmatch(r"\d+([.,]\d*)?", cell) and seconds == parse_times([cell], "epoch")[0]
    return seconds + (SECONDS_PER_DAY if seconds % SECONDS_PER_DAY == 0 and not is_epoch else 1)
