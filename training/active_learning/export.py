"""Format selected flows as queue rows."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.connections.feature_sets import FeatureSet
from flowsift.datasets.rows import DeduplicatedRows
from flowsift.labels.csv_file import COLUMN_ALIASES
from flowsift.labels.fingerprint import format_fingerprint
from flowsift.labels.flow_data import FLOW_DATA_COLUMN
from flowsift.labels.generic_queues import resolve_label_options
from flowsift.labels.label_set import LabelSet
from flowsift.labels.queue import (
    CONNECTION_COLUMN_NAMES,
    SUGGESTION_COLUMNS,
    QueueRow,
    check_queue_path_unused,
    write_queue,
)
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.sources import Location, list_files
from flowsift.runtime.csv_writer import escape_formulas
from flowsift.runtime.text import escape_control_characters
from flowsift.schema.column_index import normalize_column_name
from training.active_learning.candidates import DETAIL_PREFIX, CandidateBatch, CandidateReader
from training.active_learning.flow_data_columns import encode_flow_data_cells

RESERVED_COLUMN_NAMES = {
    *COLUMN_ALIASES,
    *map(normalize_column_name, [*CONNECTION_COLUMN_NAMES.values(), *SUGGESTION_COLUMNS, "row", "file"]),
}
MAX_CELL_LENGTH = 1000  # fits all reasons of a finding


def build_queue_rows(
    candidates: CandidateBatch, suggestion_columns: Mapping[str, Sequence[Any]], audit: bool = False
) -> list[QueueRow]:
    """`suggestion_columns` holds values for a subset of SUGGESTION_COLUMNS."""
    metadata = candidates.metadata
    columns = {"row": metadata["row"].to_pylist(), "label": [""] * len(candidates), **suggestion_columns}
    for column in metadata.column_names:
        if column.startswith(DETAIL_PREFIX):
            name = column.removeprefix(DETAIL_PREFIX)
            name = f"flow {name}" if normalize_column_name(name) in RESERVED_COLUMN_NAMES else name
            columns[_format_cells([name])[0]] = metadata[column].to_pylist()
        elif column in CONNECTION_COLUMN_NAMES and metadata[column].null_count < len(metadata):
            columns[CONNECTION_COLUMN_NAMES[column]] = metadata[column].to_pylist()
    columns[FLOW_DATA_COLUMN] = []  # scripts find uid, file and fingerprint by their position from the end
    if metadata["uid"].null_count < len(metadata):
        columns["uid"] = metadata["uid"].to_pylist()
    columns["file"] = metadata["file"].to_pylist()
    columns["fingerprint"] = [
        format_fingerprint(fingerprint, audit) for fingerprint in metadata["fingerprint"].to_pylist()
    ]
    cells = {name: _format_cells(values) for name, values in columns.items()}
    cells[FLOW_DATA_COLUMN] = encode_flow_data_cells(metadata)
    return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]


def _format_cells(values: Sequence[Any]) -> list[str]:
    # A spreadsheet that splits at semicolons would start a new cell, and perhaps a formula, at each.
    texts = [
        escape_control_characters(value[:MAX_CELL_LENGTH]).replace(";", ",")
        if isinstance(value, str)
        else None
        for value in values
    ]
    escaped = escape_formulas(pa.array(texts, pa.string())).to_pylist()
    return [
        _format_value(value) if text is None else text for value, text in zip(values, escaped, strict=True)
    ]


def _format_value(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%dT%H:%M:%SZ}"
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".") if np.isfinite(value) else ""
    return "" if value is None else str(value)


def export_queue(
    path: Location,
    rows: DeduplicatedRows,
    files: Sequence[Location],
    label_options: LabelOptions,
    ignored_columns: Sequence[str] = (),
    features: FeatureSet | None = None,
) -> int:
    """Write a queue with the first flow in `files` for each of `rows`, and return its row count.

    The files are read again, so rows that came from a pipe are omitted.
    """
    check_queue_path_unused(str(path))
    files = [
        location
        for location in files
        if all("://" in name or Path(name).is_file() for name, _ in list_files([location]))
    ]
    matches, missing_hashes = [], np.unique(rows.row_hashes)
    if not files or not len(missing_hashes):
        return 0
    label_options = resolve_label_options(label_options, files, (), features)
    for batch in CandidateReader(
        files, label_options=label_options, ignored_columns=ignored_columns, features=features
    ).read_batches(LabelSet([]).create_assigner("binary"), None):
        row_hashes = batch.features.select(rows.features.names).compute_row_hashes()
        matched_hashes, first_indices, _ = np.intersect1d(row_hashes, missing_hashes, return_indices=True)
        matches.append(batch.take(first_indices))
        if not len(missing_hashes := np.setdiff1d(missing_hashes, matched_hashes)):
            break
    candidates = CandidateBatch.concat(matches)
    index_by_hash = {key: index for index, key in enumerate(rows.row_hashes.tolist())}
    row_indices = np.array(
        [
            index_by_hash[key]
            for key in candidates.features.select(rows.features.names).compute_row_hashes().tolist()
        ],
        int,
    )
    if len(row_indices):
        suggestion_columns = {"similar": rows.counts[np.sort(row_indices)].tolist()}
        write_queue(str(path), build_queue_rows(candidates.take(row_indices.argsort()), suggestion_columns))
    return len(row_indices)
