"""Aggregate flows into conversations: one row per source, destination, port and protocol.

A channel is one conversation, or several that reach one peer on different addresses or ports. Timing and
size measurements describe the channel. Only integers are summed, so row order cannot change a result.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import duckdb

from flowsift.connections.query_engine import open_query_engine
from flowsift.detection.flow_features import compute_flow_features, orient_flows
from flowsift.detection.timing import measure_series

MEMORY_LIMIT_BYTES = 2**30
MERGED_CHANNEL_MIN_REGULARITY = 0.8

_AGGREGATES = frozendict(
    flow_count=("flow_hash", "count"),
    failed_count=("is_failed", "sum"),
    probe_count=("is_probe", "sum"),
    established_count=("is_established", "sum"),
    answered_count=("is_answered", "sum"),
    first_ms=("start_ms", "min"),
    last_ms=("end_ms", "max"),
    total_duration_ms=("duration_ms", "sum"),
    max_duration_ms=("duration_ms", "max"),
    src_bytes=("sent_bytes", "sum"),
    dst_bytes=("received_bytes", "sum"),
    burst_packets=("burst_packets", "sum"),
    max_flow_bytes=("flow_bytes", "max"),
    domains=("domain", "distinct"),
    src_local=("src_local", "any"),
    dst_local=("dst_local", "any"),
    dns_resolved=("dns_resolved", "any"),
    flagged_count=("predicted_class", "count"),
    predicted_class=("predicted_class", "min"),
    sample_keys=("sample_key", "min_max"),
)
_SERIES = frozendict(start_times=("start_ms", "list"), flow_sizes=("flow_bytes", "list"))
# How each of Arrow's aggregates combines with itself, in SQL.
_MERGES = frozendict(
    count="sum({})::BIGINT",
    sum=f"least(sum({{}}), {2**63 - 1})::BIGINT",
    min="min({})",
    max="max({})",
    any="bool_or({})",
    distinct="list_distinct(flatten(list({})))",
)
# Domain-to-address rotation keeps one port. Port hopping spreads flows over ports, and stays regular.
_CHANNELS = """
SELECT min(conversation_id) AS channel_id, list(conversation_id) AS conversation_ids,
    min(dst_port) IS NOT DISTINCT FROM max(dst_port) AS has_one_port
FROM (
    SELECT *, hash(src_ip, protocol, if(len(domains) = 1, domains[1], dst_ip)) AS peer_id FROM grouped
    WHERE peer_id IN (
        SELECT hash(src_ip, protocol, if(len(domains) = 1, domains[1], dst_ip)) AS id FROM grouped GROUP BY id
        HAVING count(*) > 1 AND (min(dst_port) IS NOT DISTINCT FROM max(dst_port)
            OR max(flow_count) < 0.8 * sum(flow_count)))
) GROUP BY peer_id
"""


def aggregate_conversations(flows: pa.Table) -> pa.Table:
    """Return the conversations of canonical `flows`, which must hold every flow of each initiator in it.

    An optional column `predicted_class` holds a flow model's attack class, or null for a benign flow.
    """
    if "predicted_class" not in flows.column_names:
        flows = flows.append_column("predicted_class", pa.nulls(len(flows), pa.string()))
    if flows["src_ip"].null_count or flows["dst_ip"].null_count:
        flows = flows.filter(pc.field("src_ip").is_valid() & pc.field("dst_ip").is_valid())
    with open_query_engine(MEMORY_LIMIT_BYTES) as engine, ThreadPoolExecutor(1) as executor:
        features = compute_flow_features(engine, flows)
        # The two halves of the work take about as long as each other, and neither holds the GIL.
        pending_series = executor.submit(_measure_conversations, features)
        summaries = _summarize_conversations(engine, flows, features)
        return _join_measurements(engine, summaries, *pending_series.result())


def summarize_flows(engine: duckdb.DuckDBPyConnection, flows: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return the conversations of `flows` without measurements, and their start times and sizes.

    The flows must have both addresses, and the column `predicted_class`.
    """
    features = compute_flow_features(engine, flows)
    return _summarize_conversations(engine, flows, features), _group_features(features, _SERIES)


def merge_summaries(engine: duckdb.DuckDBPyConnection, summaries: pa.Table) -> pa.Table:
    """Combine the summaries of disjoint sets of flows into one row per conversation."""
    merges = {
        name: _MERGES[function].format(name)
        for name, (_, function) in _AGGREGATES.items()
        if name != "sample_keys"
    } | {
        "service": "arg_max_null(service, max_sample_key)",
        "flow_id": "arg_max_null(flow_id, max_sample_key)",
        "other_flow_id": "arg_min_null(other_flow_id, min_sample_key)",
        "max_sample_key": "max(max_sample_key)",
        "min_sample_key": "min(min_sample_key)",
    }
    columns = ", ".join(merges.get(name, f"first({name})") for name in summaries.column_names)
    engine.register("summaries", summaries)
    merged = engine.sql(f"SELECT {columns} FROM summaries GROUP BY conversation_id").to_arrow_table()
    return merged.rename_columns(summaries.column_names).cast(summaries.schema)


def measure_channels(engine: duckdb.DuckDBPyConnection, summaries: pa.Table, series: pa.Table) -> pa.Table:
    """Complete `summaries`, which must hold all the conversations of each source and peer in it."""
    return _join_measurements(engine, summaries, series, _replace_series(series))


def concatenate_series(series: pa.Table, indices: np.ndarray, group_lengths: np.ndarray) -> pa.Table:
    """Return one row per group: the lists of the next `group_lengths` rows among `indices`, end to end."""
    group_offsets = np.concatenate([[0], np.cumsum(group_lengths, dtype=np.int64)])
    columns = {}
    for name in _SERIES:
        lists = series[name].combine_chunks().take(indices)
        columns[name] = pa.ListArray.from_arrays(lists.offsets.take(group_offsets), lists.values)
    return pa.table(columns)


def _join_measurements(
    engine: duckdb.DuckDBPyConnection, summaries: pa.Table, series: pa.Table, measured: pa.Table
) -> pa.Table:
    engine.register("grouped", summaries)
    engine.register("measured", measured)
    channels = engine.sql(_CHANNELS).to_arrow_table()
    members = channels["conversation_ids"].combine_chunks()
    indices = pc.index_in(members.flatten(), series["conversation_id"].combine_chunks()).to_numpy()
    measured_channels = _replace_series(
        concatenate_series(series, indices, members.value_lengths().to_numpy())
    )
    for name in channels.column_names:
        measured_channels = measured_channels.append_column(name, channels[name])
    engine.register("channels", measured_channels)
    measurements = ", ".join(
        f"coalesce(merged.{name}, measured.{name}) AS {name}" for name in measured.column_names[1:]
    )
    return engine.sql(f"""
        SELECT grouped.* REPLACE (list_sort(domains) AS domains), {measurements},
            coalesce(channel_id, conversation_id) AS channel_id,
            total_duration_ms / 1000 AS total_duration, max_duration_ms / 1000 AS max_duration
        FROM grouped JOIN measured USING (conversation_id) LEFT JOIN (
            SELECT unnest(conversation_ids) AS conversation_id, * EXCLUDE conversation_ids FROM channels
            WHERE has_one_port OR regularity >= {MERGED_CHANNEL_MIN_REGULARITY}
        ) merged USING (conversation_id)
    """).to_arrow_table()


def _group_features(features: pa.Table, aggregates: Mapping[str, tuple[str, str]]) -> pa.Table:
    """Arrow's aggregation keeps each measure in its own array, and is several times faster than DuckDB's."""
    grouped = features.group_by("conversation_id", use_threads=False).aggregate(list(aggregates.values()))
    return grouped.rename_columns(["conversation_id", *aggregates])


def _measure_conversations(features: pa.Table) -> tuple[pa.Table, pa.Table]:
    series = _group_features(features, _SERIES)
    return series, _replace_series(series)


def _summarize_conversations(
    engine: duckdb.DuckDBPyConnection, flows: pa.Table, features: pa.Table
) -> pa.Table:
    # Many sources have no names, and collecting distinct values is slow even for nulls.
    has_domains = features["domain"].null_count < len(features)
    aggregates = {name: each for name, each in _AGGREGATES.items() if has_domains or name != "domains"}
    grouped = _group_features(features, aggregates)
    if not has_domains:
        empty_lists = pa.ListArray.from_arrays(
            np.zeros(len(grouped) + 1, np.int32), pa.array([], pa.string())
        )
        grouped = grouped.add_column(list(_AGGREGATES).index("domains") + 1, "domains", empty_lists)
    max_keys, min_keys = (pc.struct_field(grouped["sample_keys"], name).to_numpy() for name in ("max", "min"))
    samples = flows.take(max_keys & 0xFFFFFFFF), flows.select(["flow_id"]).take(min_keys & 0xFFFFFFFF)
    keys = orient_flows(engine, samples[0]).append_column("service", samples[0]["service"])
    columns = {name: table[name] for table in (keys, grouped) for name in table.column_names}
    del columns["sample_keys"]
    # DuckDB would make arithmetic on unsigned counts overflow.
    columns |= {name: columns[name].cast(pa.int64()) for name in columns if name.endswith("_count")}
    columns |= {"max_sample_key": pa.array(max_keys >> 32), "min_sample_key": pa.array(min_keys >> 32)}
    return pa.table(columns | {"flow_id": samples[0]["flow_id"], "other_flow_id": samples[1]["flow_id"]})


def _replace_series(groups: pa.Table) -> pa.Table:
    """Replace the lists of start times and sizes with their measurements."""
    measurements = measure_series(
        groups["start_times"].combine_chunks(), groups["flow_sizes"].combine_chunks()
    )
    others = {name: groups[name] for name in groups.column_names if name not in _SERIES}
    return pa.table(others | measurements)
