"""Run the detectors over the sources whose findings may have changed, and keep the other findings.

A finding belongs to one local source, or to the outside sources together. It depends on other sources only
through the tables of CREATE_NETWORK_TABLES. An indicator's finding may also join a local source with outside
ones, so these are all examined in every update.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.connections.query_engine import open_query_engine
from flowsift.detection.context import NETWORK_COLUMNS
from flowsift.detection.conversations import MEMORY_LIMIT_BYTES
from flowsift.detection.findings import build_findings, rank_findings
from flowsift.detection.pipeline import (
    DetectionOptions,
    create_context_table,
    create_network_tables,
    load_conversations,
)
from flowsift.detection.selection import list_members, select_candidates
from flowsift.flow_store.keys import compute_host_keys, match_keys, reverse_pair_keys
from flowsift.flow_store.store import StoreTransaction

# What was read about other sources to score each selected conversation, whether or not it was reported.
_DEPENDENCIES = """
SELECT src_ip, dst_ip, destinations.client_count, destination_first_ms,
    bool_or(indicator IS NOT NULL) AS has_indicator
FROM conversations SEMI JOIN selected USING (conversation_id) JOIN destinations USING (dst_ip) GROUP BY ALL
"""
_AFFECTED_SOURCES = """
SELECT src_ip FROM aggregates SEMI JOIN reversed_pairs USING (pair_key)
UNION SELECT src_ip FROM previous_dependencies old LEFT JOIN destinations new USING (dst_ip)
    WHERE has_indicator OR old.client_count IS DISTINCT FROM new.client_count
        OR old.destination_first_ms IS DISTINCT FROM new.destination_first_ms
UNION SELECT address FROM addresses WHERE NOT is_local
UNION SELECT address FROM previous_addresses WHERE NOT is_local
"""
_HAS_CHANGED_LOCALITY = """
SELECT 1 FROM addresses new JOIN previous_addresses old USING (address) WHERE new.is_local <> old.is_local
LIMIT 1
"""


@dataclass(frozen=True)
class DetectionState:
    """The result of an update, and what the next one needs to tell which parts of it still hold."""

    findings: pa.Table  # before re-ranking
    members: pa.Table
    flow_count: int
    conversation_count: int
    local_addresses: str
    first_ms: int | None
    addresses: pa.Table
    dependencies: pa.Table


def redetect_findings(
    transaction: StoreTransaction,
    options: DetectionOptions,
    previous: DetectionState | None,
    changed_pair_keys: np.ndarray,
) -> DetectionState:
    """`previous` is the state before the changes, for the same `options`. None examines every source."""
    store, files = transaction.store, transaction.list_files("conversations")
    columns = [*NETWORK_COLUMNS, "pair_key", "flow_count"]
    with open_query_engine(MEMORY_LIMIT_BYTES) as engine:
        load_conversations(engine, "aggregates", (store.read_file(file, columns) for file in files))
        addresses = create_network_tables(engine, options)
        ((flow_count, conversation_count, first_ms),) = engine.sql(
            "SELECT coalesce(sum(flow_count), 0), count(*), min(first_ms) FROM aggregates"
        ).fetchall()
        host_keys = None
        if previous and previous.first_ms == first_ms:
            host_keys = _find_affected_hosts(engine, previous, changed_pair_keys)
        engine.execute("DROP TABLE aggregates")
        load_conversations(engine, "examined", _read_conversations(transaction, host_keys))
        create_context_table(engine, options, addresses)
        candidates = select_candidates(engine, options.match_allowlist)
        findings, members = build_findings(candidates), list_members(engine, candidates)
        dependencies = engine.sql(_DEPENDENCIES).to_arrow_table()
    if previous and host_keys is not None:
        kept_members = _exclude_hosts(previous.members, host_keys)
        is_kept = pc.is_in(previous.findings["id"], kept_members["finding_id"].unique())
        findings = rank_findings(pa.concat_tables([findings, previous.findings.filter(is_kept)]))
        members = pa.concat_tables([members, kept_members]).sort_by("finding_id")
        dependencies = pa.concat_tables([dependencies, _exclude_hosts(previous.dependencies, host_keys)])
    return DetectionState(
        findings,
        members,
        flow_count,
        conversation_count,
        addresses.local_description,
        first_ms,
        addresses.table,
        dependencies.combine_chunks(),
    )


def _find_affected_hosts(
    engine: duckdb.DuckDBPyConnection, previous: DetectionState, changed_pair_keys: np.ndarray
) -> np.ndarray | None:
    """Return the host keys of the sources to examine, or None for all."""
    engine.register("previous_addresses", previous.addresses)
    if engine.sql(_HAS_CHANGED_LOCALITY).fetchall():
        return None
    engine.register("previous_dependencies", previous.dependencies)
    engine.register("reversed_pairs", pa.table({"pair_key": reverse_pair_keys(changed_pair_keys)}))
    sources = engine.sql(_AFFECTED_SOURCES).to_arrow_table()["src_ip"]
    return np.union1d(changed_pair_keys >> 32, compute_host_keys(sources))


def _read_conversations(transaction: StoreTransaction, host_keys: np.ndarray | None) -> Iterator[pa.Table]:
    store = transaction.store
    for file in transaction.list_files("conversations"):
        if host_keys is None:
            yield store.read_file(file)
        else:
            yield store.read_matches(
                file, "pair_key", lambda *_: True, lambda keys: match_keys(keys.to_numpy() >> 32, host_keys)
            )


def _exclude_hosts(rows: pa.Table, host_keys: np.ndarray) -> pa.Table:
    return rows.filter(pc.invert(match_keys(compute_host_keys(rows["src_ip"]), host_keys)))
