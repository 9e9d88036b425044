"""Community ID version 1 with seed 0: https://github.com/corelight/community-id-spec

The reference library takes about a minute per million flows, so only its ICMP tables are used here.
The tests compare the results with it.
"""

import struct
from binascii import b2a_base64
from functools import cache
from hashlib import sha1

import pyarrow as pa
from communityid import icmp, icmp6
lazy import pyarrow.compute as pc

from flowsift.schema.addresses import pack_address
from flowsift.schema.protocols import ICMP, ICMPV6, SCTP, TCP, UDP, get_protocol_number

_pack_protocol_and_ports = struct.Struct("!BxHH").pack


def compute_community_id(
    src_ip: bytes | None,
    src_port: int | None,
    dst_ip: bytes | None,
    dst_port: int | None,
    protocol: int | None,
) -> str | None:
    """Hash packed addresses and ports (for ICMP, type and code). Returns None for an incomplete tuple."""
    if not (src_ip and dst_ip and protocol):
        return None
    if protocol not in (TCP, UDP, SCTP, ICMP, ICMPV6):
        return _hash_tuple(b"".join(sorted([src_ip, dst_ip])) + bytes([protocol, 0]))
    # Meters that do not parse SCTP or ICMP write zeros.
    if src_port is None or dst_port is None or (protocol not in (TCP, UDP) and src_port == dst_port == 0):
        return None
    is_one_way = False
    if protocol in (ICMP, ICMPV6):
        if src_port > 255:  # not an ICMP type
            return None
        tables = icmp if protocol == ICMP else icmp6
        src_port, dst_port, is_one_way = tables.get_port_equivalents(src_port, dst_port)
    if not is_one_way and (src_ip, src_port) > (dst_ip, dst_port):
        src_ip, src_port, dst_ip, dst_port = dst_ip, dst_port, src_ip, src_port
    return _hash_tuple(src_ip + dst_ip + _pack_protocol_and_ports(protocol, src_port, dst_port))


def compute_community_ids(connections: pa.Table) -> pa.ChunkedArray:
    """Return, per row of a connection table, the log's Community ID or else a computed one."""
    if not connections["community_id"].null_count:
        return connections["community_id"]
    pack, get_number = cache(pack_address), cache(get_protocol_number)
    columns = connections.select(["src_ip", "src_port", "dst_ip", "dst_port", "protocol"]).to_pydict()
    computed = [
        compute_community_id(
            pack(src_ip), src_port, pack(dst_ip), dst_port, get_number(protocol, ":" in (src_ip or ""))
        )
        for src_ip, src_port, dst_ip, dst_port, protocol in zip(*columns.values(), strict=True)
    ]
    return pc.coalesce(connections["community_id"], pa.array(computed, pa.string()))


def _hash_tuple(packed_tuple: bytes) -> str:
    digest = sha1(b"\0\0" + packed_tuple, usedforsecurity=False).digest()
    return "1:" + b2a_base64(digest, newline=False).decode()
