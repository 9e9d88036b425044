"""Fill a flow's `domain` and `dns_resolved` from the DNS, TLS and HTTP logs beside it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

lazy from flowsift.connections.hashing import hash_strings

DNS_ANSWER_SCHEMA = pa.schema(
    [
        ("time", pa.timestamp("us", "UTC")),  # of the query
        ("client_ip", pa.string()),
        ("answer_ip", pa.string()),  # one row per address in the answer
        ("domain", pa.string()),  # the name that the client queried, not a CNAME target
    ]
)
SERVER_NAME_SCHEMA = pa.schema([("flow_id", pa.string()), ("domain", pa.string())])  # TLS SNI or HTTP Host


class NameIndex:
    """Built once, then applied to any number of flow batches, from any thread. None means no such log."""

    def __init__(self, dns_answers: pa.Table | None = None, server_names: pa.Table | None = None) -> None:
        self._by_flow = self._by_client = self._by_address = None
        if server_names is not None and len(names := normalize_names(server_names, SERVER_NAME_SCHEMA)):
            self._by_flow = _AsOfIndex(
                hash_strings(names["flow_id"]), np.zeros(len(names), np.int64), names["domain"]
            )
        if dns_answers is not None:
            answers = normalize_names(dns_answers, DNS_ANSWER_SCHEMA)
            times, addresses = get_microseconds(answers["time"]), hash_strings(answers["answer_ip"])
            self._by_address = _AsOfIndex(addresses, times, answers["domain"])
            self._by_client = _AsOfIndex(
                hash_pairs(answers["client_ip"], addresses), times, answers["domain"]
            )

    def fill_names(self, flows: pa.RecordBatch, use_dns: bool = True) -> pa.RecordBatch:
        """Set `domain` to the first of: its value, the flow's server name, the latest earlier DNS answer
        with dst_ip to src_ip, and the latest to any client (such as the site's resolver)."""
        candidates = []
        if self._by_flow:
            candidates.append(
                self._by_flow.find_latest(hash_strings(flows["flow_id"]), np.zeros(len(flows), np.int64))
            )
        if use_dns and self._by_client and self._by_address:
            times, addresses = get_microseconds(flows["start_time"]), hash_strings(flows["dst_ip"])
            candidates.append(self._by_client.find_latest(hash_pairs(flows["src_ip"], addresses), times))
            candidates.append(self._by_address.find_latest(addresses, times))
            is_resolved = pc.if_else(flows["start_time"].is_valid(), candidates[-1].is_valid(), None)
            flows = _replace_column(flows, "dns_resolved", is_resolved)
        return (
            _replace_column(flows, "domain", pc.coalesce(flows["domain"], *candidates))
            if candidates
            else flows
        )


class _AsOfIndex:
    """Maps a key and a time to the key's latest value at or before that time; the last value among ties."""

    def __init__(self, keys: np.ndarray, times: np.ndarray, values: pa.Array) -> None:
        self._keys, key_ranks = np.unique(keys, return_inverse=True)
        self._times, time_ranks = np.unique(times, return_inverse=True)
        positions = key_ranks * len(self._times) + time_ranks
        order = np.argsort(positions, kind="stable")
        self._positions, self._values = positions[order], values.take(order)

    def find_latest(self, keys: np.ndarray, times: np.ndarray) -> pa.Array:
        if not len(self._keys):
            return pa.nulls(len(keys), pa.string())
        key_ranks = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        key_starts = key_ranks * len(self._times)
        indices = (
            np.searchsorted(self._positions, key_starts + np.searchsorted(self._times, times, "right")) - 1
        )
        is_found = (self._keys[key_ranks] == keys) & (indices >= 0) & (self._positions[indices] >= key_starts)
        return self._values.take(pa.array(indices, mask=~is_found))


def normalize_names(table: pa.Table, schema: pa.Schema) -> pa.RecordBatch:
    """Lower-case each name, strip its port and final dot, and drop rows with no name or with an address."""
    table = table.select(schema.names).cast(schema)
    domains = pc.replace_substring_regex(
        pc.utf8_lower(table["domain"]), r"\.?(:\d+)?$", "", max_replacements=1
    )
    is_usable = pc.invert(pc.match_substring_regex(domains, r"^[\d.]*$|:"))
    for name in schema.names:
        if name == "time":
            is_usable = pc.and_(is_usable, table[name].is_valid())
        elif name != "client_ip":
            is_usable = pc.and_(is_usable, pc.not_equal(table[name], ""))
    # Sorted, so that the choice among a key's simultaneous names does not depend on row order.
    table = _replace_column(table, "domain", domains).filter(is_usable).sort_by([("domain", "descending")])
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=schema)


def hash_pairs(clients: pa.Array, address_hashes: np.ndarray) -> np.ndarray:
    return 3 * hash_strings(clients) + address_hashes


def get_microseconds(times: pa.Array) -> np.ndarray:
    return times.cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()


def _replace_column[Rows: (pa.Table, pa.RecordBatch)](rows: Rows, name: str, column: pa.Array) -> Rows:
    return rows.set_column(rows.schema.get_field_index(name), name, column)
