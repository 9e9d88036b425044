"""Select the snapshots and paired flows of connections that have no final record."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from flowsift.connections.query_engine import open_query_engine
from flowsift.connections.spill import open_spill_file
from flowsift.schema.canonical import FLOW_SCHEMA
from flowsift.schema.records import conform_batch

FLOW_ID_SCHEMA = pa.schema([FLOW_SCHEMA.field("flow_id")])
BATCH_ROWS = 65_536

# Counts are cumulative, so the latest snapshot is the largest. The whole row makes ties deterministic.
_SELECT_LATEST = """
    CREATE TABLE latest AS FROM snapshots
    QUALIFY flow_id IS NULL OR 1 = row_number() OVER (
        PARTITION BY flow_id
        ORDER BY duration DESC, src_packets + dst_packets DESC, src_bytes + dst_bytes DESC, snapshots
    )
"""
_SELECT_ALL = "CREATE TABLE latest AS FROM snapshots"
# The hash table is built on `latest`: the identifiers, whose count the planner cannot know, are far more.
_SELECT_SUPERSEDED = """
    SET disabled_optimizers = 'join_order,build_side_probe_side';
    CREATE TABLE superseded AS SELECT flow_id FROM final_ids SEMI JOIN latest USING (flow_id)
"""
_SELECT_OPEN = "FROM latest ANTI JOIN superseded USING (flow_id) ORDER BY ALL"


def select_open_flows(
    snapshots: Iterable[pa.RecordBatch], final_ids: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Yield the latest of `snapshots` for each flow_id that is not in `final_ids`."""
    return _select_unsuperseded(_SELECT_LATEST, snapshots, final_ids)


def drop_superseded_flows(
    batches: Iterable[pa.RecordBatch], final_ids: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Drop the flows whose flow_id is in `final_ids`: Suricata logs both `netflow` and `flow` events."""
    with open_spill_file(FLOW_SCHEMA) as identified_flows:
        for flows in batches:
            if flows["flow_id"].null_count == len(flows):
                yield flows
            else:
                identified_flows.write_batch(flows)
        if identified_flows.list_partitions():
            yield from _select_unsuperseded(_SELECT_ALL, identified_flows.read_batches(), final_ids)


def _select_unsuperseded(
    statement: str, batches: Iterable[pa.RecordBatch], final_ids: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """`statement` creates the table `latest` from `batches`, which it reads as `snapshots`."""
    with open_query_engine() as engine:
        engine.register("snapshots", pa.RecordBatchReader.from_batches(FLOW_SCHEMA, batches))
        engine.execute(statement)
        engine.register("final_ids", pa.RecordBatchReader.from_batches(FLOW_ID_SCHEMA, final_ids))
        engine.execute(_SELECT_SUPERSEDED)
        for batch in engine.sql(_SELECT_OPEN).to_arrow_reader(BATCH_ROWS):
            yield conform_batch(batch, FLOW_SCHEMA)
