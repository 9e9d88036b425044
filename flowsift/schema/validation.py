"""Build a flow batch, and reject the records that violate their layout.

Each check depends on one record only. `absent_fields` has the checks that depend on a whole source.
Every request runs this code, so each check starts with a cheap test for the valid case.
"""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from flowsift.runtime.text import format_truncated_list
from flowsift.schema.absent_fields import find_missing_values, format_missing_field
from flowsift.schema.batch import FlowBatch
from flowsift.schema.events import skip_non_flows, skip_other_events
from flowsift.schema.layout import Layout
from flowsift.schema.parsing import MAX_EPOCH_SECONDS, CategoricalColumn, RawColumn, normalize_epoch_seconds


def build_batch(
    layout: Layout,
    numbers: np.ndarray,
    columns: Mapping[str, RawColumn],
    errors: dict[int, str] | None = None,
    parsed_texts: Mapping[str, CategoricalColumn] = frozendict(),
) -> FlowBatch:
    """Return a validated batch. `errors` holds the rows that the reader has already rejected."""
    flows = FlowBatch(layout, numbers, columns, {} if errors is None else errors)
    for field in layout.text_fields:
        text = parsed_texts.get(field.name) or flows.get_text_column(field.name)
        flows.texts[field.name] = text if field.cased else text.map_values(str.lower)
    _normalize_timestamps(flows)
    _fill_undefined_statistics(flows)
    incomplete_names = _list_incomplete_fields(flows)
    _reject_missing_values(flows, incomplete_names)
    _reject_out_of_range(flows)
    _apply_presence_rules(flows, incomplete_names)
    _reject_other_meters(flows)
    skip_other_events(flows)
    skip_non_flows(flows)
    return flows


def _normalize_timestamps(flows: FlowBatch) -> None:
    """Durations are computed from timestamps, so convert other units and discard impossible values."""
    if indices := flows.layout.time_field_indices:
        times = flows.numbers[indices]
        if ((times < 0) | (times >= MAX_EPOCH_SECONDS)).any():
            flows.numbers = flows.numbers.copy()
            flows.numbers[indices] = normalize_epoch_seconds(times)


def _fill_undefined_statistics(flows: FlowBatch) -> None:
    """Read a statistic over too few packets as 0: some versions of a meter write 0, others NaN."""
    if not flows.layout.rules.undefined_statistics or not np.isnan(flows.numbers).any():
        return
    flows.numbers = flows.numbers.copy()
    numbers, texts = flows.get_field_values()
    for names, is_undefined in flows.layout.rules.undefined_statistics:
        undefined = is_undefined(numbers, texts)
        for name in filter(numbers.__contains__, names):
            numbers[name][undefined & np.isnan(numbers[name])] = 0


def _list_incomplete_fields(flows: FlowBatch) -> set[str]:
    """Return the names of the fields that some row has no value for. Replaces infinity with NaN."""
    names = {name for name, text in flows.texts.items() if "" in text.values}
    is_finite = np.isfinite(flows.numbers)
    if np.count_nonzero(is_finite) < is_finite.size:
        flows.numbers = np.where(is_finite, flows.numbers, np.nan)
        is_complete = zip(flows.layout.numeric_names, is_finite.all(axis=1).tolist(), strict=True)
        names.update(name for name, complete in is_complete if not complete)
    return names


def _reject_missing_values(flows: FlowBatch, incomplete_names: set[str]) -> None:
    """Reject the rows that omit a required field, or all fields."""
    layout = flows.layout
    if len(incomplete_names) >= len(layout.fields):
        is_empty = np.ones(len(flows), bool)
        for name in incomplete_names:
            is_empty &= find_missing_values(flows, name)
        flows.reject_rows(is_empty, f"none of the model's {layout.title} fields has a value")
    if not incomplete_names:
        return
    names = [
        field.name
        for field in (*layout.numeric_fields, *layout.text_fields)
        if not field.optional and field.name in incomplete_names
    ]
    if not names:
        return
    is_missing = np.array([find_missing_values(flows, name) for name in names])
    rows = np.flatnonzero(is_missing.any(axis=0))
    # A batch can have 100,000 such rows, so format one message for each distinct set of missing fields.
    masks = np.ascontiguousarray(is_missing[:, rows].T).view(f"V{len(names)}").ravel().tolist()
    messages = {
        mask: f"no usable value for {format_truncated_list(list(compress(names, mask)))}"
        for mask in set(masks)
    }
    for row, mask in zip(rows.tolist(), masks, strict=True):
        flows.errors.setdefault(row, messages[mask])


def _reject_out_of_range(flows: FlowBatch) -> None:
    layout, ranges = flows.layout, flows.layout.rules.ranges
    minimums, maximums = layout.numeric_bounds
    is_invalid = (flows.numbers < minimums) | (flows.numbers > maximums)
    names = []
    if np.count_nonzero(is_invalid):
        names = [layout.numeric_names[index] for index in np.flatnonzero(is_invalid.any(axis=1))]
    # The source port is an identifier, so it is not in `flows.numbers`.
    for name in layout.roles.get("src_port", ()):
        if name in ranges and name in flows.columns and not _is_in_range(flows.columns[name], *ranges[name]):
            names.append(name)
    for name in names:
        values, (minimum, maximum) = flows.get_number_column(name), ranges[name]
        expected = f"{minimum:g} or more" if maximum == np.inf else f"{minimum:g} to {maximum:g}"
        for row in np.flatnonzero((values < minimum) | (values > maximum)).tolist():
            flows.errors.setdefault(row, f"{name} is {values[row]:g}; expected {expected}")


def _is_in_range(column: RawColumn, minimum: float, maximum: float) -> bool:
    """Whether `column` is a sequence of Python integers in the range, which then needs no parsing."""
    if not isinstance(column, list | tuple) or set(map(type, column)) != {int}:
        return False
    return minimum <= min(column) and max(column) <= maximum


def _apply_presence_rules(flows: FlowBatch, incomplete_names: set[str]) -> None:
    """Reject the rows that omit an optional field although their other values imply it."""
    values = None
    for rule in flows.layout.presence_rules:
        if rule.required and rule.name in incomplete_names:
            values = values or flows.get_field_values()
            is_invalid = find_missing_values(flows, rule.name) & rule.required(*values)
            flows.reject_rows(is_invalid, format_missing_field(rule.name))


def _reject_other_meters(flows: FlowBatch) -> None:
    layout = flows.layout
    if not (layout.meter and layout.rules.detect_meters):
        return
    numbers, _ = flows.get_field_values()
    for meter, mask in layout.rules.detect_meters(numbers).items():
        if meter != layout.meter:
            flows.reject_rows(
                mask,
                f"the flow was measured by {meter}, but the model was trained on {layout.meter}; "
                "use a model trained on this meter's output",
            )
