"""Separate flows from the other events in a mixed log, using `Layout.event`."""

import numpy as np

from flowsift.schema.batch import FlowBatch
from flowsift.schema.parsing import CategoricalColumn


def skip_other_events(flows: FlowBatch, log_name: str = "") -> None:
    """Skip the records that are not flows. `log_name` is the event of a source without an event column."""
    if not flows.layout.event:
        return
    column, flow_event = flows.layout.event
    if log_name and column not in flows.columns:
        log_names = CategoricalColumn([log_name], np.zeros(len(flows), np.intp))
        flows.columns = {**flows.columns, column: log_names.to_arrow()}
    if column not in flows.columns:
        return
    accepted_events = ("", flow_event, *flows.layout.rules.flow_events)
    events = flows.get_text_column(column)
    is_other_event = events.map_to_array(lambda event: event.lower() not in accepted_events, bool)
    for row in is_other_event.nonzero()[0].tolist():
        flows.skipped[row] = f"{column} is {events[row][:40]}, not {flow_event}"
        flows.errors.pop(row, None)


def skip_non_flows(flows: FlowBatch) -> None:
    if find_non_flows := flows.layout.rules.find_non_flows:
        for reason, mask in find_non_flows(flows).items():
            for row in mask.nonzero()[0].tolist():
                flows.skipped[row] = reason
                flows.errors.pop(row, None)


def find_snapshots(flows: FlowBatch) -> np.ndarray:
    """Return a mask of the interim records of open connections, which repeat a connection's `uid`."""
    layout = flows.layout
    events = flows.get_text_column(layout.event[0] if layout.event else "")
    return events.map_to_array(lambda event: event.lower() in layout.rules.snapshot_events, bool)


def format_all_skipped(record_count: int, first_reason: str) -> str:
    return f"all {record_count:,} records were skipped, so there are no flows; in the first, {first_reason}"
