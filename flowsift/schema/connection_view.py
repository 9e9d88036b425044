"""The identifiers, start times and 5-tuples of a flow batch, selected by `Layout.roles`."""

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from flowsift.schema.batch import FlowBatch, cache_per_batch
from flowsift.schema.parsing import CategoricalColumn, RawColumn, parse_strings
from flowsift.schema.protocols import normalize_protocol
from flowsift.schema.timestamps import get_configured_time_format, parse_times

CONNECTION_COLUMNS = ("time", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "uid", "community_id")


def get_identifiers(flows: FlowBatch) -> dict[str, pa.Array]:
    """Return the identifying columns under the layout's names: ports as integers, the others as text."""
    roles = {names[-1]: role for role, names in flows.layout.roles.items()}
    names = [field.name for field in flows.layout.identifiers]
    if "src_ip" in roles.values():
        names += [name for name, role in roles.items() if role in ("dst_port", "protocol")]
    return {
        name: _get_ports(flows, name)
        if roles.get(name, "").endswith("port")
        else flows.get_string_column(name)
        for name in dict.fromkeys(names)
    }


def get_start_times(flows: FlowBatch) -> np.ndarray:
    """Return each flow's start in epoch seconds, or NaN if it is missing, ambiguous or invalid."""
    return _parse_start_times(flows).copy()


def get_time_column(flows: FlowBatch) -> RawColumn:
    """Return the unparsed start times: per row, the first time column that has a value."""
    layout = flows.layout
    columns: list[RawColumn] = []
    names = (*layout.roles.get("time", ()), *(field.name for field in layout.fallback_times))
    if set(names).issubset(layout.numeric_names):
        return pa.array(flows.get_number_column(*names), from_pandas=True)
    for name in names:
        if name in layout.numeric_names:
            columns.append(pa.array(flows.get_number_column(name), from_pandas=True))
        elif name in flows.columns:
            columns.append(flows.columns[name])
    if len(columns) > 1:
        return pc.coalesce(*map(parse_strings, columns))
    return columns[0] if columns else pa.nulls(len(flows), pa.float64())


def build_connection_table(flows: FlowBatch) -> pa.Table:
    """Return CONNECTION_COLUMNS for any layout. For ICMP, the port columns hold the type and the code."""
    seconds = _parse_start_times(flows)
    microseconds = _to_integer_array(np.round(seconds * 1e6), np.isnan(seconds))
    columns = {"time": microseconds.cast(pa.timestamp("us", "UTC"))}
    for role in CONNECTION_COLUMNS[1:]:
        names = flows.layout.roles.get(role, ("",))
        if role == "protocol":
            columns[role] = pc.coalesce(*(_get_protocols(flows, name) for name in names))
        elif role.endswith("port"):
            columns[role] = _get_ports(flows, *names)
        else:
            columns[role] = pc.coalesce(*map(flows.get_string_column, names))
    return pa.table(columns)


@cache_per_batch
def _parse_start_times(flows: FlowBatch) -> np.ndarray:
    if flows.time_format is None:
        time_format = get_configured_time_format()
        return parse_times(get_time_column(flows), time_format, flows.layout.number_time_format)
    return parse_times(get_time_column(flows), flows.time_format)


def _get_protocols(flows: FlowBatch, name: str) -> pa.Array:
    protocols = CategoricalColumn.from_column(flows.get_string_column(name))
    return protocols.map_values(normalize_protocol).to_arrow()


def _get_ports(flows: FlowBatch, *names: str) -> pa.Array:
    numbers = flows.get_number_column(*names)
    return _to_integer_array(numbers, ~((numbers >= 0) & (numbers <= 65535)))


def _to_integer_array(numbers: np.ndarray, is_null: np.ndarray) -> pa.Array:
    return pa.array(np.where(is_null, 0, numbers).astype(np.int64), mask=is_null)
