"""Add sensor records to the store, so that its flows equal one assembly of all the records so far.

A whole connection is stored once, however often it arrives. Any other record is kept, and its 5-tuple is
assembled again whenever it gains a record; the flows that change are replaced.
"""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.connections.assembly import assemble_flows
from flowsift.connections.query_engine import open_query_engine
from flowsift.flow_store.conversations import record_changes
from flowsift.flow_store.keys import (
    compute_connection_keys,
    compute_flow_pair_keys,
    compute_start_keys,
    match_keys,
)
from flowsift.flow_store.names import NAME_COLUMNS, fill_names
from flowsift.flow_store.store import (
    LABELLED_FLOW_SCHEMA,
    SCOPE_FIELD,
    STORED_FLOW_SCHEMA,
    STORED_RECORD_SCHEMA,
    StoreTransaction,
    concatenate_tables,
    filter_rows,
)
from flowsift.schema.canonical import FLOW_SCHEMA
from flowsift.schema.records import RecordType, conform_batch
from flowsift.triage.manifest import FileKind, StoreFile

# Given flows, returns them in order with `domain` and `dns_resolved` filled, or `predicted_class` added.
type FlowAnnotator = Callable[[pa.Table], pa.Table]

# Detection also takes flows that agree in these to be one.
IDENTITY_COLUMNS = (
    "start_time duration src_ip src_port dst_ip dst_port protocol src_bytes dst_bytes flow_id".split()
)
MAX_START_US = 2**57  # the year 6536; `datetime` cannot represent every later time


def append_records(
    transaction: StoreTransaction,
    records: pa.Table,
    annotate_flows: FlowAnnotator | None = None,
    dns_scopes: Collection[str] = (),
    replaced_inputs: Collection[str] = (),
) -> tuple[pa.Table, pa.Table]:
    """Stage `records` of INCOMING_RECORD_SCHEMA. Return the added flows, and those that they replace."""
    records = _clean_records(records)
    records = records.append_column("connection_key", pa.array(compute_connection_keys(records)))
    record_types = records["record_type"].to_numpy()
    whole_flows = filter_rows(records, record_types == RecordType.CONNECTION)
    simultaneous = _read_simultaneous_flows(transaction, whole_flows)
    whole_flows = _drop_duplicates(whole_flows, simultaneous.filter(~pc.field("is_assembled")))
    touched_keys = [
        _find_closed_snapshot_keys(transaction, whole_flows),
        *_remove_inputs(transaction, replaced_inputs),
    ]
    partial_records: dict[FileKind, pa.Table] = {
        "snapshots": records.filter(record_types == RecordType.SNAPSHOT),
        "records": records.filter(record_types > RecordType.SNAPSHOT),
    }
    for kind, table in partial_records.items():
        if len(table):
            transaction.add_file(kind, table)
            touched_keys.append(table["connection_key"].to_numpy())
    added, replaced = [(whole_flows, False)], STORED_FLOW_SCHEMA.empty_table()
    if len(keys := np.unique(np.concatenate(touched_keys))):
        ignored_columns = (
            NAME_COLUMNS if annotate_flows or records["name_scope"].null_count < len(records) else ()
        )
        columns = [name for name in FLOW_SCHEMA.names if name not in ignored_columns]
        assembled, replaced = _reassemble_flows(transaction, keys, whole_flows, columns)
        added.append((assembled, True))
        assembled = assembled.append_column("connection_key", pa.array(compute_connection_keys(assembled)))
        simultaneous = pa.concat_tables([simultaneous, _read_simultaneous_flows(transaction, assembled)])
    added_flows = concatenate_tables(
        (_prepare_flows(flows, is_assembled, annotate_flows) for flows, is_assembled in added if len(flows)),
        STORED_FLOW_SCHEMA,
    )
    added_flows = fill_names(transaction, added_flows, dns_scopes)
    if len(added_flows):
        transaction.add_file("flows", added_flows)
    # Detection may count these new flows as one with a stored flow, so it cannot just add them.
    is_repeated = match_keys(compute_start_keys(added_flows), compute_start_keys(simultaneous))
    record_changes(transaction, pa.concat_tables([replaced, added_flows.filter(is_repeated)]))
    return added_flows, replaced


def _clean_records(records: pa.Table) -> pa.Table:
    """A stored value that no update can process would stop detection until it expired."""
    records = filter_rows(records, pc.and_(records["src_ip"].is_valid(), records["dst_ip"].is_valid()))
    starts = records["start_time"].cast(pa.int64())
    is_plausible = pc.and_(pc.greater_equal(starts, 0), pc.less(starts, MAX_START_US))
    for name, values in (
        ("start_time", pc.if_else(is_plausible, records["start_time"], None)),
        ("record_type", records["record_type"].fill_null(RecordType.CONNECTION.value)),
    ):
        records = records.set_column(records.schema.get_field_index(name), name, values)
    return records


def _read_simultaneous_flows(transaction: StoreTransaction, flows: pa.Table) -> pa.Table:
    """Return a superset of the stored flows that have the 5-tuple and start time of one of `flows`."""
    starts = np.sort(flows["start_time"].cast(pa.int64()).drop_null().to_numpy())
    store, files = transaction.store, transaction.list_files("flows")
    candidates = [store.read_keys(file, "start_time", starts) for file in files if _overlaps(file, starts)]
    if len(untimed_keys := np.sort(flows["connection_key"].filter(flows["start_time"].is_null()))):
        candidates += [store.read_keys(file, "connection_key", untimed_keys) for file in files]
    return concatenate_tables(candidates, STORED_FLOW_SCHEMA)


def _drop_duplicates(flows: pa.Table, stored: pa.Table) -> pa.Table:
    """Comparing every column is slow, so it is done only for the flows that share a start key."""
    keys = compute_start_keys(flows)
    all_keys = np.sort(np.concatenate([keys, compute_start_keys(stored)]))
    is_candidate = np.asarray(match_keys(keys, all_keys[1:][all_keys[1:] == all_keys[:-1]]))
    if not is_candidate.any():
        return flows
    distinct = _subtract_rows(flows.filter(is_candidate), stored, IDENTITY_COLUMNS)
    return pa.concat_tables([flows.filter(~is_candidate), distinct])


def _remove_inputs(transaction: StoreTransaction, input_names: Collection[str]) -> Iterator[np.ndarray]:
    """Remove the partial records of these inputs, and yield their connection keys."""
    store, names = transaction.store, pa.array(list(input_names), pa.string())
    for file in transaction.list_files("records") if input_names else ():
        is_removed = pc.is_in(store.read_file(file, ["input_name"])["input_name"], names).to_numpy()
        if is_removed.any():
            records = store.read_file(file)
            transaction.replace_file(file, records.filter(~is_removed))
            yield records["connection_key"].to_numpy()[is_removed]


def _overlaps(file: StoreFile, starts: np.ndarray) -> bool:
    if file.min_start_us is None or file.max_start_us is None:
        return False
    return bool(starts.searchsorted(file.min_start_us) < starts.searchsorted(file.max_start_us, "right"))


def _find_closed_snapshot_keys(transaction: StoreTransaction, whole_flows: pa.Table) -> np.ndarray:
    files = transaction.list_files("snapshots")
    keys = [
        transaction.store.read_file(file, ["connection_key"])["connection_key"].to_numpy() for file in files
    ]
    new_keys = whole_flows["connection_key"].to_numpy()
    return new_keys[np.isin(new_keys, np.concatenate(keys))] if keys else new_keys[:0]


def _reassemble_flows(
    transaction: StoreTransaction, keys: np.ndarray, whole_flows: pa.Table, columns: Sequence[str]
) -> tuple[pa.Table, pa.Table]:
    """Return the new flows of the 5-tuples with `keys`, and the outdated ones, which are removed."""
    store = transaction.store
    stored = {file: store.read_keys(file, "connection_key", keys) for file in transaction.list_files("flows")}
    stored_flows = concatenate_tables(stored.values(), STORED_FLOW_SCHEMA)
    records = concatenate_tables(
        (
            store.read_keys(file, "connection_key", keys)
            for file in transaction.list_files("records", "snapshots")
        ),
        STORED_RECORD_SCHEMA,
    )
    final_flows = [stored_flows.filter(~pc.field("is_assembled")), whole_flows]
    final_ids = pa.concat_arrays([flows["flow_id"].drop_null().combine_chunks() for flows in final_flows])
    is_superseded = (pc.field("record_type") == RecordType.SNAPSHOT.value) & pc.field("flow_id").isin(
        final_ids
    )
    batches = records.filter(~is_superseded).combine_chunks().to_batches()
    assembled = pa.Table.from_batches(assemble_flows(batches), FLOW_SCHEMA)
    scoped = records.filter(pc.field("name_scope").is_valid())
    indices = pc.index_in(assembled["flow_id"], scoped["flow_id"].combine_chunks(), skip_nulls=True)
    assembled = assembled.append_column(SCOPE_FIELD, scoped["name_scope"].take(indices))

    previous = stored_flows.filter(pc.field("is_assembled"))
    outdated = _subtract_rows(previous, assembled, columns)
    outdated_keys = outdated["connection_key"].to_numpy()
    for file, flows in stored.items():
        candidates = flows.filter(match_keys(flows["connection_key"], outdated_keys))
        if len(candidates) and len(_subtract_rows(candidates, outdated, columns)) < len(candidates):
            _rewrite_file(transaction, file, outdated, columns)
    return _subtract_rows(assembled, previous, columns), outdated


def _rewrite_file(
    transaction: StoreTransaction, file: StoreFile, outdated: pa.Table, columns: Sequence[str]
) -> None:
    flows = transaction.store.read_file(file)
    is_candidate = match_keys(flows["connection_key"], outdated["connection_key"].to_numpy())
    unchanged = _subtract_rows(flows.filter(is_candidate), outdated, [*columns, "is_assembled"])
    transaction.replace_file(file, pa.concat_tables([flows.filter(pc.invert(is_candidate)), unchanged]))


def _subtract_rows(rows: pa.Table, others: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Return the distinct `rows` that are not in `others`, comparing `columns`."""
    if not len(rows):
        return rows
    condition = " AND ".join(f"rows.{name} IS NOT DISTINCT FROM others.{name}" for name in columns)
    with open_query_engine() as engine:
        engine.register("rows", rows.select(columns).append_column("row_index", pa.arange(0, len(rows))))
        engine.register("others", others.select(columns))
        indices = engine.sql(f"""SELECT min(row_index) AS row_index
            FROM rows ANTI JOIN others ON {condition} GROUP BY {", ".join(columns)}""").fetchnumpy()
    return rows if len(indices["row_index"]) == len(rows) else rows.take(np.sort(indices["row_index"]))


def _prepare_flows(flows: pa.Table, is_assembled: bool, annotate_flows: FlowAnnotator | None) -> pa.Table:
    scopes = flows["name_scope"]
    flows = flows.select([name for name in LABELLED_FLOW_SCHEMA.names if name in flows.column_names])
    flows = annotate_flows(flows) if annotate_flows else flows
    batches = [conform_batch(batch, LABELLED_FLOW_SCHEMA) for batch in flows.to_batches()]
    flows = pa.Table.from_batches(batches)
    keys = [
        scopes,
        pa.repeat(is_assembled, len(flows)),
        compute_connection_keys(flows),
        compute_flow_pair_keys(flows),
    ]
    return pa.table([*flows.columns, *keys], schema=STORED_FLOW_SCHEMA)
