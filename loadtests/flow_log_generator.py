"""Write simulated flow logs of any size in each text format. They measure speed, never accuracy."""

from pathlib import Path
from typing import NamedTuple

import duckdb

# Rows 2n and 2n + 1 of a one-directional format are the two directions of connection n.
CONNECTIONS = """
    SELECT i, n, 1700000000 + n / 500 AS ts, (hash(n, 1) % 3000000) / 1e6 AS duration,
        make_timestamp((ts * 1e6)::BIGINT) AS start_time,
        make_timestamp(((ts + duration) * 1e6)::BIGINT) AS end_time,
        'C' || md5(n::VARCHAR)[:17] AS uid,
        format('10.0.{{}}.{{}}', hash(n, 2) % 8, hash(n, 3) % 250) AS client,
        hash(n, 4) % (1 + hash(n, 5) % 20000) AS server_index,
        format('198.18.{{}}.{{}}', server_index // 250, server_index % 250) AS server,
        32768 + hash(n, 6) % 28000 AS client_port, [53, 80, 443, 443][1 + n % 4] AS server_port,
        i % {rows_per_flow} = 1 AS is_reply,
        if(is_reply, server, client) AS src, if(is_reply, server_port, client_port) AS sport,
        if(is_reply, client, server) AS dst, if(is_reply, client_port, server_port) AS dport,
        if(server_port = 53, 'udp', 'tcp') AS protocol, if(server_port = 53, 17, 6) AS protocol_number,
        1 + hash(i, 7) % 40 AS packets, packets * (60 + hash(i, 8) % 900) AS bytes,
        1 + hash(i, 9) % 40 AS reply_packets, reply_packets * (60 + hash(i, 10) % 900) AS reply_bytes
    FROM (SELECT range AS i, range // {rows_per_flow} AS n FROM range({row_count}))
"""
ZEEK = """
    ts, uid, src AS "id.orig_h", sport AS "id.orig_p", dst AS "id.resp_h", dport AS "id.resp_p",
    protocol AS proto, if(dport = 53, 'dns', 'ssl') AS service, duration, bytes - 40 * packets AS orig_bytes,
    reply_bytes - 40 * reply_packets AS resp_bytes, 'SF' AS conn_state, true AS local_orig,
    false AS local_resp,
    0 AS missed_bytes, if(dport = 53, 'Dd', 'ShADadFf') AS history, packets AS orig_pkts,
    bytes AS orig_ip_bytes,
    reply_packets AS resp_pkts, reply_bytes AS resp_ip_bytes
"""
SURICATA = """
    strftime(end_time, '%Y-%m-%dT%H:%M:%S.%f+0000') AS timestamp, hash(n) >> 13 AS flow_id,
    'flow' AS event_type,
    src AS src_ip, sport AS src_port, dst AS dest_ip, dport AS dest_port, upper(protocol) AS proto,
    if(dport = 53, 'dns', 'tls') AS app_proto,
    {pkts_toserver: packets, pkts_toclient: reply_packets, bytes_toserver: bytes, bytes_toclient: reply_bytes,
     start: strftime(start_time, '%Y-%m-%dT%H:%M:%S.%f+0000'), "end": timestamp, age: duration::INT,
     state: 'closed', reason: 'timeout', alerted: false} AS flow,
    {tcp_flags: '1b', tcp_flags_ts: '1b', tcp_flags_tc: '1b', syn: true, ack: true, state: 'closed'} AS tcp
"""
AWS = """
    2 AS version, '123456789010' AS "account-id", 'eni-0a1b2c3d' AS "interface-id", src AS srcaddr,
    dst AS dstaddr, sport AS srcport, dport AS dstport, protocol_number AS protocol, packets, bytes,
    ts::BIGINT AS start, (ts + duration)::BIGINT AS "end", 'ACCEPT' AS action, 'OK' AS "log-status"
"""
GCP = """
    uid AS insertId,
    {bytes_sent: bytes::VARCHAR, packets_sent: packets::VARCHAR, reporter: if(is_reply, 'DEST', 'SRC'),
     connection: {dest_ip: dst, dest_port: dport, protocol: protocol_number, src_ip: src, src_port: sport},
     start_time: strftime(start_time, '%Y-%m-%dT%H:%M:%S.%f123Z'),
     end_time: strftime(end_time, '%Y-%m-%dT%H:%M:%S.%f123Z'),
     src_vpc: {project_id: 'example', subnetwork_name: 'default', vpc_name: 'default'}} AS jsonPayload,
    'projects/example/logs/compute.googleapis.com%2Fvpc_flows' AS logName,
    strftime(end_time, '%Y-%m-%dT%H:%M:%S.%fZ') AS timestamp
"""
GOFLOW2 = """
    'IPFIX' AS type, epoch_ns(end_time) AS time_received_ns, i AS sequence_num, 0 AS sampling_rate,
    '192.0.2.1' AS sampler_address, epoch_ns(start_time) AS time_flow_start_ns,
    epoch_ns(end_time) AS time_flow_end_ns, bytes, packets, src AS src_addr, dst AS dst_addr, 'IPv4' AS etype,
    upper(protocol) AS proto, sport AS src_port, dport AS dst_port, 1 + is_reply::INT AS in_if, 0 AS out_if
"""
NFDUMP = """
    strftime(start_time, '%Y-%m-%d %H:%M:%S') AS ts, strftime(end_time, '%Y-%m-%d %H:%M:%S') AS te,
    round(duration, 3) AS td, src AS sa, dst AS da, sport AS sp, dport AS dp, upper(protocol) AS pr,
    if(protocol = 'tcp', '...AP.SF', '........') AS flg, 0 AS fwd, 0 AS stos, packets AS ipkt, bytes AS ibyt,
    0 AS opkt, 0 AS obyt, 1 + is_reply::INT AS "in", 0 AS "out", '192.0.2.1' AS ra, 1 AS exid,
    strftime(end_time, '%Y-%m-%d %H:%M:%S.%g') AS tr
"""
ARGUS = """
    strftime(start_time, '%Y/%m/%d %H:%M:%S.%f') AS StartTime, duration AS Dur, protocol AS Proto,
    src AS SrcAddr, sport AS Sport, '   ->' AS Dir, dst AS DstAddr, dport AS Dport,
    if(protocol = 'tcp', 'FSPA_FSPA', 'CON') AS State, 0 AS sTos, 0 AS dTos,
    packets + reply_packets AS TotPkts,
    bytes + reply_bytes AS TotBytes, bytes AS SrcBytes, packets AS SrcPkts
"""
NFDUMP_JSON = """
    'FLOW' AS type, 0 AS sampled, 1 AS export_sysid, strftime(start_time, '%Y-%m-%dT%H:%M:%S.%g') AS first,
    strftime(end_time, '%Y-%m-%dT%H:%M:%S.%g') AS last, last AS received, packets AS in_packets,
    bytes AS in_bytes, protocol_number AS proto, if(protocol = 'tcp', '...AP.SF', '........') AS tcp_flags,
    sport AS src_port, dport AS dst_port, src AS src4_addr, dst AS dst4_addr, 1 + is_reply::INT AS input_snmp
"""
ECS = """
    strftime(start_time, '%Y-%m-%dT%H:%M:%S.%fZ') AS "@timestamp", {version: '8.11.0'} AS ecs,
    {ip: src, port: sport, packets: packets, bytes: bytes} AS source,
    {ip: dst, port: dport, packets: reply_packets, bytes: reply_bytes} AS destination,
    {transport: protocol} AS network, {kind: 'event', duration: (duration * 1e9)::BIGINT} AS event
"""
AZURE = """
    strftime(max(end_time), '%Y-%m-%dT%H:%M:%S.%fZ') AS time, '000D3A000001' AS macAddress,
    {flows: [{aclID: 'example', flowGroups: [{rule: 'AllowInternetOutBound', flowTuples: list(concat_ws(
        ',', epoch_ms(end_time), src, dst, sport, dport, protocol_number, 'O', 'E', 'NX',
        packets, bytes, reply_packets, reply_bytes) ORDER BY i)}]}]} AS flowRecords
"""


class LogFormat(NamedTuple):
    columns: str
    delimiter: str | None  # None for JSON Lines
    rows_per_flow: int = 1
    grouping: str = ""  # SQL clauses that put several rows on one line


LOG_FORMATS = frozendict(
    {
        "zeek-tsv": LogFormat(ZEEK, "\t"),
        "zeek-json": LogFormat(ZEEK, None),
        "suricata": LogFormat(SURICATA, None),
        "aws-vpc": LogFormat(AWS, " ", 2),
        "gcp-vpc": LogFormat(GCP, None, 2),
        "goflow2": LogFormat(GOFLOW2, None, 2),
        "nfdump-csv": LogFormat(NFDUMP, ",", 2),
        "nfdump-json": LogFormat(NFDUMP_JSON, None, 2),
        "ecs": LogFormat(ECS, None),
        "azure": LogFormat(AZURE, None, grouping="GROUP BY i // 500 ORDER BY i // 500"),
        "argus": LogFormat(ARGUS, ","),
    }
)


def write_flow_log(log_format: LogFormat, row_count: int, path: Path) -> None:
    connections = CONNECTIONS.format(row_count=row_count, rows_per_flow=log_format.rows_per_flow)
    options = f"FORMAT csv, DELIMITER '{log_format.delimiter}'" if log_format.delimiter else "FORMAT json"
    with duckdb.connect() as engine:
        engine.execute("SET enable_progress_bar = false")
        query = f"SELECT {log_format.columns} FROM ({connections}) {log_format.grouping}"
        engine.execute(f"COPY ({query}) TO ? ({options})", [str(path)])
