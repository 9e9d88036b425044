"""Extraction of flow records from envelopes. One input record gives any number of flow records."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from flowsift.errors import FlowsiftError, LimitExceededError
from flowsift.layouts.registry import LAYOUTS, detect_layout
from flowsift.readers import envelopes
from flowsift.readers.blocks import get_sample_slice
from flowsift.readers.csv_dialect import split_headerless_line
from flowsift.readers.csv_records import ZEEK_COMMENT
from flowsift.readers.data_frames import iterate_frame_rows
from flowsift.readers.json_decoding import DecodeFailure, decode_json
from flowsift.readers.key_matching import FieldMatch, KeyMatcher, flatten_record
from flowsift.readers.limits import BATCH_RECORD_STARTS, check_record_count
from flowsift.schema.envelope import Envelope
from flowsift.schema.layout import Layout

MAX_ENVELOPE_DEPTH = 6
MAX_FLOWS_PER_RECORD = 250_000
DEPTH_LIMIT_FAILURE = DecodeFailure(f"the record is in more than {MAX_ENVELOPE_DEPTH} nested envelopes")


class UnwrappedRecords(NamedTuple):
    records: Sequence[Any]
    source_indices: list[int] | None  # each record's index in the input; None if no record had an envelope


class Unwrapper:
    """Extracts the records of `layout`, or of any known layout. A complete flow is never an envelope."""

    def __init__(self, layout: Layout | None) -> None:
        layouts = [layout] if layout else list(LAYOUTS.values())
        declared = chain(*(each.envelopes for each in layouts), envelopes.SHIPPER_ENVELOPES)
        self._envelopes = tuple(dict.fromkeys(declared))
        self._label_keys = tuple({field.name for each in layouts for field in each.labels})
        self._matcher = KeyMatcher(layouts)
        self._layout = layout
        self.envelope_keys = frozenset().union(*(envelope.outer_keys for envelope in self._envelopes))
        markers = [renaming.signature[0] for renaming in layout.renamings] if layout else []
        self._renaming_keys = frozenset(markers + [marker.partition(".")[0] for marker in markers])
        self.outer_keys = self.envelope_keys | self._renaming_keys | {"data"}

    def unwrap_records(self, records: Sequence[Any], max_records: int | None = None) -> UnwrappedRecords:
        if not any(map(self._may_be_envelope, records)):
            return UnwrappedRecords(records, None)
        flow_records: list[Any] = []
        source_indices: list[int] = []
        has_envelopes = False
        for index, record in enumerate(records):
            inner_records = self._unwrap_record(record, 0)
            has_envelopes = has_envelopes or inner_records is not None
            flow_records += [record] if inner_records is None else inner_records
            source_indices += [index] * (len(flow_records) - len(source_indices))
            check_record_count(len(flow_records), max_records)
        return UnwrappedRecords(flow_records, source_indices if has_envelopes else None)

    def _may_be_envelope(self, record: Any) -> bool:
        if type(record) is not dict or not record:
            return False
        return (
            len(record) <= 2
            or not self.outer_keys.isdisjoint(record)
            or type(next(iter(record.values()))) is dict
        )

    def _unwrap_record(self, record: Any, depth: int) -> list[Any] | None:
        """Return None if `record` is not an envelope."""
        if not self._may_be_envelope(record):
            return None
        renamed_record = self._rename_keys(record)
        # The original text in a renamed record is preferred if it is complete, since it has every field.
        outer_match = FieldMatch(0.999, 0) if renamed_record else self._matcher.match_fields(record)
        if outer_match.required_fraction == 1:
            return None
        if depth >= MAX_ENVELOPE_DEPTH:
            return [DEPTH_LIMIT_FAILURE]
        failures = None
        for envelope in self._envelopes:
            if envelope.outer_keys.isdisjoint(record):
                continue
            match self._open_envelope(envelope, record, outer_match, depth):
                case [DecodeFailure()] as result:  # a later envelope may still contain the record
                    failures = failures or result
                case list(inner_records):
                    return inner_records
        if renamed_record:
            return [renamed_record]
        if len(record) == 1:
            ((key, value),) = record.items()
            if type(value) is dict and key in envelopes.BULK_ACTIONS:
                return []
            if type(value) is dict and envelopes.TAGGED_RECORD_KEY in value:
                return [{envelopes.TAG_COLUMN: key} | value]
        first_row = next(iterate_frame_rows(record), None)
        if type(first_row) is dict and self._matcher.match_fields(first_row) > max(
            outer_match, FieldMatch(0.5, 0)
        ):
            rows = list(islice(iterate_frame_rows(record), MAX_FLOWS_PER_RECORD + 1))
            _check_flow_count(len(rows), "the data frame")
            return [(type(row) is dict and self._rename_keys(row)) or row for row in rows]
        return [] if envelopes.EXPORT_STATUS_KEYS.issuperset(record) else failures

    def _rename_keys(self, record: dict[str, Any]) -> dict[str, Any] | None:
        """Return a flat record with the layout's names, or None if no renaming matches."""
        if not self._layout or self._renaming_keys.isdisjoint(record):
            return None
        values = {key: value for key, value in flatten_record(record).items() if value is not None}
        renaming, names = self._matcher.find_renaming(tuple(values))
        if not renaming:
            return None
        values = dict(zip(names, values.values(), strict=True))
        if renaming.convert:
            renaming.convert(values)
        return {key: value for key, value in values.items() if key not in self.envelope_keys}

    def _open_envelope(
        self, envelope: Envelope, record: dict[str, Any], outer_match: FieldMatch, depth: int
    ) -> list[Any] | None:
        """Return None if `record` has nothing at the envelope's path, or only something other than flows."""
        is_array = len(envelope.key_groups) > 1
        value = _get_nested_value(record, envelope.key_groups[0])
        if value is None or (is_array and (type(value) is not list or outer_match.required_fraction > 0.5)):
            return None
        flow_records: list[Any] = []
        values = iterate_values(record, envelope.key_groups, envelope.keep + self._label_keys, {})
        for index, (value, kept_values) in enumerate(values):
            for inner in self._parse_value(value, envelope):
                if kept_values and type(inner) is dict:
                    inner = kept_values | inner
                nested_records = self._unwrap_record(inner, depth + 1)
                if nested_records is None and not is_array and not self._is_better_match(inner, outer_match):
                    return None
                flow_records += [inner] if nested_records is None else nested_records
            _check_flow_count(max(len(flow_records), index + 1), envelope.path)
        return flow_records

    def _parse_value(self, value: Any, envelope: Envelope) -> list[Any]:
        """With a layout, a line of unknown columns is one rejected row. Otherwise it is an error."""
        try:
            return _parse_value(value, envelope)
        except FlowsiftError as error:
            if not self._layout or isinstance(error, LimitExceededError):
                raise
            return [DecodeFailure(str(error))]

    def _is_better_match(self, inner: Any, outer_match: FieldMatch) -> bool:
        if isinstance(inner, DecodeFailure):
            return outer_match <= (0, 1)  # envelopes have a time key, which may match a field
        return type(inner) is dict and self._matcher.match_fields(inner) > outer_match


@lru_cache(maxsize=16)
def get_unwrapper(layout: Layout | None) -> Unwrapper:
    return Unwrapper(layout)


def sample_record_columns(records: Sequence[Any], layout: Layout | None = None) -> dict[str, list[Any]]:
    """Return the cells of `records` by flattened key, or those of the flows that they contain.

    Without `layout`, only flows of a known layout count: other tables may have any column names.
    """
    flow_records, source_indices = get_unwrapper(layout).unwrap_records(records)
    columns = transpose_records(flow_records[get_sample_slice(len(flow_records))])
    return (
        columns if source_indices is None or layout or detect_layout(columns) else transpose_records(records)
    )


def transpose_records(records: Sequence[Any]) -> dict[str, list[Any]]:
    rows = [flatten_record(record) for record in records if type(record) is dict]
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain(*rows))}


def _check_flow_count(flow_count: int, container_name: str) -> None:
    if flow_count > MAX_FLOWS_PER_RECORD:
        raise LimitExceededError(f"{container_name} has over {MAX_FLOWS_PER_RECORD:,} records; split it")


def _get_nested_value(value: Any, keys: Sequence[str]) -> Any:
    if len(keys) > 1 and type(value) is dict and (flat_key := ".".join(keys)) in value:
        return value[flat_key]
    for key in keys:
        value = value.get(key) if type(value) is dict else None
    return value


def iterate_values(
    value: Any, key_groups: Sequence[Sequence[str]], keep: Sequence[str], kept_values: dict[str, Any]
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield each value at a path, with the `keep` values of the objects that enclose it."""
    keys, *later_groups = key_groups
    for length in range(len(keys)):
        if type(parent := _get_nested_value(value, keys[:length])) is dict:
            kept_values = kept_values | {key: parent[key] for key in keep if key in parent}
    value = _get_nested_value(value, keys)
    if later_groups and type(value) is list:
        for element in value:
            yield from iterate_values(element, later_groups, keep, kept_values)
    else:
        yield (None if later_groups else value), kept_values


def _parse_value(value: Any, envelope: Envelope) -> list[Any]:
    if type(value) is dict and envelope.has_array_values:
        return [{key: _collapse_array(cell) for key, cell in value.items()}]
    if type(value) is not str:
        return [value]
    if envelope.columns:
        cells = value.split(",", len(envelope.columns))
        return [dict(zip(envelope.columns, cells, strict=False))]
    text = value[prefix.end() :] if (prefix := envelopes.SYSLOG_PREFIX.match(value)) else value
    text = text.strip(" \r\n")
    if text.startswith("{"):
        if len(text) > BATCH_RECORD_STARTS and sum(map(text.count, "{[\n")) > BATCH_RECORD_STARTS:
            raise LimitExceededError(
                f"{envelope.path} has over {BATCH_RECORD_STARTS:,} lines, objects and arrays; split it"
            )
        return [
            DecodeFailure(f"{envelope.path}: {each.reason}") if isinstance(each, DecodeFailure) else each
            for each in decode_json(text.encode(errors="replace"), lines=True)
        ]
    if ZEEK_COMMENT.match(text) or text.startswith("#fields"):
        return []
    if (record := split_headerless_line(text)) is not None:
        return [record]
    return [
        DecodeFailure(f"{envelope.path} is {text[:40]!r}; expected JSON, or a flow in default column order")
    ]


def _collapse_array(cell: Any) -> Any:
    return cell[0] if type(cell) is list and cell and cell.count(cell[0]) == len(cell) else cell
