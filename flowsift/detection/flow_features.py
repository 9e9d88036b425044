"""What detection reads from a single flow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import duckdb

# A sensor that missed the handshake may take the server for the initiator. The ports show the mistake.
IS_REVERSED = """coalesce(dst_port >= 32768 AND (
    state = 'unknown' AND src_port < 32768 AND (src_packets > 4 OR src_port < 1024)
    OR state = 'no_reply' AND protocol = 'udp' AND src_port < 1024 AND src_packets <= 10), false)"""
INITIATOR = f"if({IS_REVERSED}, dst_ip, src_ip)"
MAX_PROBE_PACKETS = 10
MIN_BURST_PACKETS_PER_SECOND = 300
MAX_COUNT = 1e12  # bounds a corrupt counter, so that sums cannot overflow

_SWAPPED_COLUMNS = ", ".join(
    f"if(is_reversed, {other}_{name}, {side}_{name}) AS {side}_{name}"
    for name in ("ip", "port", "packets", "bytes", "local")
    for side, other in (("src", "dst"), ("dst", "src"))
)
_ORIENTED = f"""
SELECT * REPLACE ({_SWAPPED_COLUMNS},
    if(is_reversed, NULL, dns_resolved) AS dns_resolved)
FROM (
    -- Choosing between two hashes is much cheaper than swapping the addresses first.
    SELECT *, {IS_REVERSED} AS is_reversed, contains(src_ip, ':') AS is_ipv6,
        if(is_reversed, hash(dst_ip, src_ip, src_port, protocol), hash(src_ip, dst_ip, dst_port, protocol))
            AS conversation_id
    FROM flows)
"""
_FEATURES = f"""
WITH described AS (
    SELECT *,
        epoch_ms(start_time) AS start_ms,
        (least(coalesce(duration, 0), 1e9) * 1000)::BIGINT AS duration_ms,
        greatest(sampling_rate, 1)::DOUBLE AS scale,
        coalesce(state IN ('no_reply', 'rejected'), false) AS is_unanswered,
        -- Headers and options take up to 66 bytes a packet, and IPv6 adds 20.
        if(is_ipv6, 86, 66)::DOUBLE AS header_bytes,
        coalesce(if(protocol = 'tcp',
            scale = 1 AND src_bytes <= header_bytes * src_packets
                AND coalesce(dst_bytes <= header_bytes * dst_packets, true),
            is_unanswered OR protocol LIKE '%icmp'), is_unanswered) AS is_empty
    FROM ({_ORIENTED})
)
SELECT conversation_id, start_ms, start_ms + duration_ms AS end_ms, duration_ms,
    hash(conversation_id, start_time, src_port, duration, src_bytes, dst_bytes, flow_id) AS flow_hash,
    is_unanswered AND is_empty AS is_failed,
    is_empty AND coalesce(src_packets, 0) <= {MAX_PROBE_PACKETS} AS is_probe,
    coalesce(state = 'established', false) AS is_established,
    is_established OR coalesce(dst_packets > 0, false) AND NOT is_unanswered AS is_answered,
    least(coalesce(src_bytes, 0) * scale, {MAX_COUNT})::BIGINT AS sent_bytes,
    least(coalesce(dst_bytes, 0) * scale, {MAX_COUNT})::BIGINT AS received_bytes,
    sent_bytes + received_bytes AS flow_bytes,
    if(src_packets * scale >= {MIN_BURST_PACKETS_PER_SECOND} * greatest(duration, 2)
            AND src_packets >= 20 AND coalesce(dst_packets, 0) < src_packets / 50,
        least(src_packets * scale, {MAX_COUNT})::BIGINT, 0) AS burst_packets,
    src_local, dst_local, dns_resolved, is_reversed
FROM described
"""


def compute_flow_features(engine: duckdb.DuckDBPyConnection, flows: pa.Table) -> pa.Table:
    """Return a row per distinct flow, whose index in `flows` is the low half of its `sample_key`."""
    features = _query_in_order(engine, flows, _FEATURES)
    hashes = features["flow_hash"].to_numpy()
    # The extremes of `sample_key` pick two rows by content, preferring a service for the maximum.
    has_service = flows["service"].is_valid().to_numpy().astype(np.uint64)
    row_indices = np.arange(len(flows), dtype=np.uint64)
    added_columns = {
        "sample_key": pa.array(has_service << 63 | hashes >> 33 << 32 | row_indices),
        "domain": pc.if_else(features["is_reversed"], None, flows["domain"]),
        "predicted_class": flows["predicted_class"],
    }
    for name, column in added_columns.items():
        features = features.append_column(name, column)
    # Sorting hashes is far cheaper than DISTINCT, and most input has no duplicates.
    if np.diff(np.sort(hashes)).all():
        return features
    is_first = np.zeros(len(flows), bool)
    is_first[np.unique(hashes, return_index=True)[1]] = True
    return features.filter(is_first)


def orient_flows(engine: duckdb.DuckDBPyConnection, flows: pa.Table) -> pa.Table:
    """Return the conversation keys of `flows`, in order, with the initiator as the source."""
    return _query_in_order(engine, flows, f"SELECT src_ip, dst_ip, dst_port, protocol FROM ({_ORIENTED})")


def _query_in_order(engine: duckdb.DuckDBPyConnection, flows: pa.Table, query: str) -> pa.Table:
    engine.register("flows", flows)
    engine.execute("SET preserve_insertion_order = true")
    return engine.sql(query).to_arrow_table()
