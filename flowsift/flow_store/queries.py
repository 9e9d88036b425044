"""Look up stored flows and conversations. Any process may do so while the detector runs."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.errors import FlowsiftError
from flowsift.flow_store.keys import compute_pair_keys, get_host_range
from flowsift.flow_store.storage import MissingFileError, Storage
from flowsift.flow_store.store import LABELLED_FLOW_SCHEMA, FlowStore
from flowsift.triage.database import Database
from flowsift.triage.manifest import FileKind, StoreFile, get_detector_status, list_files

CONVERSATION_SCHEMA = pa.schema(
    [
        ("src_ip", pa.string()),
        ("dst_ip", pa.string()),
        ("dst_port", pa.int32()),
        ("protocol", pa.string()),
        ("service", pa.string()),
        ("domains", pa.list_(pa.string())),
        ("flow_count", pa.int64()),
        ("answered_count", pa.int64()),
        ("src_bytes", pa.int64()),
        ("dst_bytes", pa.int64()),
        ("first_seen", pa.timestamp("ms", "UTC")),
        ("last_seen", pa.timestamp("ms", "UTC")),
    ]
)
MEMBER_SCHEMA = pa.schema(
    [
        ("finding_id", pa.string()),
        ("finding_type", pa.string()),
        *map(CONVERSATION_SCHEMA.field, ("src_ip", "dst_ip", "dst_port", "domains")),
    ]
)
_CONVERSATION_COLUMNS = [*CONVERSATION_SCHEMA.names[:-2], "first_ms", "last_ms"]


class FlowReader:
    def __init__(self, database: Database, location: str | None = None) -> None:
        """`location` overrides the detector's, where the store is mounted at another path."""
        self._database, self._location = database, location

    def read_finding_flows(self, finding_id: str, limit: int = 1000) -> pa.Table:
        """Return the latest flows of an open finding's `limit` latest conversations, newest first."""
        if limit < 1:
            raise FlowsiftError(f"limit is {limit}; expected at least 1")
        return self._run_query(
            lambda store, files: _read_finding_flows(store, files, finding_id, limit),
            LABELLED_FLOW_SCHEMA,
            "flows",
            "members",
        )

    def read_pair_flows(self, src_ip: str, dst_ip: str, limit: int) -> pa.Table:
        """Return the latest flows from `src_ip` to `dst_ip`, newest first."""
        addresses = pa.chunked_array([[src_ip, dst_ip]])
        pair_keys = np.unique(compute_pair_keys(addresses, addresses.take([1, 0])))  # either may be stored
        is_pair = (pc.field("src_ip") == src_ip) & (pc.field("dst_ip") == dst_ip)
        return self._read_latest(
            lambda store, file: store.read_keys(file, "pair_key", pair_keys).filter(is_pair), limit
        )

    def read_latest_flows(self, limit: int) -> pa.Table:
        return self._read_latest(lambda store, file: store.read_file(file, LABELLED_FLOW_SCHEMA.names), limit)

    def read_members(self) -> pa.Table:
        """Return the conversations of every open finding."""
        return self._run_query(
            lambda store, files: pa.concat_tables(
                store.read_file(file, MEMBER_SCHEMA.names) for file in files
            ),
            MEMBER_SCHEMA,
            "members",
        )

    def read_peers(self, address: str) -> pa.Table:
        """Return the conversations that `address` opened, most flows first."""
        return self._read_conversations(
            lambda store, file: store.read_range(file, get_host_range(address), _CONVERSATION_COLUMNS).filter(
                pc.field("src_ip") == address
            )
        )

    def read_answered_members(self, finding_id: str, src_ip: str) -> pa.Table:
        """Return the conversations of an open finding in which `src_ip` got an answer, most flows first."""
        members = self._run_query(
            lambda store, files: _read_finding_members(store, files[0], finding_id),
            CONVERSATION_SCHEMA,
            "members",
        )
        answered = self.read_peers(src_ip).filter(pc.field("answered_count") > 0)
        member_ids = _identify_conversations(members).combine_chunks()
        return answered.filter(pc.is_in(_identify_conversations(answered), member_ids))

    def read_clients(self, address: str) -> pa.Table:
        """Return the conversations that others opened with `address`, most flows first."""
        address_hash = get_host_range(address)[0] >> 32
        return self._read_conversations(
            lambda store, file: store.read_matches(
                file,
                "pair_key",
                lambda low, high: True,
                lambda keys: keys.to_numpy() & 0xFFFFFFFF == address_hash,
                _CONVERSATION_COLUMNS,
            ).filter(pc.field("dst_ip") == address)
        )

    def read_all_flows(self) -> Iterator[pa.Table]:
        """Yield the retained flows, a file at a time. Compaction meanwhile raises MissingFileError."""
        store, files = self._read_manifest("flows")
        if store:
            yield from (store.read_file(file, LABELLED_FLOW_SCHEMA.names) for file in files)

    def _read_latest(self, read_rows: Callable[[FlowStore, StoreFile], pa.Table], limit: int) -> pa.Table:
        return self._run_query(
            lambda store, files: _select_latest_flows(files, partial(read_rows, store), limit),
            LABELLED_FLOW_SCHEMA,
            "flows",
        )

    def _read_conversations(self, read_rows: Callable[[FlowStore, StoreFile], pa.Table]) -> pa.Table:
        def query(store: FlowStore, files: list[StoreFile]) -> pa.Table:
            rows = pa.concat_tables(read_rows(store, file) for file in files).select(_CONVERSATION_COLUMNS)
            return rows.rename_columns(CONVERSATION_SCHEMA.names).cast(CONVERSATION_SCHEMA)

        conversations = self._run_query(query, CONVERSATION_SCHEMA, "conversations")
        return conversations.sort_by([("flow_count", "descending"), ("last_seen", "descending")])

    def _run_query(
        self, query: Callable[[FlowStore, list[StoreFile]], pa.Table], schema: pa.Schema, *kinds: FileKind
    ) -> pa.Table:
        store, files = self._read_manifest(*kinds)
        while store and files:
            try:
                return query(store, files)
            except MissingFileError:  # expected only if the detector has replaced a file since
                previous_files, (store, files) = files, self._read_manifest(*kinds)
                if files == previous_files:
                    raise
        return schema.empty_table()

    def _read_manifest(self, *kinds: FileKind) -> tuple[FlowStore | None, list[StoreFile]]:
        with self._database.read() as connection:
            if not (status := get_detector_status(connection)):
                return None, []
            files = list_files(connection, *kinds)
        return FlowStore(Storage(self._location or status.store_location), status.store_id), files


def _read_finding_members(store: FlowStore, file: StoreFile, finding_id: str) -> pa.Table:
    return store.read_matches(
        file, "finding_id", lambda low, high: low <= finding_id <= high, lambda ids: pc.equal(ids, finding_id)
    )


def _read_finding_flows(store: FlowStore, files: list[StoreFile], finding_id: str, limit: int) -> pa.Table:
    for member_file in (file for file in files if file.kind == "members"):
        members = _read_finding_members(store, member_file, finding_id)
        members = members.take(pc.top_k_unstable(members, limit, ["last_ms"])) if len(members) else members
        pair_keys = np.unique(compute_pair_keys(members["src_ip"], members["dst_ip"]))
        flow_files = [file for file in files if file.kind == "flows"]
        read_rows = partial(
            _read_member_flows, store, pair_keys, _identify_conversations(members).combine_chunks()
        )
        return _select_latest_flows(flow_files, read_rows, limit)
    return LABELLED_FLOW_SCHEMA.empty_table()


def _read_member_flows(
    store: FlowStore, pair_keys: np.ndarray, member_ids: pa.Array, file: StoreFile
) -> pa.Table:
    if not len(
        rows := store.read_keys(file, "pair_key", pair_keys, [*LABELLED_FLOW_SCHEMA.names, "pair_key"])
    ):
        return rows
    return rows.filter(pc.is_in(_identify_conversations(_orient_endpoints(rows)), member_ids))


def _select_latest_flows(
    files: list[StoreFile], read_rows: Callable[[StoreFile], pa.Table], limit: int
) -> pa.Table:
    flows = LABELLED_FLOW_SCHEMA.empty_table()
    for file in sorted(files, key=lambda file: file.max_start_us or 0, reverse=True):
        if len(flows) == limit and (file.max_start_us or 0) < (flows["start_time"][-1].value or 0):
            break
        if len(rows := read_rows(file)):
            flows = pa.concat_tables([flows, rows.select(LABELLED_FLOW_SCHEMA.names)])
            flows = flows.take(pc.sort_indices(flows, [("start_time", "descending")])[:limit])
    return flows


def _orient_endpoints(flows: pa.Table) -> dict[str, pa.ChunkedArray]:
    """The stored key shows which flows detection reversed."""
    is_reversed = flows["pair_key"].to_numpy() != compute_pair_keys(flows["src_ip"], flows["dst_ip"])
    swaps = (("src_ip", "dst_ip"), ("dst_ip", "src_ip"), ("dst_port", "src_port"))
    oriented = {name: pc.if_else(is_reversed, flows[other], flows[name]) for name, other in swaps}
    return oriented | {"protocol": flows["protocol"]}


def _identify_conversations(rows: pa.Table | dict[str, pa.ChunkedArray]) -> pa.ChunkedArray:
    fields = (rows[name].cast(pa.string()) for name in ("src_ip", "dst_ip", "dst_port", "protocol"))
    return pc.binary_join_element_wise(*fields, " ", null_handling="replace")
