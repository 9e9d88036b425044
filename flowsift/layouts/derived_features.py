"""Features that flow logs share."""

import numpy as np

from flowsift.schema.parsing import CategoricalColumn, NumericColumns

FIRST_REGISTERED_PORT = 1024
FIRST_DYNAMIC_PORT = 49152
PORT_GROUP_NAMES = frozendict({-1: "", FIRST_REGISTERED_PORT: "registered", FIRST_DYNAMIC_PORT: "dynamic"})
SERVICE_PORTS = (21, 22, 25, 53, 80, 123, 443, 445)  # their protocols have parsers in Zeek and in Suricata


def divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator != 0)


def compute_volume_features(
    duration: np.ndarray, packets: tuple[np.ndarray, np.ndarray], byte_counts: tuple[np.ndarray, np.ndarray]
) -> NumericColumns:
    """Each pair is (from the client, from the server)."""
    total_packets, total_bytes = packets[0] + packets[1], byte_counts[0] + byte_counts[1]
    return {
        "client_bytes_per_packet": divide_or_zero(byte_counts[0], packets[0]),
        "server_bytes_per_packet": divide_or_zero(byte_counts[1], packets[1]),
        "client_packet_share": divide_or_zero(packets[0], total_packets),
        "client_byte_share": divide_or_zero(byte_counts[0], total_bytes),
        "seconds_per_packet": divide_or_zero(duration, total_packets),
        "bytes_per_second": divide_or_zero(total_bytes, duration),
    }


def categorize_ports(ports: np.ndarray) -> CategoricalColumn:
    """Return a category per well-known port, and one each for the registered and dynamic ranges."""
    # minimum maps all dynamic ports to one group, and fmax maps NaN to -1.
    groups = np.minimum(np.fmax(np.floor(ports), -1), FIRST_DYNAMIC_PORT).astype(np.intp)
    groups[(groups > FIRST_REGISTERED_PORT) & (groups < FIRST_DYNAMIC_PORT)] = FIRST_REGISTERED_PORT
    distinct_groups = np.unique(groups) if len(groups) > 1 else groups
    names = [PORT_GROUP_NAMES.get(group, str(group)) for group in distinct_groups.tolist()]
    return CategoricalColumn(names, distinct_groups.searchsorted(groups))
