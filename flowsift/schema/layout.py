"""The declaration of a flow source. `flowsift.layouts` has one module per source."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from flowsift.schema.column_index import ColumnIndex, normalize_column_name
from flowsift.schema.envelope import Envelope
from flowsift.schema.fields import Field
from flowsift.schema.layout_rules import LayoutRules, PresenceRule
from flowsift.schema.parsing import NumericColumns, TextColumns
from flowsift.schema.renaming import Renaming
from flowsift.schema.timestamps import TimeFormat


@dataclass(frozen=True)
class Layout:
    """Data only. The properties cache views of it, so that no batch has to compute them."""

    name: str  # stored in manifests
    title: str  # shown in messages

    # Columns
    fields: tuple[Field, ...]  # the inputs of features
    identifiers: tuple[Field, ...] = ()  # copied to outputs, and never features
    auxiliary: tuple[Field, ...] = ()  # read for `roles` only: neither features nor output columns
    fallback_times: tuple[Field, ...] = ()  # log shippers' time columns, in order of preference
    excluded_columns: Mapping[str, str] = field(default=frozendict(), hash=False)  # column -> reason
    # Column of `connection_view.CONNECTION_COLUMNS` -> source columns; the first with a value is used
    roles: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)

    # Detection and reading
    signature: tuple[str, ...] = ()  # columns that together identify the source, even without `fields`
    # For a source whose fields have common names: it is detected only by one of these lists of columns,
    # which are separated by spaces. Aliases do not count, and `!` marks a column that must be absent.
    exact_signatures: tuple[str, ...] = ()
    detection_order: int = 100  # among layouts that match equally well, the lowest is selected
    headerless: tuple[tuple[str, ...], ...] = ()  # column orders of files without a header
    # For a source that separates cells with spaces: the column names of a record without a header, or ()
    name_columns: Callable[[Sequence[str]], tuple[str, ...]] | None = None
    footer_pattern: str = ""  # matches the lines that the source appends to a table, with commas
    sparse: bool = False  # whether a table may omit the columns of optional fields
    event: tuple[str, str] | None = None  # in logs of mixed events, the column and value that mark a flow
    envelope: str = ""  # a key that some writers nest each record under
    envelopes: tuple[Envelope, ...] = ()  # the source's own structures that contain several flows
    renamings: tuple[Renaming, ...] = ()  # the first that matches a header or a record is used
    number_time_format: TimeFormat = ""  # the interpretation of a time such as 42923.66

    # Validation
    rules: LayoutRules = field(default_factory=LayoutRules)
    meter: str = ""  # the tool that wrote a model's training data; see `LayoutRules.detect_meters`

    # Adds, changes or removes feature columns in place. Stored models depend on each feature's definition.
    derive: Callable[[NumericColumns, TextColumns], None] | None = None

    # Canonical flows. From a FlowBatch, the columns of RECORD_SCHEMA beyond `roles`; see `record_mapping`.
    to_records: Callable[[Any], Mapping[str, Any]] | None = None
    record_fields: tuple[Field, ...] = ()  # the inputs of `to_records`, if they differ from `fields`
    default_features: Literal["native", "canonical"] = "native"

    # Alert severity. A flow is unanswered if one of these counters is 0, or a field has one of these states.
    reply_counters: tuple[str, ...] = ()
    unanswered_states: Mapping[str, tuple[str, ...]] = field(default=frozendict(), hash=False)

    # Labels
    labels: tuple[Field, ...] = ()  # the label column, and optionally a column with the attack's name
    benign: tuple[str, ...] = ()  # additional spellings of the benign label
    # Attack family -> its attacks, in the syntax of `parse_field_specs`
    families: Mapping[str, str] = field(default=frozendict(), hash=False)

    @cached_property
    def numeric_fields(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if not field.text)

    @cached_property
    def numeric_names(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.numeric_fields)

    @cached_property
    def text_fields(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.text)

    @cached_property
    def passthrough_fields(self) -> tuple[Field, ...]:
        """The columns that are read but are not inputs of features."""
        event = (Field(self.event[0], text=True),) if self.event else ()
        return (*self.fallback_times, *self.identifiers, *self.labels, *self.auxiliary, *event)

    @cached_property
    def time_field_indices(self) -> list[int]:
        """The indices of the timestamps in `numeric_fields`."""
        return [index for index, field in enumerate(self.numeric_fields) if field.time]

    @cached_property
    def numeric_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The minimums and the maximums of `numeric_fields`, as column vectors."""
        ranges = [self.rules.ranges.get(name, (-np.inf, np.inf)) for name in self.numeric_names]
        bounds = np.array(ranges, float).reshape(-1, 2)
        return bounds[:, :1].copy(), bounds[:, 1:].copy()

    @cached_property
    def presence_rules(self) -> tuple[PresenceRule, ...]:
        """The presence rules of `fields`, which a model may have reduced."""
        names = {field.name for field in self.fields}
        return tuple(rule for rule in self.rules.presence if rule.name in names)

    @cached_property
    def column_index(self) -> ColumnIndex:
        fields = (*self.passthrough_fields, *self.fields)
        event_column = self.event[0] if self.event else None
        return ColumnIndex(fields, self.identifiers, self.envelope, event_column, self.renamings)

    @cached_property
    def _signature_keys(self) -> list[dict[str, bool]]:
        """For each of `exact_signatures`, by normalised column name, whether the column is present."""
        return [
            {normalize_column_name(name): not name.startswith("!") for name in signature.split()}
            for signature in self.exact_signatures
        ]

    def matches_exact_signature(self, columns: Iterable[str]) -> bool:
        prefix = normalize_column_name(self.envelope)
        keys = {normalize_column_name(column).removeprefix(prefix) for column in columns}
        return any(
            all((key in keys) == is_present for key, is_present in signature.items())
            for signature in self._signature_keys
        )

    def list_missing_fields(self, present_names: Collection[str]) -> list[str]:
        """List the fields that need a column and are not in `present_names`."""
        return [
            field.name
            for field in self.fields
            if field.name not in present_names and not (self.sparse and field.optional)
        ]
