"""Detect optional fields that a whole source omits, using the layout's `PresenceRule`s."""

from collections.abc import Collection

import numpy as np

from flowsift.errors import FlowsiftError
from flowsift.schema.batch import FlowBatch
from flowsift.schema.layout_rules import PresenceRule, RowPredicate

# A JSON key is absent if no record has it, although this many records, on several ports, typically would.
MIN_TYPICAL_ROWS = 5


def require_columns(flows: FlowBatch, column_names: Collection[str]) -> None:
    """Raise FlowsiftError if a table omits an optional column in which its rows may have had values."""
    for rule in flows.layout.presence_rules:
        if rule.name not in column_names and rule.possible and _match_flows(flows, rule.possible).any():
            raise FlowsiftError(f"the column {format_missing_field(rule.name)}")


def reject_absent_keys(flows: FlowBatch) -> FlowBatch:
    """Apply the checks that need many JSON records, such as for a key that all omit. Returns `flows`."""
    if len(flows) >= MIN_TYPICAL_ROWS:
        if check_units := flows.layout.rules.check_json_units:
            check_units(flows)
        for rule in flows.layout.presence_rules:
            if rule.possible and _is_key_absent(flows, rule):
                flows.reject_rows(_match_flows(flows, rule.possible), format_missing_field(rule.name))
    return flows


def list_absent_fields(flows: FlowBatch, column_names: Collection[str] | None) -> list[str]:
    """List the optional fields that the source omits. `column_names` is its header, or None for JSON."""
    absent_names = []
    for rule in flows.layout.presence_rules:
        if not find_missing_values(flows, rule.name).all():
            continue
        is_undeclared = column_names is not None and rule.name not in column_names
        predicates = filter(None, [rule.required, rule.possible if is_undeclared else None])
        if any(_match_flows(flows, predicate).any() for predicate in predicates) or (
            column_names is None and _is_key_absent(flows, rule)
        ):
            absent_names.append(rule.name)
    return absent_names


def find_missing_values(flows: FlowBatch, name: str) -> np.ndarray:
    """Return a mask of the rows without a value for the field `name`."""
    if name in flows.texts:
        return flows.texts[name].map_to_array("".__eq__, bool)
    return np.isnan(flows.numbers[flows.layout.numeric_names.index(name)])


def format_missing_field(name: str) -> str:
    return f"{name} is missing, and the model uses it; add it, or train a model with --ignore {name}"


def _is_key_absent(flows: FlowBatch, rule: PresenceRule) -> bool:
    if not rule.typical or not find_missing_values(flows, rule.name).all():
        return False
    # One port is not evidence: a tunnel on port 443 has no recognised service in any of its flows.
    ports = flows.get_number_column(*flows.layout.roles["dst_port"])[_match_flows(flows, rule.typical)]
    return len(ports) >= MIN_TYPICAL_ROWS and len(np.unique(ports)) > 1


def _match_flows(flows: FlowBatch, predicate: RowPredicate) -> np.ndarray:
    """Return a mask of the rows that satisfy `predicate` and are not skipped."""
    mask = predicate(*flows.get_field_values()).copy()
    mask[list(flows.skipped)] = False
    return mask
