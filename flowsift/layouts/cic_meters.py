"""Identify the tool that wrote a CICFlowMeter record, from its values.

The Java tool's packet lengths count payload (`BasicFlow.addPacket`), and the Python tool's count whole
frames (`PacketLength.get_packet_length`). Column names cannot decide: they are often normalised.
"""

from collections.abc import Mapping

import numpy as np

# Manifests store these names.
JAVA_METER = "cicflowmeter-java"
PYTHON_METER = "cicflowmeter-python"
MIN_FRAME_BYTES = 28  # IPv4 and UDP headers, without a link layer


def detect_meters(numbers: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return, by meter, a mask of the rows that only it can write. Other rows are in neither mask."""
    packet_count, byte_count = numbers["total_fwd_packets"], numbers["total_length_of_fwd_packets"]
    mean, average = numbers["packet_length_mean"], numbers["average_packet_size"]
    # The Java tool adds the first packet twice to one of these; the Python tool computes both alike.
    mean_difference = np.abs(mean - average)
    has_java_values = (
        (mean_difference > 1e-6 * mean)
        | (numbers["init_win_bytes_forward"] < 0)
        | ~np.isnan(numbers["total_tcp_flow_time"])  # a column of the corrected Java tool
    )
    has_frame_lengths = numbers["min_packet_length"] >= MIN_FRAME_BYTES
    # A packet without payload has length 0 in the Java tool, whose count omits the first data packet.
    counts_headers = (numbers["act_data_pkt_fwd"] < packet_count - 1) & (
        np.abs(numbers["fwd_packet_length_mean"] * packet_count - byte_count) <= 1e-4 * byte_count
    )
    # The Python tool copies the totals to the subflow columns.
    has_python_values = (mean_difference <= 1e-6 * mean) & (numbers["subflow_fwd_bytes"] == byte_count)
    is_python = has_frame_lengths & (counts_headers | (has_python_values & ~has_java_values))
    is_java = (has_java_values | (numbers["min_packet_length"] < MIN_FRAME_BYTES)) & ~is_python
    return {JAVA_METER: is_java, PYTHON_METER: is_python}


def infer_meter(deciles: Mapping[str, list[float]]) -> str:
    """Infer the meter from the training data's distinct deciles by feature. Returns "" if undecidable."""
    minimums, means = deciles.get("min_packet_length"), deciles.get("packet_length_mean")
    if not minimums:
        return ""
    if minimums[0] < MIN_FRAME_BYTES:
        return JAVA_METER
    averages = deciles.get("average_packet_size")
    if not means or not averages:
        return ""
    return PYTHON_METER if means == averages and "total_tcp_flow_time" not in deciles else JAVA_METER
