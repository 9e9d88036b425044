"""Endpoints and connections, parsed from the text of a flow record."""

from dataclasses import dataclass

from flowsift.schema.addresses import pack_address, parse_address
from flowsift.schema.community_id import compute_community_id
from flowsift.schema.protocols import ICMP, ICMPV6, PROTOCOL_NAMES, get_protocol_number


@dataclass(frozen=True, slots=True)
class Endpoint:
    address: str
    ip_version: int | None  # None for a host name
    port: int | None

    @classmethod
    def parse(cls, address: str | None, port: int | None) -> Endpoint | None:
        if not address:
            return None
        text, _, ip_version = parse_address(address)
        return cls(text, ip_version, port)

    @property
    def is_ip(self) -> bool:
        return self.ip_version is not None


@dataclass(frozen=True, slots=True)
class Connection:
    """For ICMP, the two ports hold the message's type and code."""

    source: Endpoint | None
    destination: Endpoint | None
    protocol: str | None

    @property
    def ip_version(self) -> int | None:
        return self.source.ip_version if self.source else None

    @property
    def protocol_number(self) -> int | None:
        return get_protocol_number(self.protocol, self.ip_version == 6)

    @property
    def protocol_name(self) -> str | None:
        if self.protocol is None:
            return None
        source_name = None if self.protocol.isdigit() else self.protocol.lower()
        number = self.protocol_number
        return PROTOCOL_NAMES.get(number, source_name) if number else source_name

    def get_port(self, endpoint: Endpoint) -> int | None:
        return None if self.protocol_number in (ICMP, ICMPV6) else endpoint.port

    def compute_community_id(self) -> str | None:
        source, destination = self.source, self.destination
        if not (source and destination):
            return None
        src_ip, dst_ip = pack_address(source.address), pack_address(destination.address)
        return compute_community_id(src_ip, source.port, dst_ip, destination.port, self.protocol_number)
