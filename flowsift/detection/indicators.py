"""The user's lists of malicious addresses, networks and domains. Nothing is fetched from the network."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path

import numpy as np
import pyarrow as pa
lazy import duckdb

from flowsift.errors import FlowsiftError
from flowsift.schema.cidr import Network, match_networks

DOMAIN = re.compile(r"(?:[a-z0-9_-]{1,63}\.)+[a-z][a-z0-9-]{1,62}")
HOSTS_FILE_ADDRESSES = ("0.0.0.0", "127.0.0.1", "::", "::1", "255.255.255.255")
MIN_PREFIX_LENGTH = 4  # a wider network, such as 0.0.0.0/0, would match all traffic


@dataclass(frozen=True)
class Indicators:
    networks: tuple[Network, ...] = ()
    domains: tuple[str, ...] = ()


def parse_indicators(lines_by_path: Iterable[tuple[Path, Iterable[str]]]) -> Indicators:
    """Take the first address, network or domain of each line. Only a first line may lack one, as a header."""
    networks: set[Network] = set()
    domains: set[str] = set()
    for path, lines in lines_by_path:
        entries = [(number, text) for number, line in enumerate(lines, 1) if (text := _strip_comment(line))]
        for position, (line_number, text) in enumerate(entries):
            values = (
                _parse_value(cell) for cell in re.split(r"[\s,;|]+", text) if cell not in HOSTS_FILE_ADDRESSES
            )
            value = next(filter(None, values), None)
            if isinstance(value, str):
                domains.add(value)
            elif value and value.prefixlen >= MIN_PREFIX_LENGTH:
                networks.add(value)
            elif value or not (position == 0 < len(entries) - 1 or text.split()[0] in HOSTS_FILE_ADDRESSES):
                raise FlowsiftError(
                    f"{path}, line {line_number}: {text[:80]!r} is not an indicator; expected an IP address, "
                    f"a network with a prefix length of at least {MIN_PREFIX_LENGTH}, or a domain"
                )
    return Indicators(tuple(sorted(networks, key=str)), tuple(sorted(domains)))


def _strip_comment(line: str) -> str:
    return re.split(r"^\s*[;!]|(?:^|\s)#", line, maxsplit=1)[0].strip(" \t\r\n,;")


def _parse_value(cell: str) -> Network | str | None:
    """Reports defang indicators, and feeds write them as URLs or with a port."""
    text = re.sub(r"\[(?:\.|dot)\]|\(\.\)", ".", cell.strip("\"'").lower()).replace("[:]", ":")
    host = re.sub(r"^[a-z]+://([^/@]*@)?|^\*\.|/(?!\d+$).*|(?<=[a-z])/.*", "", text)
    for address in (text, re.sub(r"^\[(.*)\](:\d+)?$|^([^:]*):\d+$", r"\1\3", host)):
        try:
            return ip_network(address, strict=False)
        except ValueError:
            continue
    domain = address.strip(".")
    return domain if DOMAIN.fullmatch(domain) else None


def match_indicators(
    engine: duckdb.DuckDBPyConnection,
    indicators: Indicators,
    addresses: pa.Table,
    encoded_addresses: np.ndarray,
) -> pa.Table:
    """Return `conversation_id` and `indicator` for listed `examined` rows. A domain covers its subdomains."""
    indices = match_networks(encoded_addresses, indicators.networks)
    names = [
        str(network.network_address if network.num_addresses == 1 else network)
        for network in map(indicators.networks.__getitem__, indices[indices >= 0])
    ]
    listed_addresses = addresses.filter(indices >= 0).append_column("indicator", pa.array(names, pa.string()))
    engine.register("listed_addresses", listed_addresses)
    engine.register("listed_domains", pa.table({"indicator": pa.array(indicators.domains, pa.string())}))
    return engine.sql(f"""
        SELECT conversation_id, min(indicator) AS indicator FROM (
            SELECT conversation_id, indicator FROM listed_addresses
            JOIN (SELECT conversation_id, unnest([src_ip, dst_ip]) AS address FROM examined) USING (address)
            UNION ALL SELECT conversation_id, indicator FROM (
                SELECT conversation_id,
                    unnest([array_to_string(labels[i:], '.') FOR i IN range(1, len(labels))]) AS indicator
                FROM (SELECT conversation_id,
                    string_split(rtrim(split_part(lower(unnest(domains)), ':', 1), '.'), '.')
                        AS labels
                      FROM examined WHERE {bool(indicators.domains)})
            ) SEMI JOIN listed_domains USING (indicator)
        ) GROUP BY ALL
    """).to_arrow_table()
