"""Text and binary forms of one IP address."""

import socket
from ipaddress import IPv4Network, IPv6Network


def pack_address(address: str | None) -> bytes | None:
    """Return the 4 or 16 bytes of an IP address, or None for any other text."""
    try:
        return (
            socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)
            if address
            else None
        )
    except OSError, ValueError:
        return None


def parse_address(address: str) -> tuple[str, bytes | None, int | None]:
    """Return an IP address's standard text form, bytes and version. Other text is returned without those."""
    if not (packed := pack_address(address)):
        return address, None, None
    # IPv4 has only one text form.
    return (
        (address, packed, 4) if len(packed) == 4 else (socket.inet_ntop(socket.AF_INET6, packed), packed, 6)
    )


def normalize_address(address: str) -> str | None:
    """Return the standard text form of an IP address, or None for any other text."""
    text, packed, _ = parse_address(address)
    return text if packed else None


def make_address_sort_key(packed: bytes | None) -> bytes:
    """Return at most 17 bytes. The length comes first, so that IPv4 and IPv6 ranges are disjoint."""
    return bytes([len(packed)]) + packed if packed else b""


def get_network_range(network: IPv4Network | IPv6Network) -> tuple[bytes, bytes]:
    return make_address_sort_key(network[0].packed), make_address_sort_key(network[-1].packed)
