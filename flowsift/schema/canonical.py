"""The canonical flow: one bidirectional connection, in the same fields and units for every sensor.

`src` is the side that opened the connection. What a source does not record is null, never 0.
"""

import pyarrow as pa

FLOW_SCHEMA = pa.schema(
    [
        ("start_time", pa.timestamp("us", "UTC")),
        ("duration", pa.float64()),  # seconds
        ("src_ip", pa.string()),  # in the form that `ipaddress` prints
        ("src_port", pa.int32()),  # null for protocols without ports, such as ICMP
        ("dst_ip", pa.string()),
        ("dst_port", pa.int32()),
        ("protocol", pa.string()),  # lower-case IANA name
        ("src_packets", pa.int64()),  # sent by that side, as recorded: not scaled by sampling_rate
        ("dst_packets", pa.int64()),
        ("src_bytes", pa.int64()),  # from the IP header on
        ("dst_bytes", pa.int64()),
        ("state", pa.string()),  # established, no_reply, rejected or unknown
        ("service", pa.string()),  # the application protocol that the sensor recognised
        ("domain", pa.string()),  # the name of dst_ip, from TLS, HTTP or DNS
        ("sensor", pa.string()),
        ("flow_id", pa.string()),  # the sensor's own identifier
        ("sampling_rate", pa.int32()),  # one packet in this many was counted
        ("src_local", pa.bool_()),  # whether the sensor marks the address as local
        ("dst_local", pa.bool_()),
        ("dns_resolved", pa.bool_()),  # whether a DNS answer gave dst_ip earlier; null without a DNS log
    ]
)
