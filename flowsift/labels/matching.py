"""Find the flows that match label rules."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.labels.fingerprint import compute_fingerprints
from flowsift.labels.rules import LabelRule
from flowsift.schema.batch import FlowBatch
from flowsift.schema.cidr import encode_addresses, encode_networks, find_network_members, is_in_network
from flowsift.schema.community_id import compute_community_ids
from flowsift.schema.connection_view import build_connection_table
from flowsift.schema.parsing import CategoricalColumn
from flowsift.schema.protocols import ICMP, ICMPV6, PROTOCOL_NUMBERS

type Match = tuple[int, np.ndarray]  # a rule's index and the matching row indices


class LabelRuleIndex:
    """Indexes each type of rule, so that matching time barely depends on the number of rules."""

    def __init__(self, rules: Sequence[LabelRule]) -> None:
        self.rules = rules
        self.by_fingerprint: dict[int, list[int]] = defaultdict(list)
        self.by_uid: dict[str, list[int]] = defaultdict(list)
        self.by_community_id: dict[str, list[int]] = defaultdict(list)
        self.address_rules = []
        networks = []
        for index, rule in enumerate(rules):
            if rule.fingerprint is not None:
                self.by_fingerprint[rule.fingerprint].append(index)
            elif rule.uid:
                self.by_uid[rule.uid].append(index)
            elif rule.community_id:
                self.by_community_id[rule.community_id].append(index)
            elif network := rule.address or rule.source or rule.destination:
                self.address_rules.append(index)
                networks.append(network)
        self.bounds = encode_networks(networks)

    def find_matches(self, flows: FlowBatch, fingerprints: np.ndarray | None) -> Iterator[Match]:
        columns = _FlowColumns(flows)
        if self.by_fingerprint:
            yield from _match_values(
                pa.array(compute_fingerprints(flows) if fingerprints is None else fingerprints),
                self.by_fingerprint,
            )
        if self.by_uid:
            yield from _match_values(columns.connections["uid"], self.by_uid)
        if self.by_community_id:
            for index, rows in _match_values(
                compute_community_ids(columns.connections), self.by_community_id
            ):
                yield index, columns.filter_rows(self.rules[index], rows)
        if self.address_rules:
            addresses = np.concatenate([columns.sources, columns.destinations])
            for network_index, members in find_network_members(addresses, self.bounds):
                index, rows = self.address_rules[network_index], members % len(flows)
                yield index, np.unique(columns.filter_rows(self.rules[index], rows))


def _match_values(column: pa.Array | pa.ChunkedArray, rule_indices: dict) -> Iterator[Match]:
    rows = np.flatnonzero(
        pc.is_in(column, pa.array(rule_indices, column.type)).to_numpy(zero_copy_only=False)
    )
    by_value = defaultdict(list)
    for row, value in zip(rows.tolist(), column.take(rows).to_pylist(), strict=True):
        by_value[value].append(row)
    return ((index, np.array(found)) for value, found in by_value.items() for index in rule_indices[value])


class _FlowColumns:
    def __init__(self, flows: FlowBatch) -> None:
        self.flows = flows

    @cached_property
    def connections(self) -> pa.Table:
        return build_connection_table(self.flows)

    @cached_property
    def times(self) -> np.ndarray:
        return self.connections["time"].cast(pa.int64()).to_numpy() / 1e6

    @cached_property
    def sources(self) -> np.ndarray:
        return encode_addresses(self.connections["src_ip"])

    @cached_property
    def destinations(self) -> np.ndarray:
        return encode_addresses(self.connections["dst_ip"])

    @cached_property
    def protocols(self) -> np.ndarray:
        return self._get_text_column("protocol").map_to_array(lambda name: PROTOCOL_NUMBERS.get(name, 0), int)

    @cached_property
    def ports(self) -> np.ndarray:
        return self.connections["dst_port"].to_numpy()

    def _get_text_column(self, role: str) -> CategoricalColumn:
        return CategoricalColumn.from_column(self.connections[role].combine_chunks())

    def filter_rows(self, rule: LabelRule, rows: np.ndarray) -> np.ndarray:
        """Return the `rows` that satisfy the rule's remaining conditions."""
        if rule.has_time_range:
            rows = rows[(self.times[rows] >= rule.start) & (self.times[rows] < rule.end)]
        if rule.source:
            rows = rows[is_in_network(self.sources[rows], rule.source)]
        if rule.destination:
            rows = rows[is_in_network(self.destinations[rows], rule.destination)]
        if rule.port is not None:
            rows = rows[self.ports[rows] == rule.port]
        if rule.protocol:  # Zeek calls both versions of ICMP "icmp"
            expected = (ICMP, ICMPV6) if rule.protocol in (ICMP, ICMPV6) else rule.protocol
            rows = rows[np.isin(self.protocols[rows], expected)]
        return rows
