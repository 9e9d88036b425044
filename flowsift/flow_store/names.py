"""Keep the names of stored flows equal to those of one batch run, whichever of the two logs arrives first.

DNS answers and server names are stored as flows are. A new flow looks its name up in them, and a new name
rewrites the stored flows that it changes.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import or_

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.connections.name_records import NameTables
from flowsift.connections.names import DNS_ANSWER_SCHEMA, SERVER_NAME_SCHEMA, NameIndex
from flowsift.flow_store.conversations import record_changes
from flowsift.flow_store.name_lookup import list_files_with_ids, read_latest_answers
from flowsift.flow_store.store import StoreTransaction, concatenate_tables
from flowsift.triage.manifest import StoreFile

NAME_COLUMNS = ("domain", "dns_resolved")


@dataclass(frozen=True)
class NameUpdate:
    """A scope is a set of logs of one sensor. Only flows that have a `name_scope` get names."""

    tables: Sequence[NameTables] = ()
    dns_scopes: Collection[str] = ()  # all the scopes that have a DNS log
    new_dns_scopes: Collection[str] = ()  # those of which this update has the first records


def store_names(transaction: StoreTransaction, update: NameUpdate) -> None:
    """Stage the new names, and the stored flows whose names they change."""
    answers = concatenate_tables(
        filter(None, (each.dns_answers for each in update.tables)), DNS_ANSWER_SCHEMA
    )
    names = concatenate_tables(
        filter(None, (each.server_names for each in update.tables)), SERVER_NAME_SCHEMA
    )
    if len(answers):
        transaction.add_file("dns_answers", answers)
    if len(names):
        transaction.add_file("server_names", names)
    flow_ids, addresses = names["flow_id"].unique(), answers["answer_ip"].unique()
    files_with_ids = list_files_with_ids(transaction, "flows", flow_ids)
    first_answer = pc.min(answers["time"])
    for file in transaction.list_files("flows"):
        conditions: dict[tuple[str, ...], pc.Expression] = {}  # by the columns that they read
        if file in files_with_ids:
            conditions["flow_id",] = pc.field("flow_id").isin(flow_ids)
        if update.new_dns_scopes:
            conditions["name_scope",] = pc.field("name_scope").isin(list(update.new_dns_scopes))
        # An answer names only the flows that start after it.
        if first_answer.is_valid and (file.max_start_us or 0) >= first_answer.value:
            is_later = pc.field("start_time") >= first_answer
            conditions["dst_ip", "start_time"] = pc.field("dst_ip").isin(addresses) & is_later
        if conditions:
            columns = transaction.store.read_file(file, list(chain.from_iterable(conditions)))
            rows = columns.append_column("row_index", pa.arange(0, len(columns)))
            if len(candidates := rows.filter(reduce(or_, conditions.values()))):
                _rename_flows(transaction, file, candidates["row_index"].to_numpy(), update.dns_scopes)


def fill_names(transaction: StoreTransaction, flows: pa.Table, dns_scopes: Collection[str]) -> pa.Table:
    """Return `flows`, in order, with the names that the store has for those with a `name_scope`."""
    has_scope = flows["name_scope"].is_valid()
    if flows["name_scope"].null_count == len(flows):
        return flows
    (batch,) = flows.select(["flow_id", "src_ip", "dst_ip", "start_time"]).combine_chunks().to_batches()
    for name in NAME_COLUMNS:
        batch = batch.append_column(name, pa.nulls(len(batch), flows[name].type))
    index = NameIndex(
        read_latest_answers(transaction, batch), _read_server_names(transaction, batch["flow_id"])
    )
    without_dns = index.fill_names(batch, use_dns=False)
    with_dns = index.fill_names(batch) if dns_scopes else without_dns
    has_dns = pc.is_in(flows["name_scope"], pa.array(list(dns_scopes), pa.string()))
    for name in NAME_COLUMNS:
        values = pc.if_else(has_scope, pc.if_else(has_dns, with_dns[name], without_dns[name]), flows[name])
        flows = flows.set_column(flows.schema.get_field_index(name), name, values)
    return flows


def _read_server_names(transaction: StoreTransaction, flow_ids: pa.Array) -> pa.Table:
    tables = (
        transaction.store.read_matches(file, "flow_id", lambda *_: True, lambda ids: pc.is_in(ids, flow_ids))
        for file in list_files_with_ids(transaction, "server_names", flow_ids)
    )
    return concatenate_tables(tables, SERVER_NAME_SCHEMA)


def _rename_flows(
    transaction: StoreTransaction, file: StoreFile, row_indices: np.ndarray, dns_scopes: Collection[str]
) -> None:
    flows = transaction.store.read_file(file)
    previous = flows.take(row_indices)
    renamed = fill_names(transaction, previous, dns_scopes)
    if not renamed.equals(previous):
        others = flows.take(np.delete(np.arange(len(flows)), row_indices))
        transaction.replace_file(file, pa.concat_tables([others, renamed]))
        record_changes(transaction, renamed)
