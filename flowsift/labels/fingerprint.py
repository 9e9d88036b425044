"""Flow fingerprints, which match a queue's rows to their flows.

Version 1 is a sum of one hash per input column, of its name and value, so the order of columns does not
matter. An empty or zero cell adds nothing. Sources without native features are hashed as canonical flows, by
`_encode_connection`. Stored label files depend on every detail here, and on `VERSION_1_FIELDS`: a change
needs a new version beside this one.
"""

import re
from collections.abc import Iterator
from hashlib import blake2b

import numpy as np

from flowsift.labels.fingerprint_fields import VERSION_1_FIELDS
from flowsift.labels.fingerprint_time import read_version_1_times
from flowsift.layouts import finding
from flowsift.schema.batch import FlowBatch
from flowsift.schema.column_index import normalize_column_name
from flowsift.schema.connection_view import build_connection_table, get_start_times
from flowsift.schema.fields import Field
from flowsift.schema.parsing import CategoricalColumn, normalize_epoch_seconds, parse_number

FINGERPRINT_VERSION = 1
STORED_FINGERPRINT_COLUMN = "flowsift:fingerprint"  # in batches of flows from a label file
ROW_NUMBER_PATTERN = re.compile(r"|id|index|idx|row|no|seq|unnamed\d+|indexlevel\d+")


def format_fingerprint(fingerprint: int, audit: bool = False) -> str:
    """The prefix marks audit rows, and prevents spreadsheets from parsing the value as a number."""
    return f"{'audit' if audit else 'flow'}{FINGERPRINT_VERSION}-{fingerprint:016x}"


def compute_fingerprints(flows: FlowBatch) -> np.ndarray:
    """Return a uint64 per row."""
    flows = flows.source or flows  # so that a label applies with native and with canonical features
    if STORED_FINGERPRINT_COLUMN in flows.columns:
        return np.asarray(flows.columns[STORED_FINGERPRINT_COLUMN])
    is_canonical = flows.layout.default_features == "canonical"
    total = np.zeros(len(flows), np.uint64)
    with np.errstate(all="ignore"):
        for name, values in _encode_connection(flows) if is_canonical else _encode_columns(flows):
            hashes = values * np.uint64(_hash_text(normalize_column_name(name)) | 1)
            hashes ^= hashes >> np.uint64(32)
            hashes *= np.uint64(0xD6E8FEB86659FD93)
            total += hashes ^ (hashes >> np.uint64(32))
    return total


def _encode_connection(flows: FlowBatch) -> Iterator[tuple[str, np.ndarray]]:
    """Encode the start time, protocol and unordered endpoints, which identify a connection.

    Its direction, counts, state and domain depend on which files are read together. Without a time, the
    total packets and bytes distinguish the connections between the same endpoints.
    """
    connections, seconds = build_connection_table(flows), get_start_times(flows)

    def hash_column(name: str) -> np.ndarray:
        return CategoricalColumn.from_column(connections[name].combine_chunks()).map_to_array(
            _hash_text, np.uint64
        )

    yield "time", _encode_times(seconds)
    yield "protocol", hash_column("protocol")
    for side in ("src", "dst"):
        ports = connections[f"{side}_port"].fill_null(0).to_numpy().astype(np.uint64)
        yield "endpoint", hash_column(f"{side}_ip") + ports
    for unit in ("packets", "bytes"):
        total = sum(np.nan_to_num(flows.get_number_column(f"{side}_{unit}")) for side in ("src", "dst"))
        yield unit, np.where(np.isnan(seconds), total, 0).astype(np.uint64)


def _encode_columns(flows: FlowBatch) -> Iterator[tuple[str, np.ndarray]]:
    layout = flows.layout
    if layout.name == finding.LAYOUT.name:  # a finding keeps its id, and nothing else, as it grows
        yield "id", flows.get_text_column("id").map_to_array(_hash_text, np.uint64)
        return
    if layout.name in VERSION_1_FIELDS:
        yield "time", _encode_times(read_version_1_times(flows))
        fields = {field.name: field for field in VERSION_1_FIELDS[layout.name]}
    else:
        # Column types are inferred from a sample, so the fingerprint must not depend on them.
        all_fields = (*layout.fields, *layout.identifiers)
        fields = {
            f.name: Field(f.name, text=True)
            for f in all_fields
            if not ROW_NUMBER_PATTERN.fullmatch(normalize_column_name(f.name))
        }
    for label in layout.labels:
        fields.pop(label.name, None)
    written_numbers = flows.numbers if flows.written_numbers is None else flows.written_numbers
    for name, field in fields.items():
        if name in layout.numeric_names:
            numbers = written_numbers[layout.numeric_names.index(name)]
        elif name not in flows.columns:
            continue
        elif field.text:
            yield name, _hash_texts(flows, field)
            continue
        else:
            numbers = field.parse_numbers(flows.columns[name], errors={})
        yield (
            name,
            _encode_times(normalize_epoch_seconds(numbers)) if field.time else _encode_numbers(numbers),
        )


def _hash_texts(flows: FlowBatch, field: Field) -> np.ndarray:
    text = flows.texts.get(field.name) or flows.get_text_column(field.name)
    numbers, hashes = np.zeros(len(text.values)), np.zeros(len(text.values), np.uint64)
    for code, value in enumerate(text.values if field.cased else map(str.lower, text.values)):
        try:
            numbers[code] = parse_number(value.replace(",", "."))
        except ValueError, OverflowError:
            hashes[code] = _hash_text(value)
    return (hashes + _encode_numbers(numbers))[text.codes]


def _encode_numbers(numbers: np.ndarray) -> np.ndarray:
    """Round to the precision of Zeek's TSV (six decimals) and of some Parquet files (float32)."""
    rounded = numbers.round(6).astype(np.float32)
    return np.where(np.isfinite(rounded), rounded + 0, 0).view(np.uint32).astype(np.uint64)


def _encode_times(seconds: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.round(seconds * 1e6)).astype(np.uint64) // np.uint64(1000)


def _hash_text(value: str) -> int:
    return int.from_bytes(blake2b(value.encode(errors="replace"), digest_size=8).digest())
