"""The names that data sets and SIEMs give to Zeek's and Suricata's columns."""

import math
from contextlib import suppress
from typing import Any

from flowsift.schema.parsing import parse_number
from flowsift.schema.renaming import Renaming, parse_renames

# Each marks the documents of one module. An index with several modules has the `ecs` layout.
ECS_MODULE_COLUMNS = (
    "zeek.session_id",
    "suricata.eve.event_type",
    "netflow.type",
    "aws.vpcflow.version",
    "gcp.vpcflow.reporter",
    "flow.final",
)
ECS_ZEEK_ENDPOINTS = """
    source.ip=id.orig_h source.port=id.orig_p destination.ip=id.resp_h destination.port=id.resp_p
    network.transport=proto network.protocol=service network.community_id=community_id event.duration=duration
"""
SENTINEL_COLUMNS = {  # by the suffix that Log Analytics appends for the type
    "t": "ts",
    "s": "_path uid id.orig_h id.resp_h proto service conn_state history community_id",
    "d": """ts id.orig_p id.resp_p duration orig_bytes resp_bytes missed_bytes orig_pkts orig_ip_bytes
        resp_pkts resp_ip_bytes""",
    "b": "local_orig local_resp",
}
IPV4_HEADER_BYTES, IPV6_HEADER_BYTES, UDP_HEADER_BYTES, TCP_HEADER_BYTES = 20, 40, 8, 20
TCP_TIMESTAMP_BYTES, SYN_OPTION_BYTES = 12, 8


def restore_zeek_record(record: dict[str, Any]) -> None:
    """Undo Elastic's Zeek pipeline, which scales the duration and removes the payload counts."""
    record.setdefault("ts", record.get("@timestamp"))
    log_name = str(record.get("event.dataset", "")).removeprefix("zeek.")
    record.setdefault("_path", "conn" if log_name == "connection" else log_name)
    with suppress(ValueError, OverflowError):  # the reader reports the invalid cell
        if not math.isnan(nanoseconds := parse_number(record.get("duration"))):
            record["duration"] = nanoseconds / 1e9
            record.setdefault("orig_bytes", estimate_payload_bytes(record, "orig"))
            record.setdefault("resp_bytes", estimate_payload_bytes(record, "resp"))


def estimate_payload_bytes(record: dict[str, Any], side: str) -> float:
    """Subtract the headers. For TCP with data this is approximate: options and retransmissions vary."""
    counts = {
        each: (parse_number(record.get(f"{each}_ip_bytes")), parse_number(record.get(f"{each}_pkts")))
        for each in ("orig", "resp")
    }
    byte_count, packet_count = counts[side]
    header_bytes = IPV6_HEADER_BYTES if ":" in str(record.get("id.resp_h")) else IPV4_HEADER_BYTES
    if record.get("proto") != "tcp":  # ICMP's header is as long as UDP's
        return max(byte_count - packet_count * (header_bytes + UDP_HEADER_BYTES), 0)
    data_event, syn_event = ("D", "S") if side == "orig" else ("d", "h")
    history = str(record.get("history"))
    if data_event not in history:
        return 0
    header_bytes += TCP_HEADER_BYTES
    if all(size >= count * (header_bytes + TCP_TIMESTAMP_BYTES) for size, count in counts.values()):
        header_bytes += TCP_TIMESTAMP_BYTES
    return max(byte_count - packet_count * header_bytes - SYN_OPTION_BYTES * (syn_event in history), 1)


def _list_other_modules(column: str) -> tuple[str, ...]:
    return tuple(other for other in ECS_MODULE_COLUMNS if other != column)


ZEEK_RENAMINGS = (
    Renaming(  # Filebeat and Elastic Agent
        ("zeek.connection.state",),
        FILEBEAT_COLUMNS := parse_renames(f"""{ECS_ZEEK_ENDPOINTS}
            zeek.session_id=uid source.packets=orig_pkts source.bytes=orig_ip_bytes
            destination.packets=resp_pkts destination.bytes=resp_ip_bytes zeek.connection.state=conn_state
            zeek.connection.history=history zeek.connection.missed_bytes=missed_bytes
            zeek.connection.icmp.type=id.orig_p zeek.connection.icmp.code=id.resp_p
            zeek.connection.local_orig=local_orig zeek.connection.local_resp=local_resp
        """),
        FILEBEAT_CONFLICTS := ("id.resp_p", *_list_other_modules("zeek.session_id")),
        restore_zeek_record,
    ),
    # The same modules' other logs, which are then skipped
    Renaming(("zeek.session_id",), FILEBEAT_COLUMNS, FILEBEAT_CONFLICTS, restore_zeek_record),
    Renaming(  # Security Onion, whose event.duration is in seconds
        ("connection.state", "client.ip_bytes"),
        parse_renames(f"""{ECS_ZEEK_ENDPOINTS}
            log.id.uid=uid client.bytes=orig_bytes client.packets=orig_pkts client.ip_bytes=orig_ip_bytes
            server.bytes=resp_bytes server.packets=resp_pkts server.ip_bytes=resp_ip_bytes
            connection.state=conn_state connection.history=history connection.bytes.missed=missed_bytes
            connection.local.originator=local_orig connection.local.responder=local_resp
        """),
        ("id.resp_p",),
    ),
    Renaming(  # ToN-IoT
        ("src_ip_bytes", "conn_state"),
        parse_renames("""
            src_ip=id.orig_h src_port=id.orig_p dst_ip=id.resp_h dst_port=id.resp_p src_bytes=orig_bytes
            dst_bytes=resp_bytes src_pkts=orig_pkts dst_pkts=resp_pkts src_ip_bytes=orig_ip_bytes
            dst_ip_bytes=resp_ip_bytes type=detailed_label
        """),
        ("id.resp_p",),
    ),
    Renaming(  # UWF-ZeekData
        ("dest_port_zeek",),
        parse_renames("""
            src_ip_zeek=id.orig_h src_port_zeek=id.orig_p dest_ip_zeek=id.resp_h dest_port_zeek=id.resp_p
        """),
        ("id.resp_p",),
    ),
    Renaming(  # Corelight's tables in Microsoft Sentinel
        ("id_resp_p_d",),
        frozendict(
            (f"{name.replace('.', '_')}_{suffix}", name)
            for suffix, names in SENTINEL_COLUMNS.items()
            for name in names.split()
        ),
        ("id.resp_p",),
    ),
    *(
        Renaming(  # Splunk's CIM. Its bytes_out is not used: it may or may not count headers.
            (port_column, "conn_state", "orig_ip_bytes"),
            parse_renames(f"""
                src_ip=id.orig_h src=id.orig_h src_port=id.orig_p dest_ip=id.resp_h dst_ip=id.resp_h
                dest=id.resp_h {port_column}=id.resp_p transport=proto packets_out=orig_pkts
                packets_in=resp_pkts
            """),
            ("id.resp_p",),
        )
        for port_column in ("dest_port", "dst_port")
    ),
)

SURICATA_RENAMINGS = (
    Renaming(  # Filebeat and Elastic Agent
        ("suricata.eve.event_type",),
        parse_renames("""
            source.ip=src_ip source.port=src_port destination.ip=dest_ip destination.port=dest_port
            network.transport=proto network.protocol=app_proto network.community_id=community_id
            source.packets=flow.pkts_toserver source.bytes=flow.bytes_toserver event.start=flow.start
            destination.packets=flow.pkts_toclient destination.bytes=flow.bytes_toclient event.end=flow.end
        """)
        | {
            f"suricata.eve.{name}": name
            for name in """event_type flow_id icmp_type icmp_code flow.state tcp.state tcp.tcp_flags_ts
                tcp.tcp_flags_tc""".split()
        },
        ("flow.pkts_toserver", *_list_other_modules("suricata.eve.event_type")),
    ),
)
