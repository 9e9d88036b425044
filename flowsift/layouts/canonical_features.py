"""The features of canonical models. Each has the same value for one connection, whichever sensor saw it.

Service names are omitted, because few sensors have them. So are durations: Azure has none, and AWS's times
are those of an aggregation window.
Stored models depend on these definitions.
"""

import numpy as np

from flowsift.layouts.derived_features import categorize_ports
from flowsift.schema.layout_rules import PresenceRule, match_values
from flowsift.schema.parsing import NumericColumns, TextColumns
from flowsift.schema.protocols import PROTOCOLS_WITH_PORTS

# Linux sends an unanswered SYN up to 11 times. A longer unanswered flow is a stream or a flood.
MAX_ATTEMPT_PACKETS = 12


def derive_features(numbers: NumericColumns, texts: TextColumns) -> None:
    _remove_retransmissions(numbers)
    for side in ("src", "dst"):
        packet_counts = np.maximum(numbers[f"{side}_packets"], 1)
        numbers[f"{side}_bytes_per_packet"] = numbers[f"{side}_bytes"] / packet_counts
    for unit in ("packet", "byte"):
        sent, received = numbers[f"src_{unit}s"], numbers[f"dst_{unit}s"]
        numbers[f"src_{unit}_share"] = sent / np.maximum(sent + received, 1)
    texts["port_group"] = categorize_ports(numbers["dst_port"])
    may_have_ports = match_values(texts["protocol"], "", *PROTOCOLS_WITH_PORTS)
    numbers["dst_port"] = np.where(may_have_ports, numbers["dst_port"], 0)


def _remove_retransmissions(numbers: NumericColumns) -> None:
    """Reduce an unanswered attempt to one packet: each sensor splits the retries at its own timeout."""
    packet_counts = numbers["src_packets"]
    is_attempt = (numbers["dst_packets"] == 0) & (packet_counts <= MAX_ATTEMPT_PACKETS)
    divisors = np.where(is_attempt, np.maximum(packet_counts, 1), 1)
    numbers["src_packets"] = packet_counts / divisors
    numbers["src_bytes"] = numbers["src_bytes"] / divisors


def _has_ports(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    return match_values(texts["protocol"], *PROTOCOLS_WITH_PORTS)


def _match_all_rows(numbers: NumericColumns, texts: TextColumns) -> np.ndarray:
    return np.ones(len(texts["protocol"].codes), bool)


# One rule per input field. A model rejects a flow that lacks an input of its features; reading does not.
INPUT_RULES = (
    PresenceRule("dst_port", _has_ports, derived_features=("port_group",)),
    *(PresenceRule(name, _match_all_rows) for name in ("protocol", "state")),
    *(
        PresenceRule(
            f"{side}_{unit}s",
            _match_all_rows,
            derived_features=(f"{side}_bytes_per_packet", f"src_{unit}_share"),
        )
        for unit in ("packet", "byte")
        for side in ("src", "dst")
    ),
)
