"""One connection, as Zeek and as Suricata log it."""


def make_conn(**fields):
    return {
        "ts": 1_700_000_000.123456, "uid": "C1", "id.orig_h": "10.0.0.5", "id.orig_p": 40000,
        "id.resp_h": "192.0.2.9", "id.resp_p": 443, "proto": "tcp", "service": "ssl", "duration": 1.5,
        "orig_bytes": 240, "resp_bytes": 780, "conn_state": "SF", "local_orig": True, "local_resp": False,
        "missed_bytes": 0, "history": "ShADadFf", "orig_pkts": 4, "orig_ip_bytes": 400, "resp_pkts": 3,
        "resp_ip_bytes": 900,
    } | fields  # fmt: skip


def make_eve_flow(**fields):
    return {
        "timestamp": "2023-11-14T22:15:00.000000+0000", "flow_id": 1, "event_type": "flow",
        "src_ip": "10.0.0.5", "src_port": 40000, "dest_ip": "192.0.2.9", "dest_port": 443, "proto": "TCP",
        "flow": {
            "pkts_toserver": 4, "pkts_toclient": 3, "bytes_toserver": 456, "bytes_toclient": 942,
            "start": "2023-11-14T22:13:20.123456+0000", "end": "2023-11-14T22:13:21.623456+0000",
            "state": "closed",
        },
        "tcp": {"tcp_flags_ts": "1b", "tcp_flags_tc": "1b", "state": "closed"},
    } | fields  # fmt: skip
