"""IP protocol numbers and their lower-case IANA names."""

import pyarrow as pa

ICMP, TCP, UDP, ICMPV6, SCTP = 1, 6, 17, 58, 132
PROTOCOL_NAMES = frozendict(
    {
        0: "hopopt", 1: "icmp", 2: "igmp", 4: "ipv4", 6: "tcp", 8: "egp", 17: "udp", 27: "rdp", 33: "dccp",
        41: "ipv6", 43: "ipv6-route", 44: "ipv6-frag", 46: "rsvp", 47: "gre", 50: "esp", 51: "ah",
        58: "ipv6-icmp", 59: "ipv6-nonxt", 60: "ipv6-opts", 88: "eigrp", 89: "ospfigp", 94: "ipip",
        97: "etherip", 103: "pim", 108: "ipcomp", 112: "vrrp", 115: "l2tp", 132: "sctp", 136: "udplite",
        137: "mpls-in-ip",
    }
)  # fmt: skip
PROTOCOLS_WITH_PORTS = ("tcp", "udp", "dccp", "sctp", "udplite")
# By lower-case name or decimal text. It omits 0, which flow meters write for an unknown protocol.
PROTOCOL_NUMBERS = frozendict(
    {name: number for number, name in PROTOCOL_NAMES.items() if number}
    | {"icmp6": ICMPV6, "icmpv6": ICMPV6}
    | {str(number): number for number in range(1, 256)}
)
NON_IP_PROTOCOL = "65535"  # Zeek's `ip_proto` for a connection that is not IP


def normalize_protocol(protocol: str) -> str:
    """Return the lower-case name, or the number of a protocol without a known name."""
    if protocol == NON_IP_PROTOCOL:
        return ""
    if protocol.isdigit() and protocol in PROTOCOL_NUMBERS:
        return PROTOCOL_NAMES.get(PROTOCOL_NUMBERS[protocol], protocol)
    return protocol.lower()


def get_protocol_number(protocol: str | None, is_ipv6: bool = False) -> int | None:
    """Look up a name or a decimal number. `is_ipv6` is needed because Zeek calls ICMPv6 `icmp`."""
    number = PROTOCOL_NUMBERS.get((protocol or "").lower())
    return ICMPV6 if number == ICMP and is_ipv6 else number


def get_protocol_names(numbers: pa.Array) -> pa.Array:
    """Map protocol numbers from 0 to 255 to names. A number outside PROTOCOL_NAMES becomes its digits."""
    return pa.array([PROTOCOL_NAMES.get(number, str(number)) for number in range(256)]).take(numbers)
