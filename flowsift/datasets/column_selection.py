"""Select the columns of a data set that become features."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from flowsift.datasets.leakage import find_duplicate_label_columns
from flowsift.datasets.meter_detection import identify_meter
from flowsift.datasets.rows import DeduplicatedRows
from flowsift.errors import FlowsiftError
from flowsift.layouts import canonical, generic
from flowsift.layouts.canonical_features import INPUT_RULES
from flowsift.schema.column_index import normalize_column_name
from flowsift.schema.layout import Layout
from flowsift.schema.layout_selection import drop_fields

# A canonical model rejects flows that lack one of its inputs, so it uses only those that nearly all have.
MAX_MISSING_FRACTION = 0.05


def select_columns(
    layouts: Sequence[Layout],
    rows: DeduplicatedRows,
    ignore: Sequence[str],
    keep: Sequence[str],
    excluded_columns: dict[str, str],
) -> tuple[Layout, DeduplicatedRows, dict[str, str]]:
    """Return the reduced layout and rows, and `excluded_columns` with the reason for each dropped column."""
    layout, features = layouts[0], rows.features
    dropped = _find_partial_fields(layouts)
    dropped |= dict.fromkeys(_resolve_ignored(ignore, layout, features.names, excluded_columns), "--ignore")
    is_missing = np.hstack([np.isnan(features.numbers), features.category_hashes == 0])
    missing_counts = dict(zip(features.names, is_missing.sum(axis=0).tolist(), strict=True))
    empty = [name for name, count in missing_counts.items() if count == len(rows)]
    if layout.name == generic.LAYOUT_NAME:
        dropped |= dict.fromkeys(empty, "has no values")
        dropped |= {
            name: "a second label column: it spells the label another way"
            for name in find_duplicate_label_columns(rows)
            if normalize_column_name(name) not in map(normalize_column_name, keep)
        }
        # A field is optional at scoring time only if it had missing values in training.
        fields = (replace(field, optional=missing_counts.get(field.name) != 0) for field in layout.fields)
        layout = replace(layout, fields=tuple(fields))
    incomplete = _find_incomplete_features(rows, is_missing) if layout.name == canonical.LAYOUT.name else {}
    selected = [name for name in features.names if name not in (*dropped, *empty, *incomplete)]
    if not selected:
        raise FlowsiftError(f"all {len(features.names)} features are excluded or empty; training needs one")
    excluded_columns = excluded_columns | incomplete | dropped
    _check_kept(keep, selected, excluded_columns)
    layout = replace(layout, meter=identify_meter(layout, features))
    return drop_fields(layout, dropped), rows.select(selected).deduplicate_rows(), excluded_columns


def _find_incomplete_features(rows: DeduplicatedRows, is_missing: np.ndarray) -> dict[str, str]:
    """Return the canonical inputs that many flows lack, and the features derived from them, with reasons."""
    fractions = dict(zip(rows.features.names, np.average(is_missing, 0, rows.counts).tolist(), strict=True))
    return {
        name: f"{rule.name} is missing in {fractions[rule.name]:.0%} of the flows"
        for rule in INPUT_RULES
        if fractions.get(rule.name, 0) > MAX_MISSING_FRACTION
        for name in (rule.name, *rule.derived_features)
    }


def _find_partial_fields(layouts: Sequence[Layout]) -> dict[str, str]:
    """Return the fields that some files lack, and the features derived from them, with reasons."""
    common = set.intersection(*({field.name for field in layout.fields} for layout in layouts))
    reasons = {
        field.name: "not in every file"
        for layout in layouts
        for field in layout.fields
        if field.name not in common
    }
    for rule in layouts[0].rules.presence:
        if rule.name in reasons:
            reason = f"derived from {rule.name}, which is not in every file"
            reasons |= dict.fromkeys(rule.derived_features, reason)
    return reasons


def _resolve_ignored(
    ignore: Sequence[str], layout: Layout, feature_names: Sequence[str], excluded_columns: Collection[str]
) -> list[str]:
    """Map each name in `ignore` to a field or derived feature, unless it is already excluded."""
    features_by_key = {normalize_column_name(name): name for name in reversed(feature_names)}
    resolved = []
    for name in ignore:
        key = normalize_column_name(name)
        if field := layout.column_index.find_field(name):
            resolved.append(field.name)
        elif key in features_by_key:
            resolved.append(features_by_key[key])
        elif key not in map(normalize_column_name, excluded_columns):
            raise FlowsiftError(
                f"there is no column {name} to ignore; `flowsift inspect --json` lists the features"
            )
    return resolved


def _check_kept(keep: Sequence[str], selected: Sequence[str], excluded_columns: dict[str, str]) -> None:
    reasons = {normalize_column_name(column): reason for column, reason in excluded_columns.items()}
    for name in keep:
        if normalize_column_name(name) not in map(normalize_column_name, selected):
            reason = reasons.get(normalize_column_name(name), "no such column")
            raise FlowsiftError(
                f"--keep {name} is not a feature ({reason}); `flowsift inspect --json` lists the features"
            )
