"""Derive a layout that reads a different selection of columns."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from flowsift.schema.fields import Field
from flowsift.schema.layout import Layout


def drop_fields(layout: Layout, names: Collection[str]) -> Layout:
    return replace(
        layout,
        fields=tuple(field for field in layout.fields if field.name not in names),
        record_fields=tuple(
            replace(field, optional=True) if field.name in names else field for field in layout.record_fields
        ),
    )


def ignore_columns(layout: Layout, columns: Iterable[str]) -> Layout:
    """Turn the fields of `columns` into identifiers. They are still read, because fingerprints use them."""
    matches = map(layout.column_index.find_field, columns)
    ignored = tuple(dict.fromkeys(field for field in matches if field and field in layout.fields))
    if not ignored:
        return layout
    reduced = drop_fields(layout, [field.name for field in ignored])
    return replace(reduced, identifiers=layout.identifiers + ignored)


def replace_label_column(layout: Layout, column: str) -> Layout:
    label = layout.column_index.find_field(column) or Field(column)
    return replace(drop_fields(layout, [label.name]), labels=(replace(label, text=True),))


def include_snapshots(layout: Layout) -> Layout:
    """Read the interim records of open connections as flows, instead of skipping them."""
    flow_events = layout.rules.flow_events + layout.rules.snapshot_events
    return replace(layout, rules=replace(layout.rules, flow_events=flow_events))


def select_record_fields(layout: Layout) -> Layout:
    """Return the layout that `record_mapping` expects, which reads no inputs of native features."""
    if not layout.record_fields:
        return layout
    names = {field.name for field in layout.record_fields}
    return replace(
        layout,
        fields=layout.record_fields,
        identifiers=tuple(field for field in layout.identifiers if field.name not in names),
        rules=replace(layout.rules, presence=(), undefined_statistics=(), detect_meters=None),
        derive=None,
        sparse=True,
    )
