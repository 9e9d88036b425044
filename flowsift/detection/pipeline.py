"""From canonical flows to ranked findings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
lazy import duckdb

from flowsift.connections.query_engine import open_query_engine
from flowsift.detection.context import CONVERSATIONS_IN_CONTEXT, CREATE_NETWORK_TABLES
from flowsift.detection.conversations import MEMORY_LIMIT_BYTES, aggregate_conversations
from flowsift.detection.findings import build_findings
from flowsift.detection.indicators import Indicators, match_indicators
from flowsift.detection.local_network import Network, classify_addresses
from flowsift.detection.partitions import partition_flows
from flowsift.detection.selection import AllowlistMatcher, select_candidates
from flowsift.schema.canonical import FLOW_SCHEMA


@dataclass(frozen=True)
class DetectionOptions:
    local_networks: Sequence[Network] = ()
    indicators: Indicators = field(default_factory=Indicators)
    match_allowlist: AllowlistMatcher | None = None


@dataclass(frozen=True)
class DetectionResult:
    findings: pa.Table  # FINDING_SCHEMA, most important first
    flow_count: int  # distinct flows that have both addresses
    conversation_count: int
    local_addresses: str  # what was taken to be local, in words
    hidden_finding_count: int  # by the allowlist
    hidden_flow_count: int


class Addresses(NamedTuple):
    table: pa.Table
    encoded: np.ndarray
    local_description: str


def detect_in_flows(tables: Iterable[pa.Table], options: DetectionOptions) -> DetectionResult:
    """`tables` hold canonical flows in any order."""
    return detect_in_conversations(map(aggregate_conversations, partition_flows(tables)), options)


def detect_in_conversations(tables: Iterable[pa.Table], options: DetectionOptions) -> DetectionResult:
    """`tables` are results of `aggregate_conversations`, for disjoint sets of initiators."""
    with open_query_engine(MEMORY_LIMIT_BYTES) as engine:
        load_conversations(engine, "aggregates", tables)
        addresses = create_network_tables(engine, options)
        ((flow_count, conversation_count),) = engine.sql(
            "SELECT coalesce(sum(flow_count), 0), count(*) FROM aggregates"
        ).fetchall()
        engine.execute("ALTER TABLE aggregates RENAME TO examined")
        create_context_table(engine, options, addresses)
        reported = unfiltered = select_candidates(engine)
        if options.match_allowlist:
            reported = select_candidates(engine, options.match_allowlist)
    return DetectionResult(
        findings=build_findings(reported),
        flow_count=flow_count,
        conversation_count=conversation_count,
        local_addresses=addresses.local_description,
        hidden_finding_count=len({*unfiltered["id"].to_pylist()} - {*reported["id"].to_pylist()}),
        hidden_flow_count=max(
            sum(unfiltered["flow_count"].to_pylist()) - sum(reported["flow_count"].to_pylist()), 0
        ),
    )


def load_conversations(engine: duckdb.DuckDBPyConnection, name: str, tables: Iterable[pa.Table]) -> None:
    is_created = False
    for table in tables:
        relation = engine.from_arrow(table)
        (relation.insert_into if is_created else relation.to_table)(name)
        is_created = True
    if not is_created:
        engine.from_arrow(aggregate_conversations(FLOW_SCHEMA.empty_table())).to_table(name)


def create_network_tables(engine: duckdb.DuckDBPyConnection, options: DetectionOptions) -> Addresses:
    """Read the table `aggregates`, which has NETWORK_COLUMNS of every conversation."""
    addresses = Addresses(*classify_addresses(engine, options.local_networks))
    engine.register("addresses", addresses.table)
    engine.execute(CREATE_NETWORK_TABLES)
    return addresses


def create_context_table(
    engine: duckdb.DuckDBPyConnection, options: DetectionOptions, addresses: Addresses
) -> None:
    """Replace the table `examined` with `conversations`, which the detectors read."""
    engine.register(
        "indicator_matches", match_indicators(engine, options.indicators, addresses.table, addresses.encoded)
    )
    engine.execute(f"CREATE TABLE conversations AS {CONVERSATIONS_IN_CONTEXT}; DROP TABLE examined")
