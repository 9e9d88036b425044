"""Integer keys that locate rows in stored files. They are stored, so their definitions never change.

Keys may collide: a lookup returns a superset of the rows.
"""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.connections.query_engine import open_query_engine
from flowsift.detection.flow_features import IS_REVERSED

type KeyRange = tuple[int, int]  # inclusive

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def compute_pair_keys(sources: pa.ChunkedArray, peers: pa.ChunkedArray) -> np.ndarray:
    """The source is the high half, so sorting by key makes a host's rows contiguous."""
    return _hash_texts(sources) << 32 | _hash_texts(peers)


def compute_flow_pair_keys(flows: pa.Table) -> np.ndarray:
    """Return the key of each flow's initiator and responder, as detection orients them."""
    keys = compute_pair_keys(flows["src_ip"], flows["dst_ip"])
    with open_query_engine() as engine:
        engine.execute("SET preserve_insertion_order = true")
        engine.register("flows", flows)
        (is_reversed,) = engine.sql(f"SELECT {IS_REVERSED} FROM flows").fetchnumpy().values()
    return np.where(is_reversed, reverse_pair_keys(keys), keys)


def reverse_pair_keys(pair_keys: np.ndarray) -> np.ndarray:
    return pair_keys << 32 | pair_keys >> 32


def compute_host_keys(addresses: pa.ChunkedArray) -> np.ndarray:
    """Return the high half of the pair keys that have these sources."""
    return _hash_texts(addresses)


def compute_peer_keys(pair_keys: np.ndarray, peers: pa.ChunkedArray) -> np.ndarray:
    """Return the keys of the same sources with other peers, such as domains."""
    return pair_keys >> 32 << 32 | _hash_texts(peers)


def compute_connection_keys(records: pa.Table) -> np.ndarray:
    """Return a key that both directions' records of a 5-tuple share with their flows."""
    has_ports = pc.is_in(records["protocol"], pa.array(["tcp", "udp"])).to_numpy()
    keys = np.zeros(len(records), np.uint64)
    for side in ("src", "dst"):
        ports = records[f"{side}_port"].fill_null(0).to_numpy().clip(0).astype(np.uint64) * has_ports
        endpoints = (_hash_texts(records[f"{side}_ip"]) << 32 | ports) * _MULTIPLIER
        keys += (endpoints ^ endpoints >> 32) * _MULTIPLIER
    return keys


def compute_start_keys(flows: pa.Table) -> np.ndarray:
    """Return a key of `connection_key` and `start_time`. Only flows that share it can be duplicates."""
    starts = flows["start_time"].cast(pa.int64()).fill_null(-1).to_numpy().view(np.uint64)
    return flows["connection_key"].to_numpy() + starts * _MULTIPLIER


def get_host_range(address: str) -> KeyRange:
    first_key = zlib.crc32(address.encode()) << 32
    return first_key, first_key | 0xFFFFFFFF


def list_shard_ranges(shard_count: int) -> list[KeyRange]:
    """`shard_count` is a power of two, so that no host spans two shards."""
    width = 2**64 // shard_count
    return [(index * width, (index + 1) * width - 1) for index in range(shard_count)]


def match_keys(values: pa.ChunkedArray | np.ndarray, keys: pa.ChunkedArray | np.ndarray) -> pa.BooleanArray:
    return pc.is_in(values, pa.array(np.asarray(keys)))


def _hash_texts(texts: pa.ChunkedArray) -> np.ndarray:
    encoded = texts.fill_null("").combine_chunks().dictionary_encode()
    hashes = np.fromiter(map(zlib.crc32, encoded.dictionary.cast(pa.binary()).to_pylist()), np.uint64)
    return hashes[encoded.indices.to_numpy()]
