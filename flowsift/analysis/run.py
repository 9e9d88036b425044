"""One detection run over files or tables."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from flowsift.analysis.flow_verdicts import (
    add_canonical_verdicts,
    build_native_annotator,
    check_models_applied,
)
from flowsift.analysis.settings import DetectionSettings, load_detection_settings
from flowsift.connections.reading import ReadCounts, iterate_flows
from flowsift.detection.formatting import format_count
from flowsift.detection.pipeline import DetectionResult, detect_in_conversations, detect_in_flows
from flowsift.errors import FlowsiftError
from flowsift.schema.canonical import FLOW_SCHEMA
lazy from flowsift.analysis.cluster import aggregate_on_cluster

REQUIRED_COLUMNS = ("start_time", "src_ip", "dst_ip", "dst_port", "protocol")


def detect(
    flows: Any,
    *,
    local_networks: Iterable[str] = (),
    models: Iterable[str] = (),
    indicators: Iterable[str | Path] = (),
    allowlist: str | Path | None = None,
) -> pa.Table:
    """Return the findings in a table or data frame of canonical flows, most important first."""
    settings = load_detection_settings(
        _to_list(local_networks), _to_list(models), _to_list(indicators), allowlist
    )
    check_models_applied(settings.flow_models, ["canonical flows"])
    table = add_canonical_verdicts(settings.flow_models, _conform_flows(flows))
    return settings.rerank(detect_in_flows([table], settings.build_options()).findings)


def detect_in_files(
    paths: Iterable[str], settings: DetectionSettings, cluster: str | None = None
) -> tuple[DetectionResult, ReadCounts]:
    counts = ReadCounts()
    if cluster:
        conversations = aggregate_on_cluster(paths, settings.flow_models, counts, cluster)
        result = detect_in_conversations(conversations, settings.build_options())
    else:
        tables = iterate_flows(paths, counts=counts, annotator=build_native_annotator(settings.flow_models))
        tables = map(partial(add_canonical_verdicts, settings.flow_models), tables)
        result = detect_in_flows(tables, settings.build_options())
    if not result.flow_count:
        raise FlowsiftError(
            f"the input holds no flows; {format_count(counts.rejected_count, 'row')} rejected"
        )
    check_models_applied(settings.flow_models, counts.layout_titles)
    return replace(result, findings=settings.rerank(result.findings)), counts


def describe_run(result: DetectionResult, counts: ReadCounts, settings: DetectionSettings) -> list[str]:
    """Return what was read and what was assumed."""
    read = f"Read {format_count(result.flow_count, 'flow')} ({', '.join(counts.layout_titles)})"
    read += f" in {format_count(result.conversation_count, 'conversation')}"
    read += f"; {format_count(counts.rejected_count, 'row')} rejected" if counts.rejected_count else ""
    notes = [f"{read}.", f"Local addresses: {result.local_addresses}."]
    notes[-1] += "" if settings.local_networks else " Set --local-network if that is wrong."
    if settings.allowlist:
        notes.append(
            f"The allowlist hid {format_count(result.hidden_finding_count, 'finding')} and "
            f"{format_count(result.hidden_flow_count, 'flow')}."
        )
    return notes


def _to_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | Path) else list(values)


def _conform_flows(flows: Any) -> pa.Table:
    """Cast to FLOW_SCHEMA. A data frame has nanosecond times, and floats where integers have gaps."""
    if not hasattr(flows, "__arrow_c_stream__"):
        raise FlowsiftError(
            f"flows is a {type(flows).__name__}; expected the table that flowsift.read_flows returns"
        )
    table = pa.table(flows)
    if missing_names := [name for name in REQUIRED_COLUMNS if name not in table.column_names]:
        raise FlowsiftError(f"flows has no column {', '.join(missing_names)}; expected canonical flows")
    try:
        columns = [
            table[field.name].cast(field.type, safe=not pa.types.is_timestamp(field.type))
            if field.name in table.column_names
            else pa.nulls(len(table), field.type)
            for field in FLOW_SCHEMA
        ]
    except pa.ArrowException as error:
        raise FlowsiftError(f"flows does not have the types of canonical flows: {error}") from error
    return pa.table(columns, FLOW_SCHEMA)
