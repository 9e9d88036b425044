"""Map a flow batch of any layout to records, using `Layout.roles` and `Layout.to_records`."""

from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from flowsift.schema.addresses import normalize_address
from flowsift.schema.batch import FlowBatch, cache_per_batch
from flowsift.schema.connection_view import get_start_times
from flowsift.schema.parsing import CategoricalColumn, parse_strings, parse_text
from flowsift.schema.protocols import PROTOCOLS_WITH_PORTS, normalize_protocol
from flowsift.schema.records import MAX_DURATION_SECONDS, RECORD_SCHEMA

STATES = ("unknown", "established", "no_reply", "rejected")
UNKNOWN, ESTABLISHED, NO_REPLY, REJECTED = range(len(STATES))
IPV4_PATTERN = r"^(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)$"
BOOLEANS = frozendict({"t": True, "true": True, "1": True, "f": False, "false": False, "0": False})
MAX_VALUES = frozendict({"src_port": 65535, "dst_port": 65535, "duration": MAX_DURATION_SECONDS})


def build_records(flows: FlowBatch) -> pa.RecordBatch:
    """Return one record for each of `flows.valid_rows`, with a subset of RECORD_SCHEMA's columns."""
    records = map_all_rows(flows)
    if flows.errors or flows.skipped:
        records = records.take(flows.valid_rows)
    return records.append_column("input_name", pa.repeat(pa.scalar(flows.path, pa.string()), len(records)))


@cache_per_batch
def map_all_rows(flows: FlowBatch) -> pa.RecordBatch:
    """Return one record for each row, valid or not. A value that is outside its column's domain is null.

    `to_records` takes precedence over `roles`. It may return Arrow or NumPy arrays, or scalars. NaN is null,
    and a number in a timestamp column is epoch seconds.
    """
    values: dict[str, Any] = dict(flows.layout.to_records(flows)) if flows.layout.to_records else {}
    for name in ("start_time", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "flow_id"):
        if name not in values:
            values[name] = _get_role_column(flows, name)
    columns = {name: _convert_column(name, value, len(flows)) for name, value in values.items()}
    for name in ("src_ip", "dst_ip"):
        columns[name] = normalize_addresses(columns[name])
    columns |= _normalize_transport(columns)
    for name in ("src_port", "dst_port"):
        # 49.200 may have a thousands separator. ICMP's `type.code` is null by now.
        if isinstance(ports := values[name], np.ndarray) and (is_fraction := ports > np.floor(ports)).any():
            has_port = columns[name].is_valid().to_numpy(zero_copy_only=False)
            flows.reject_rows(is_fraction & has_port, f"{name} has a fraction; expected an integer")
    return pa.record_batch(columns)


def normalize_addresses(addresses: pa.Array) -> pa.Array:
    """Return the standard text forms, with null for other text. Plain IPv4 does not reach Python."""
    distinct = addresses.unique()
    others = distinct.filter(pc.invert(pc.match_substring_regex(distinct, IPV4_PATTERN))).to_pylist()
    changes = {text: address for text in others if (address := normalize_address(parse_text(text))) != text}
    if not changes:
        return addresses
    indices = pc.index_in(addresses, pa.array(changes, pa.string()))
    return pc.if_else(indices.is_valid(), pa.array(changes.values(), pa.string()).take(indices), addresses)


def infer_state_codes(src_packets: np.ndarray, dst_packets: np.ndarray) -> np.ndarray:
    """Return indices into STATES for connections of which only the packet counts are known."""
    has_request = src_packets > 0
    return np.select(
        [has_request & (dst_packets > 0), has_request & (dst_packets == 0)], [ESTABLISHED, NO_REPLY]
    )


def get_state_names(state_codes: np.ndarray) -> pa.Array:
    return pa.array(STATES).take(state_codes)


def get_boolean_column(flows: FlowBatch, name: str) -> pa.Array:
    """Parse `T`, `true`, `1` and their opposites. Any other value is null."""
    text = flows.texts.get(name) or flows.get_text_column(name)
    return pa.array([BOOLEANS.get(value.lower()) for value in text.values], pa.bool_()).take(text.codes)


def _get_role_column(flows: FlowBatch, name: str) -> Any:
    if name == "start_time":
        return get_start_times(flows)
    sources = flows.layout.roles.get("uid" if name == "flow_id" else name, ())
    if name.endswith("_port"):
        return flows.get_number_column(*sources)
    sources = tuple(each for each in sources if each in flows.columns or each in flows.layout.numeric_names)
    if name.endswith("_ip") and len(sources) == 1:
        column = flows.columns.get(sources[0])
        if isinstance(column, pa.StringArray):
            return column  # `normalize_addresses` trims the distinct values, which is faster
    columns = [flows.get_string_column(source) for source in sources]
    return pc.coalesce(*columns) if len(columns) > 1 else next(iter(columns), None)


def _convert_column(name: str, value: Any, row_count: int) -> pa.Array:
    data_type = RECORD_SCHEMA.field(name).type
    if isinstance(value, CategoricalColumn):
        return value.to_arrow()
    if not isinstance(value, np.ndarray | pa.Array):
        return pa.repeat(pa.scalar(value, data_type), row_count)
    if isinstance(value, pa.Array):
        if data_type == pa.string():
            return value if value.type == data_type else parse_strings(value)
        if not pa.types.is_floating(value.type):
            return value.cast(data_type, safe=not pa.types.is_timestamp(data_type))
        value = value.to_numpy(zero_copy_only=False)
    if value.dtype.kind not in "fiu" or data_type == pa.bool_():
        return pa.array(value, data_type, from_pandas=True)
    if pa.types.is_timestamp(data_type):
        value, dtype = np.rint(value * 1e6), np.dtype(np.int64)
    else:
        dtype = np.dtype(str(data_type))
    is_valid = (value >= 0) & (value <= (MAX_VALUES.get(name) or min(np.iinfo(dtype).max, 1 << 62)))
    if is_valid.all():
        return pa.array(value.astype(dtype, copy=False), data_type)
    return pa.array(np.where(is_valid, value, 0).astype(dtype), data_type, mask=~is_valid)


def _normalize_transport(columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """Name the protocols, and remove the ports of those that have none. An unknown protocol keeps them."""
    protocols = CategoricalColumn.from_column(columns["protocol"]).map_values(normalize_protocol)
    result = {"protocol": protocols.to_arrow()}
    if "icmp" in protocols.values:  # Zeek has one name for both versions
        is_icmpv6 = pc.and_(pc.equal(result["protocol"], "icmp"), pc.match_substring(columns["dst_ip"], ":"))
        if is_icmpv6.true_count:
            result["protocol"] = pc.if_else(is_icmpv6.fill_null(False), "ipv6-icmp", result["protocol"])
    has_ports = protocols.map_to_array(("", *PROTOCOLS_WITH_PORTS).__contains__, bool)
    if not has_ports.all():
        result |= {name: pc.if_else(has_ports, columns[name], None) for name in ("src_port", "dst_port")}
    return result
