"""The start time that fingerprint version 1 hashes.

Label files depend on these columns and this parser, so neither follows `flowsift.schema.timestamps`. A time
in any other column or format adds nothing to the hash.
"""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from flowsift.schema.batch import FlowBatch
from flowsift.schema.fields import Field
from flowsift.schema.parsing import cell_to_string, parse_number, parse_numbers

VERSION_1_TIME_COLUMNS = frozendict(
    {"zeek": "ts", "suricata": "flow.start", "cicflowmeter": "timestamp", "unsw-nb15": "stime"}
)
VERSION_1_CASTS = (pa.float64(), pa.timestamp("us", "UTC"), pa.timestamp("us"))


def read_version_1_times(flows: FlowBatch) -> np.ndarray:
    """Return epoch seconds per row, or NaN."""
    name = VERSION_1_TIME_COLUMNS.get(flows.layout.name, "")
    if name in flows.layout.numeric_names:
        return flows.numbers[flows.layout.numeric_names.index(name)]
    if name not in flows.columns:
        return np.full(len(flows), np.nan)
    if flows.layout.name == "suricata":  # a feature excluded by --ignore must hash as it does above
        return Field(name, time=True).parse_numbers(flows.columns[name], errors={})
    times, _ = parse_numbers(flows.columns[name], _parse_version_1_time, VERSION_1_CASTS)
    seconds = times / np.select([times > 1e17, times > 1e14, times > 1e11], [1e9, 1e6, 1e3], 1)
    return np.where((seconds >= 0) & (seconds < 4e9), seconds, np.nan)


def _parse_version_1_time(cell: object) -> float:
    text = cell_to_string(cell)
    if text[4:5] != "-":
        return parse_number(cell, "," if text[:9].isdigit() and "," in text else "")
    timestamp = datetime.fromisoformat(text)
    return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)).timestamp()
