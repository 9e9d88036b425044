"""Assemble the records of any sensors into canonical flows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.compute as pc

from flowsift.connections.snapshots import FLOW_ID_SCHEMA, drop_superseded_flows, select_open_flows
from flowsift.connections.spill import open_spill_file
from flowsift.schema.canonical import FLOW_SCHEMA
from flowsift.schema.records import RecordType, conform_batch
lazy from flowsift.connections.partitions import open_partitions

MAX_BUFFERED_ROWS = 250_000
MAX_BUFFERED_ID_BYTES = 64 << 20


def assemble_flows(
    batches: Iterable[pa.RecordBatch],
    *,
    max_buffered_rows: int = MAX_BUFFERED_ROWS,
    extra_fields: Sequence[pa.Field] = (),
) -> Iterator[pa.RecordBatch]:
    """Yield FLOW_SCHEMA batches for `batches`, whose columns are a subset of RECORD_SCHEMA.

    Whole connections are yielded immediately, in input order; other flows after the last batch. The set of
    flows does not depend on the order or batching of the records. Records without both addresses are skipped.
    Any other flow is dropped if a whole connection has its flow_id.
    `extra_fields` are appended: copied from whole connections, and null for other flows.
    """
    schema = pa.schema([*FLOW_SCHEMA, *extra_fields])
    with ExitStack() as stack:
        final_ids = stack.enter_context(open_spill_file(FLOW_ID_SCHEMA, MAX_BUFFERED_ID_BYTES))
        snapshots = stack.enter_context(open_spill_file(FLOW_SCHEMA))
        partitions = None  # opened on demand, because it imports Numba
        for batch in batches:
            for record_type, records in _split_by_type(_drop_addressless_records(batch)):
                if record_type == RecordType.CONNECTION:
                    flows = conform_batch(records, schema)
                    if flows["flow_id"].null_count < len(flows):
                        final_ids.write_batch(flows.select(["flow_id"]))
                    yield flows
                elif record_type == RecordType.SNAPSHOT:
                    snapshots.write_batch(conform_batch(records, FLOW_SCHEMA))
                else:
                    partitions = partitions or stack.enter_context(open_partitions(max_buffered_rows))
                    partitions.add_records(records)
        if snapshots.list_partitions():
            for flows in select_open_flows(snapshots.read_batches(), final_ids.read_batches()):
                yield conform_batch(flows, schema)
        if partitions:
            paired_flows = partitions.read_flows()
            if final_ids.list_partitions():
                paired_flows = drop_superseded_flows(paired_flows, final_ids.read_batches())
            yield from (conform_batch(flows, schema) for flows in paired_flows)


def _drop_addressless_records(batch: pa.RecordBatch) -> pa.RecordBatch:
    for name in ("src_ip", "dst_ip"):
        if name not in batch.schema.names:
            return batch.slice(0, 0)
        if batch[name].null_count:
            batch = batch.filter(batch[name].is_valid())
    return batch


def _split_by_type(batch: pa.RecordBatch) -> Iterator[tuple[RecordType, pa.RecordBatch]]:
    if "record_type" not in batch.schema.names:
        if len(batch):
            yield RecordType.CONNECTION, batch
        return
    types = batch["record_type"].cast(pa.int8()).fill_null(RecordType.CONNECTION.value)
    distinct_types = types.unique().to_pylist()
    for value in distinct_types:
        yield RecordType(value), batch if len(distinct_types) == 1 else batch.filter(pc.equal(types, value))
