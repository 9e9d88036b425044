"""The mapping of CICFlowMeter's flows to records."""

from typing import Any

import numpy as np
lazy import pyarrow.compute as pc

from flowsift.schema.batch import FlowBatch
from flowsift.schema.parsing import NumericColumns
from flowsift.schema.protocols import TCP
from flowsift.schema.record_mapping import ESTABLISHED, REJECTED, UNKNOWN, get_state_names, infer_state_codes

RECORD_NAMES = """
    flow_duration flow_packets_s destination_port protocol total_fwd_packets total_backward_packets
    total_length_of_fwd_packets total_length_of_bwd_packets fwd_header_length bwd_header_length
    syn_flag_count rst_flag_count
""".split()
IPV4_HEADER_BYTES, IPV6_HEADER_BYTES, MAX_TRANSPORT_HEADER_BYTES = 20, 40, 60


def infer_microseconds_per_tick(numbers: NumericColumns) -> np.ndarray:
    """Meters use different units of time; `flow_packets_s` implies each flow's."""
    packets = numbers["total_fwd_packets"] + numbers["total_backward_packets"]
    ticks_per_second = numbers["flow_duration"] * numbers["flow_packets_s"] / packets
    unit_exponent = np.round(np.log10(ticks_per_second) / 3)
    return np.where(np.isin(unit_exponent, (0, 1, 3)), 1000.0 ** (2 - unit_exponent), 1)


@np.errstate(all="ignore")
def map_records(flows: FlowBatch) -> dict[str, Any]:
    numbers, _ = flows.get_field_values()
    is_ipv6 = pc.match_substring(flows.get_string_column("src_ip"), ":").fill_null(False)
    ip_header_bytes = np.where(is_ipv6.to_numpy(zero_copy_only=False), IPV6_HEADER_BYTES, IPV4_HEADER_BYTES)
    protocols = flows.get_string_column("protocol")
    columns = {
        "duration": numbers["flow_duration"] * infer_microseconds_per_tick(numbers) / 1e6,
        "protocol": pc.if_else(pc.equal(protocols, "0"), None, protocols),
        "src_packets": numbers["total_fwd_packets"],
        "dst_packets": numbers["total_backward_packets"],
        "state": get_state_names(_compute_state_codes(numbers)),
    }
    for side, direction in (("src", "fwd"), ("dst", "bwd")):
        packets, header_bytes = columns[f"{side}_packets"], numbers[f"{direction}_header_length"]
        total = numbers[f"total_length_of_{direction}_packets"] + header_bytes + ip_header_bytes * packets
        # The header length overflows in the published data sets.
        is_valid = (header_bytes >= 0) & (header_bytes <= MAX_TRANSPORT_HEADER_BYTES * packets)
        columns[f"{side}_bytes"] = np.where(is_valid, total, np.nan)
    return columns


def _compute_state_codes(numbers: NumericColumns) -> np.ndarray:
    codes = infer_state_codes(numbers["total_fwd_packets"], numbers["total_backward_packets"])
    # The original meter's flag counts are unreliable, so a short reply without flags proves nothing.
    is_short_reply = (
        (numbers["protocol"] == TCP) & (codes == ESTABLISHED) & (numbers["total_backward_packets"] == 1)
    )
    is_reset = (numbers["rst_flag_count"] > 0) & (numbers["syn_flag_count"] == numbers["total_fwd_packets"])
    return np.where(
        is_short_reply, np.where(is_reset & (numbers["total_fwd_packets"] == 1), REJECTED, UNKNOWN), codes
    )
