"""Decide which addresses are local, which gives each conversation its direction."""

from collections.abc import Sequence
from ipaddress import ip_network

import numpy as np
import pyarrow as pa
lazy import duckdb

from flowsift.schema.cidr import Network, encode_addresses, match_networks

# `ipaddress.is_private` also covers the documentation ranges, which stand for Internet hosts in examples.
PRIVATE_NETWORKS = tuple(
    map(
        ip_network,
        "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 198.18.0.0/15 fc00::/7".split(),
    )
)
LINK_NETWORKS = tuple(map(ip_network, "0.0.0.0/8 127.0.0.0/8 169.254.0.0/16 ::/127 fe80::/10".split()))
MULTICAST_NETWORKS = tuple(map(ip_network, ["224.0.0.0/3", "ff00::/8"]))
MIN_MONITORED_HOST_PEERS = 10


def classify_addresses(
    engine: duckdb.DuckDBPyConnection, local_networks: Sequence[Network]
) -> tuple[pa.Table, np.ndarray, str]:
    """Return the addresses of `aggregates` with their locality, their encoding, and what was assumed."""
    addresses = engine.sql("""
        SELECT address, coalesce(bool_or(is_flagged), false) AS is_flagged FROM (
            SELECT src_ip AS address, src_local AS is_flagged FROM aggregates
            UNION ALL SELECT dst_ip, dst_local FROM aggregates
        ) GROUP BY address
    """).to_arrow_table()
    encoded = encode_addresses(addresses["address"])
    is_multicast = match_networks(encoded, MULTICAST_NETWORKS) >= 0
    # Naming only a public range must not turn the hosts behind it into outsiders.
    names_private_network = any(
        network.overlaps(private) for network in local_networks for private in PRIVATE_NETWORKS
    )
    private_networks = () if names_private_network else PRIVATE_NETWORKS
    is_local = match_networks(encoded, (*local_networks, *private_networks, *LINK_NETWORKS)) >= 0
    sources = [*map(str, local_networks), *(["private ranges"] if private_networks else [])]
    if not local_networks:
        is_flagged = addresses["is_flagged"].to_numpy() & ~is_local & ~is_multicast
        is_local |= is_flagged
        sources += ["addresses that the sensor marks as local"] if is_flagged.any() else []
        remote_addresses = addresses.filter(~is_local & ~is_multicast)
        if monitored_host := _find_monitored_host(engine, remote_addresses):
            is_local |= addresses["address"].to_numpy() == monitored_host
            sources.append(
                f"{monitored_host}, which takes part in most conversations between other addresses"
            )
    table = pa.table({"address": addresses["address"], "is_local": is_local, "is_multicast": is_multicast})
    return table, encoded, "; ".join(sources)


def _find_monitored_host(engine: duckdb.DuckDBPyConnection, remote_addresses: pa.Table) -> str | None:
    """A capture of one public host has that host at one end of nearly every conversation."""
    engine.register("remote_addresses", remote_addresses)
    rows = engine.sql(f"""
        WITH pairs AS (
            SELECT DISTINCT least(src_ip, dst_ip) AS one, greatest(src_ip, dst_ip) AS other FROM aggregates
            WHERE src_ip IN (SELECT address FROM remote_addresses)
                AND dst_ip IN (SELECT address FROM remote_addresses)
        )
        SELECT address FROM (SELECT unnest([one, other]) AS address FROM pairs) GROUP BY address
        HAVING count(*) >= {MIN_MONITORED_HOST_PEERS} AND count(*) >= 0.9 * (SELECT count(*) FROM pairs)
    """).fetchall()
    return min(rows)[0] if rows else None
