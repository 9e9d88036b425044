"""Read the flows that are embedded in label files as partitions, like those of a log."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flowsift.labels.fingerprint import STORED_FINGERPRINT_COLUMN
from flowsift.labels.flow_data import EmbeddedFlow, decode_flow_data
from flowsift.labels.rules import LabelRule
from flowsift.layouts import canonical, generic, generic_records
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers.arrow import read_columns
from flowsift.readers.blocks import InputBlock
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.partitions import Partition
from flowsift.schema.batch import FlowBatch
from flowsift.schema.fields import Field
from flowsift.schema.layout import Layout
from flowsift.schema.layout_selection import drop_fields, replace_label_column


@dataclass(frozen=True)
class EmbeddedFlowBlock(InputBlock):
    flows: Sequence[EmbeddedFlow]
    lines: Sequence[int]

    def list_columns(self) -> Sequence[str]:
        return list(dict.fromkeys(name for flow in self.flows for name in flow.values))

    def sample_columns(self) -> Mapping[str, Sequence[Any]]:
        return {name: [flow.values.get(name) for flow in self.flows] for name in self.list_columns()}

    def read(self, layout: Layout) -> FlowBatch:
        cells = list(self.sample_columns().values())
        columns: dict[str, Any] = {}
        for name, index in layout.column_index.locate_columns(self.list_columns()).items():
            is_parsed = name in layout.numeric_names and str not in map(type, cells[index])
            columns[name] = np.array(cells[index], float) if is_parsed else cells[index]
        columns[STORED_FINGERPRINT_COLUMN] = np.array([flow.fingerprint for flow in self.flows], np.uint64)
        flows = read_columns(columns, len(self.flows), layout)
        flows.lines = np.array(self.lines)
        return flows


def build_embedded_partitions(
    rules: Iterable[LabelRule], reference: Layout | None, labels: LabelOptions
) -> Iterator[Partition]:
    """Yield the embedded flows of `rules` that are compatible with `reference`, by default the first's.

    A canonical `reference` accepts every source that can be converted; the caller converts the partitions.
    """
    groups: dict[tuple[str, Layout], list[tuple[EmbeddedFlow, int]]] = defaultdict(list)
    for rule in rules:
        flow = decode_flow_data(rule.flow_data)
        if not reference and (reference := _build_layout(flow)) and reference.to_records and not flow.table:
            reference = canonical.LAYOUT
        if reference and (layout := _select_layout(flow, reference)):
            groups[rule.path, layout].append((flow, rule.line))
    for file_number, ((path, layout), members) in enumerate(groups.items()):
        flows, lines = zip(*members, strict=True)
        if layout.name in LAYOUTS:  # some of the flows' logs may have lacked a column
            absent = [f.name for f in layout.fields if any(f.name not in flow.values for flow in flows)]
            layout = drop_fields(layout, absent)
        if labels.column:
            layout = replace_label_column(layout, labels.column)
        layout = replace(layout, benign=labels.benign or layout.benign)
        yield Partition(path, file_number, layout, EmbeddedFlowBlock(flows, lines))


def _select_layout(flow: EmbeddedFlow, reference: Layout) -> Layout | None:
    """Return None if `flow` is incompatible with `reference`."""
    if reference.name == canonical.LAYOUT.name:
        layout = _build_layout(flow)
        return layout if layout and layout.to_records and "src_ip" in layout.roles else None
    if flow.layout != reference.name:
        return None
    names = reference.column_index.find_declared_names(flow.values)
    return reference if not flow.table or all(field.name in names for field in reference.fields) else None


def _build_layout(flow: EmbeddedFlow) -> Layout | None:
    """Return None for a layout that a later release added."""
    if not flow.table:
        return LAYOUTS.get(flow.layout)
    names = [name for name in flow.values if name not in flow.table.identifiers]
    return Layout(
        name=generic.LAYOUT_NAME,
        title="table",
        fields=tuple(Field(name, text=name in flow.table.text, optional=True) for name in names),
        identifiers=tuple(Field(name, text=True) for name in flow.table.identifiers),
        labels=(Field("label", text=True),),
        roles={role: (name,) for role, name in flow.table.roles.items()},
        to_records=generic_records.map_records,
    )
