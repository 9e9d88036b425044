"""A fast path for envelopes of comma-separated tuples, such as Azure's: Arrow splits them into columns."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from flowsift.layouts.registry import LAYOUTS
from flowsift.readers.json_decoding import decode_json
from flowsift.readers.key_matching import FieldMatch
from flowsift.readers.records import get_line_numbers
from flowsift.readers.unwrapping import MAX_FLOWS_PER_RECORD, Unwrapper, iterate_values
from flowsift.schema.envelope import Envelope
from flowsift.schema.layout import Layout


class TupleTable(NamedTuple):
    table: pa.Table
    lines: np.ndarray | None  # each row's line number


class _TupleArray(NamedTuple):
    texts: Any
    columns: tuple[str, ...]
    kept_values: dict[str, Any]


class _TupleUnwrapper(Unwrapper):
    """Returns each array of tuples whole, in place of its flows."""

    def _open_envelope(
        self, envelope: Envelope, record: dict[str, Any], outer_match: FieldMatch, depth: int
    ) -> list[Any] | None:
        if not envelope.columns:
            return super()._open_envelope(envelope, record, outer_match, depth)
        arrays = iterate_values(record, envelope.key_groups[:-1], envelope.keep + self._label_keys, {})
        return [_TupleArray(texts, envelope.columns, kept_values) for texts, kept_values in arrays] or None


def read_tuple_table(
    text: str, layout: Layout | None = None, first_line: int | None = None
) -> TupleTable | None:
    """Return None unless the JSON Lines `text` holds only tuples, all with the same columns."""
    envelopes = (
        envelope for each in ([layout] if layout else LAYOUTS.values()) for envelope in each.envelopes
    )
    if not any(key in text for key in {each.key_groups[-2][-1] for each in envelopes if each.columns}):
        return None
    records = decode_json(data := text.encode(), lines=True)
    arrays, source_indices = _TupleUnwrapper(layout).unwrap_records(records)
    if not source_indices or any(
        type(each) is not _TupleArray or type(each.texts) is not list for each in arrays
    ):
        return None
    if len({(each.columns, *each.kept_values) for each in arrays}) > 1:
        return None
    array_indices = np.repeat(np.arange(len(arrays)), [len(each.texts) for each in arrays])
    row_sources = np.array(source_indices)[array_indices]
    if not len(row_sources) or np.bincount(row_sources).max() > MAX_FLOWS_PER_RECORD:
        return None
    try:
        tuples = pa.array([text for each in arrays for text in each.texts], pa.string())
        columns = {
            key: pa.array([each.kept_values[key] for each in arrays], pa.string()).take(array_indices)
            for key in arrays[0].kept_values
        }
    except pa.ArrowException, UnicodeError:
        return None
    cells = pc.split_pattern(tuples, ",")
    if tuples.null_count or len(cell_counts := cells.value_lengths().unique()) > 1:
        return None
    for index, name in enumerate(arrays[0].columns[: cell_counts[0].as_py()]):
        columns[name] = pc.list_element(cells, index)
    lines = None if first_line is None else get_line_numbers(data, first_line, len(records), row_sources)
    return TupleTable(pa.table(columns), lines)
