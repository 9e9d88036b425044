"""Match columns of IP addresses against CIDR networks.

An encoded address is a length byte followed by the packed address. Each network is therefore a range
of byte strings, and no IPv4 address falls inside an IPv6 network.
"""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network, IPv6Network

import numpy as np
import pyarrow as pa

from flowsift.schema.addresses import get_network_range, make_address_sort_key, pack_address
from flowsift.schema.parsing import factorize_column

type Network = IPv4Network | IPv6Network

ADDRESS_DTYPE = "S17"


def encode_addresses(addresses: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Encode a string column. A value that is not an IP address is in no network."""
    if isinstance(addresses, pa.ChunkedArray):
        addresses = addresses.combine_chunks()
    values, codes = factorize_column(addresses)
    return np.array([make_address_sort_key(pack_address(value)) for value in values], ADDRESS_DTYPE)[codes]


def encode_networks(networks: Sequence[Network]) -> np.ndarray:
    """Return the first and last encoded address of each network, with shape (networks, 2)."""
    return np.array([get_network_range(network) for network in networks], ADDRESS_DTYPE).reshape(-1, 2)


def is_in_network(addresses: np.ndarray, network: Network) -> np.ndarray:
    """Return a mask of the encoded `addresses` that `network` contains."""
    first, last = get_network_range(network)
    return (addresses >= first) & (addresses <= last)


def find_network_members(addresses: np.ndarray, bounds: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index of each network in `bounds` that contains encoded `addresses`, and their indices."""
    order = addresses.argsort()
    sorted_addresses = addresses[order]
    starts = sorted_addresses.searchsorted(bounds[:, 0])
    ends = sorted_addresses.searchsorted(bounds[:, 1], "right")
    for index in np.flatnonzero(starts < ends).tolist():
        yield index, order[starts[index] : ends[index]]


def match_networks(addresses: np.ndarray, networks: Sequence[Network]) -> np.ndarray:
    """Return, per encoded address, the index of the narrowest network that contains it, or -1."""
    members = dict(find_network_members(addresses, encode_networks(networks)))
    matches = np.full(len(addresses), -1)
    for index in sorted(members, key=lambda index: networks[index].prefixlen):
        matches[members[index]] = index
    return matches
