"""Keep the stored conversation aggregates equal to an aggregation of all stored flows.

New flows are summarised, and merged into their conversations. An address pair whose earlier flows changed is
aggregated again from all its flows. Conversations of one source share measurements only if they have the same
peer: their one domain, or else their address. So only the peers that a change touches are measured again.
"""

import hashlib
import inspect
from functools import cache
from itertools import pairwise

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.connections.query_engine import open_query_engine
from flowsift.detection import conversations, flow_features, timing
from flowsift.detection.conversations import (
    MEMORY_LIMIT_BYTES,
    measure_channels,
    merge_summaries,
    summarize_flows,
)
from flowsift.flow_store import series
from flowsift.flow_store.keys import (
    KeyRange,
    compute_pair_keys,
    compute_peer_keys,
    list_shard_ranges,
    match_keys,
)
from flowsift.flow_store.series import SERIES_SCHEMA, SeriesFiles
from flowsift.flow_store.store import STORED_FLOW_SCHEMA, StoreTransaction, concatenate_tables, filter_rows

MAX_SHARD_FLOWS = 2_000_000  # one shard's flows are in memory at a time


@cache
def compute_aggregation_version() -> str:
    """Aggregates hold DuckDB's hashes, so they are valid only for one version of it and of our code."""
    sources = "".join(map(inspect.getsource, (conversations, flow_features, timing, series)))
    return hashlib.sha256((duckdb.__version__ + sources).encode()).hexdigest()[:16]


def record_changes(transaction: StoreTransaction, flows: pa.Table) -> None:
    """Make the next update aggregate the address pairs of these stored flows again."""
    if len(flows):
        transaction.add_file("changes", pa.table({"pair_key": flows["pair_key"].unique()}))


def has_pending_changes(transaction: StoreTransaction) -> bool:
    return any(not file.is_analyzed for file in transaction.list_files("flows", "changes"))


def refresh_conversations(transaction: StoreTransaction, *, is_rebuild: bool) -> np.ndarray:
    """Stage the shards that change. Return the keys of the address pairs whose flows changed."""
    store, old_files = transaction.store, transaction.list_files("conversations")
    if is_rebuild:
        transaction.remove_files(transaction.list_files("conversations", "series", "changes"))
        old_files = []
    shard_count = max(1 << (transaction.count_rows("flows") // MAX_SHARD_FLOWS).bit_length(), len(old_files))
    old_shards = {file.shard_index: file for file in old_files}
    change_files = transaction.list_files("changes")
    transaction.remove_files(change_files)
    changed_keys, series_files = [np.empty(0, np.uint64)], SeriesFiles(transaction)
    with open_query_engine(MEMORY_LIMIT_BYTES) as engine:
        for shard_index, key_range in enumerate(list_shard_ranges(shard_count)):
            changes = (store.read_range(file, key_range, ["pair_key"])["pair_key"] for file in change_files)
            reset_keys = np.sort(np.concatenate([np.empty(0, np.uint64), *changes]))
            flows = _read_pending_flows(transaction, key_range, reset_keys, is_rebuild)
            is_changed = len(flows) or len(reset_keys)
            if not is_changed and shard_count == len(old_files):
                continue
            shard = None
            if old_file := old_shards.get(shard_index * len(old_files) // shard_count):
                shard = store.read_range(old_file, key_range)
                transaction.remove_files([old_file])
            if is_changed or shard is None:
                shard = _apply_changes(engine, series_files, shard, flows, reset_keys)
            transaction.add_file("conversations", shard, shard_index=shard_index)
            changed_keys += [reset_keys, flows["pair_key"].unique().to_numpy()]
    series_files.write_pending()
    return np.concatenate(changed_keys)


def _read_pending_flows(
    transaction: StoreTransaction, key_range: KeyRange, reset_keys: np.ndarray, is_rebuild: bool
) -> pa.Table:
    """Return the flows that no update has seen, and all the flows of the pairs with `reset_keys`."""
    store, tables = transaction.store, []
    for file in transaction.list_files("flows"):
        if is_rebuild or not file.is_analyzed:
            tables.append(store.read_range(file, key_range))
        elif len(reset_keys):
            tables.append(store.read_keys(file, "pair_key", reset_keys))
    return concatenate_tables(tables, STORED_FLOW_SCHEMA)


def _apply_changes(
    engine: duckdb.DuckDBPyConnection,
    series_files: SeriesFiles,
    shard: pa.Table | None,
    flows: pa.Table,
    reset_keys: np.ndarray,
) -> pa.Table:
    summaries, new_series = summarize_flows(engine, flows)
    summaries = summaries.append_column(
        "pair_key", pa.array(compute_pair_keys(summaries["src_ip"], summaries["dst_ip"]))
    )
    random_ids = np.random.default_rng().integers(2**64, size=len(summaries), dtype=np.uint64)
    summaries = summaries.append_column("series_id", pa.array(random_ids))
    unchanged = []
    if shard is not None:
        is_reset = np.isin(shard["pair_key"], reset_keys)
        is_grown = np.asarray(match_keys(shard["conversation_id"], summaries["conversation_id"])) & ~is_reset
        summaries = _merge_stored(engine, summaries, shard.filter(is_grown))
        peer_keys = np.append(shard["peer_key"].filter(is_reset | is_grown), _compute_peer_keys(summaries))
        is_outdated = np.asarray(match_keys(shard["peer_key"], peer_keys))
        siblings = filter_rows(shard.select(summaries.column_names), is_outdated & ~is_reset & ~is_grown)
        summaries = pa.concat_tables([summaries, siblings.cast(summaries.schema)])
        unchanged = [shard.filter(~is_outdated)]
    owners = pc.index_in(new_series["conversation_id"], summaries["conversation_id"].combine_chunks())
    rows = pa.table(
        [*summaries.select(["pair_key", "series_id"]).take(owners).columns, *new_series.columns[1:]],
        schema=SERIES_SCHEMA,
    )
    series_files.add_rows(rows)
    measured = pa.concat_tables(
        measure_channels(engine, group, series_files.read_series(group, rows))
        for group in _split_by_peer(summaries)
    )
    return pa.concat_tables([measured, *(table.cast(measured.schema) for table in unchanged)])


def _split_by_peer(summaries: pa.Table) -> list[pa.Table]:
    """Add `peer_key`, and return groups of whole peers. One busy source can make a shard of any size."""
    summaries = summaries.append_column("peer_key", pa.array(_compute_peer_keys(summaries))).sort_by(
        "peer_key"
    )
    keys, counts = (summaries[name].to_numpy() for name in ("peer_key", "flow_count"))
    group_indices = (counts.cumsum() - counts)[keys.searchsorted(keys)] // MAX_SHARD_FLOWS
    starts = [0, *(np.flatnonzero(np.diff(group_indices)) + 1).tolist()]
    return [summaries[start:end] for start, end in pairwise([*starts, len(summaries)])]


def _merge_stored(engine: duckdb.DuckDBPyConnection, summaries: pa.Table, stored: pa.Table) -> pa.Table:
    """A conversation that is in `stored` keeps its `series_id`."""
    if not len(stored):
        return summaries
    indices = pc.index_in(summaries["conversation_id"], stored["conversation_id"].combine_chunks())
    series_ids = pc.coalesce(stored["series_id"].take(indices), summaries["series_id"])
    summaries = summaries.drop_columns("series_id").append_column("series_id", series_ids)
    stored = stored.select(summaries.column_names).cast(summaries.schema)
    return merge_summaries(engine, pa.concat_tables([summaries, stored]))


def _compute_peer_keys(summaries: pa.Table) -> np.ndarray:
    has_one_domain = pc.equal(pc.list_value_length(summaries["domains"]), 1).fill_null(False).to_numpy()
    peer_keys = summaries["pair_key"].to_numpy().copy()
    domains = pc.list_flatten(summaries["domains"].filter(has_one_domain))
    peer_keys[has_one_domain] = compute_peer_keys(peer_keys[has_one_domain], domains)
    return peer_keys
