"""`flowsift inspect`."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

import click

from flowsift.cli import options
from flowsift.connections.reading import iterate_flows
from flowsift.connections.traffic_summary import TrafficSummary, summarize_traffic
from flowsift.datasets.leakage import describe_leaking_features, find_leaking_columns
from flowsift.datasets.loading import Dataset, load_dataset
from flowsift.errors import FlowsiftError
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.partitions import group_files_by_layout
from flowsift.readers.sources import Location, is_rereadable
from flowsift.runtime.text import (
    escape_control_characters,
    format_table,
    group_names_by_reason,
    sanitize_for_display,
)
from flowsift.schema.class_names import ClassMode
from flowsift.schema.label_words import UNLABELLED

MAX_SAMPLED_ROWS = 300_000


class DatasetSummary(TypedDict):
    """One line of `inspect --json`."""

    files: list[str]
    layout: str
    title: str
    rows: int
    flows: int
    duplicates: int | None
    rejected: int
    skipped: int
    unlabelled: int
    classes: dict[str, int]
    features: Sequence[str]
    left_out: Mapping[str, str]
    warnings: list[str]
    traffic: NotRequired[TrafficSummary | None]


@click.command()
@options.files_argument
@options.classes_option
@options.label_column_option
@options.benign_label_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line per layout.")
def command(
    files: tuple[str, ...],
    classes: ClassMode,
    label_column: str | None,
    benign_label: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show the layout, rows, classes, time range, busiest hosts and blind spots of flow files."""
    labels = LabelOptions(label_column, benign_label)
    for index, paths in enumerate(group_files_by_layout(files, labels)):
        summary = describe_dataset(load_dataset(paths, classes, labels=labels, max_rows=MAX_SAMPLED_ROWS))
        summary["traffic"] = describe_traffic(paths)
        click.echo(json.dumps(summary) if as_json else "\n" * bool(index) + format_dataset_summary(summary))


def describe_dataset(dataset: Dataset) -> DatasetSummary:
    flow_count = sum(dataset.flow_count.values())
    class_counts = sorted(dataset.flow_count.items(), key=lambda item: -item[1])
    leaking_columns = find_leaking_columns(dataset.layout, dataset.rows)
    return {
        "files": list(map(sanitize_for_display, dataset.files)),
        "layout": dataset.layout.name,
        "title": dataset.layout.title,
        "rows": flow_count + dataset.rejected_count + dataset.skipped_count,
        "flows": flow_count,
        "duplicates": None if dataset.sampled else flow_count - len(dataset.rows),
        "rejected": dataset.rejected_count,
        "skipped": dataset.skipped_count,
        "unlabelled": dataset.flow_count.get(UNLABELLED, 0),
        "classes": {name: count for name, count in class_counts if name != UNLABELLED},
        "features": dataset.rows.features.names,
        "left_out": dataset.excluded_columns,
        "warnings": [describe_leaking_features(leaking_columns)] if leaking_columns else [],
    }


def describe_traffic(paths: Sequence[Location]) -> TrafficSummary | None:
    """Read the files a second time. Return None for a pipe, and for flows without addresses or times."""
    if not all(is_rereadable(str(path)) for path in paths):
        return None
    logging.disable(logging.WARNING)  # the first pass has reported the rejected rows
    try:
        summary = summarize_traffic(iterate_flows(paths))
    except FlowsiftError:
        return None
    finally:
        logging.disable(logging.NOTSET)
    return summary if summary["connections"] else None


def format_traffic_summary(traffic: TrafficSummary) -> list[str]:
    lines = []
    if traffic["first_seen"]:
        lines += ["", f"Time:      {traffic['first_seen']} to {traffic['last_seen']}"]
    for title, template, ranking in (
        ("busiest sources", "{src_ip}", traffic["busiest_sources"]),
        ("busiest destinations", "{dst_ip}", traffic["busiest_destinations"]),
        ("busiest ports", "{dst_port}/{protocol}", traffic["busiest_ports"]),
    ):
        rows = [(template.format_map(each), f"{each['flows']:,}") for each in ranking]
        lines += ["", format_table([title, "flows"], rows)] if rows else []
    if traffic["blind_spots"]:
        lines += ["", "Blind spots:", *(f"  {text}" for text in traffic["blind_spots"].values())]
    return lines


def format_dataset_summary(summary: DatasetSummary) -> str:
    files = summary["files"]
    duplicates = (
        f" ({summary['duplicates']:,} repeat another's features and label)" if summary["duplicates"] else ""
    )
    lines = [
        files[0] + (f" and {len(files) - 1} more" if files[1:] else ""),
        f"Layout:    {summary['title']}",
        f"Rows:      {summary['rows']:,}",
        f"Flows:     {summary['flows']:,}{duplicates}",
        f"Rejected:  {summary['rejected']:,}",
        *([f"Skipped:   {summary['skipped']:,} events that are not flows"] if summary["skipped"] else []),
        f"Features:  {len(summary['features'])}",
    ]
    counts = [*summary["classes"].items(), ("(unlabelled)", summary["unlabelled"])]
    class_rows = [(name, f"{count:,}", f"{count / summary['flows']:.2%}") for name, count in counts if count]
    lines += ["", format_table(["class", "flows", "share"], class_rows)]
    if traffic := summary.get("traffic"):
        lines += format_traffic_summary(traffic)
    if summary["left_out"]:
        lines += ["", "Left out:", *(f"  {line}" for line in group_names_by_reason(summary["left_out"]))]
    return "\n".join(
        [*lines, *(f"\nWarning: {escape_control_characters(warning)}" for warning in summary["warnings"])]
    )
