"""The CICFlowMeter family: CIC-IDS2017 and its corrected release, 2018, DDoS2019, and the Python tool."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from flowsift.layouts.cic_meters import detect_meters
from flowsift.layouts.cic_records import RECORD_NAMES, infer_microseconds_per_tick, map_records
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, PORT_RANGE, LayoutRules, RowPredicate
from flowsift.schema.parsing import NumericColumns, TextColumns

TIME_SPECS = """
    flow_duration flow_iat_mean flow_iat_std flow_iat_max flow_iat_min
    fwd_iat_total|fwd_iat_tot fwd_iat_mean fwd_iat_std fwd_iat_max fwd_iat_min
    bwd_iat_total|bwd_iat_tot bwd_iat_mean bwd_iat_std bwd_iat_max bwd_iat_min
    active_mean active_std active_max active_min idle_mean idle_std idle_max idle_min
"""
PER_DIRECTION_SPECS = """
    total_length_of_{d}_packets|total_length_of_{d}_packet|{d}_packets_length_total|totlen_{d}_pkts
    {d}_packet_length_max|{d}_pkt_len_max {d}_packet_length_min|{d}_pkt_len_min
    {d}_packet_length_mean|{d}_pkt_len_mean {d}_packet_length_std|{d}_pkt_len_std
    {d}_psh_flags {d}_urg_flags {d}_rst_flags {d}_packets_s|{d}_pkts_s
    avg_{d}_segment_size|{d}_segment_size_avg|{d}_seg_size_avg
    {d}_avg_bytes_bulk|{d}_bytes_bulk_avg|{d}_byts_b_avg
    {d}_avg_packets_bulk|{d}_packet_bulk_avg|{d}_pkts_b_avg
    {d}_avg_bulk_rate|{d}_bulk_rate_avg|{d}_blk_rate_avg
    subflow_{d}_packets|subflow_{d}_pkts subflow_{d}_bytes|subflow_{d}_byts
"""
OTHER_SPECS = """
    destination_port|dst_port protocol
    total_fwd_packets|total_fwd_packet|tot_fwd_pkts total_backward_packets|total_bwd_packets|tot_bwd_pkts
    bwd_header_length|bwd_header_len
    min_packet_length|packet_length_min|pkt_len_min max_packet_length|packet_length_max|pkt_len_max
    packet_length_mean|pkt_len_mean packet_length_std|pkt_len_std packet_length_variance|pkt_len_var
    fin_flag_count|fin_flag_cnt syn_flag_count|syn_flag_cnt rst_flag_count|rst_flag_cnt
    psh_flag_count|psh_flag_cnt ack_flag_count|ack_flag_cnt urg_flag_count|urg_flag_cnt
    cwr_flag_count|cwe_flag_count ece_flag_count|ece_flag_cnt down_up_ratio
    average_packet_size|avg_packet_size|pkt_size_avg
    init_win_bytes_forward|fwd_init_win_bytes|init_fwd_win_bytes|init_fwd_win_byts
    init_win_bytes_backward|bwd_init_win_bytes|init_bwd_win_bytes|init_bwd_win_byts
    act_data_pkt_fwd|fwd_act_data_pkts|fwd_act_data_packets min_seg_size_forward|fwd_seg_size_min
    icmp_code icmp_type total_tcp_flow_time
"""
TIME_FIELDS = parse_field_specs(TIME_SPECS)
DDOS_VECTORS = ["dns", "ldap", "mssql", "netbios", "ntp", "snmp", "ssdp", "udp"]


def derive_features(numbers: NumericColumns, texts: TextColumns) -> None:
    """Convert times to microseconds."""
    factor = infer_microseconds_per_tick(numbers)
    if (factor != 1).any():
        numbers |= {field.name: numbers[field.name] * factor for field in TIME_FIELDS}


def _has_fewer_packets(
    counters: tuple[str, ...], minimum: int, numbers: NumericColumns, texts: TextColumns
) -> np.ndarray:
    return np.sum([numbers[name] for name in counters], axis=0) < minimum


def _list_undefined_statistics() -> Iterator[tuple[tuple[str, ...], RowPredicate]]:
    forward, backward = "total_fwd_packets", "total_backward_packets"
    for scope, counters in {"flow": (forward, backward), "fwd": (forward,), "bwd": (backward,)}.items():
        length = "packet_length" if scope == "flow" else f"{scope}_packet_length"
        by_minimum_packets = {
            1: (f"{length}_min", f"{length}_max", f"{length}_mean", f"avg_{scope}_segment_size"),
            2: (
                f"{length}_std",
                f"{length}_variance",
                *(f"{scope}_iat_{statistic}" for statistic in ("total", "mean", "max", "min")),
            ),
            3: (f"{scope}_iat_std",),
        }
        for minimum, names in by_minimum_packets.items():
            yield names, partial(_has_fewer_packets, counters, minimum)


# Times, rates and header lengths have no range: reordered packets and integer overflow make them
# negative in the published data sets. -1 means "not applicable".
RULES = LayoutRules(
    ranges={
        field.name: NON_NEGATIVE
        for field in parse_field_specs(
            PER_DIRECTION_SPECS.format(d="fwd") + PER_DIRECTION_SPECS.format(d="bwd") + OTHER_SPECS
        )
        if re.search(r"^total_(fwd|backward|length)|packet_length|_flag", field.name)
    }
    | dict.fromkeys(["init_win_bytes_forward", "init_win_bytes_backward"], (-1, 65535))
    | dict.fromkeys(["src_port", "destination_port"], PORT_RANGE)
    | {"protocol": (0, 255)},
    undefined_statistics=tuple(_list_undefined_statistics()),
    detect_meters=detect_meters,
)

FIELDS = (
    *TIME_FIELDS,
    *parse_field_specs(
        PER_DIRECTION_SPECS.format(d="fwd") + PER_DIRECTION_SPECS.format(d="bwd") + OTHER_SPECS
    ),
    *parse_field_specs("fwd_header_length|fwd_header_len", repeated=True),
    # Infinite or NaN when a flow has no duration.
    *parse_field_specs("flow_bytes_s|flow_byts_s flow_packets_s|flow_pkts_s", optional=True),
)

LAYOUT = Layout(
    name="cicflowmeter",
    title="CICFlowMeter",
    detection_order=40,
    fields=FIELDS,
    identifiers=parse_field_specs(
        "id|Unnamed:0 flow_id timestamp src_ip|source_ip src_port|source_port dst_ip|destination_ip",
        text=True,
    ),
    fallback_times=parse_field_specs("_time", text=True, repeated=True),
    number_time_format="excel",  # the meter writes dates, so a number comes from a spreadsheet
    labels=parse_field_specs("label", text=True),
    roles={
        "time": ("timestamp",),
        "src_ip": ("src_ip",),
        "src_port": ("src_port",),
        "dst_ip": ("dst_ip",),
        "dst_port": ("destination_port",),
        "protocol": ("protocol",),
    },
    excluded_columns={
        "Attempted Category": "a second label column",
        "Inbound": "encodes the attacker's location, which leaks the label",
        "SimillarHTTP": "holds URLs",
        "Fwd Header Length.1": "a copy of another column",
    },
    families={
        "botnet": "botnet|bot",
        "brute-force": "ftp-patator ssh-patator ftp-bruteforce ssh-bruteforce",
        "ddos": "ddos ddos-hoic|DDoS_attack-HOIC ddos-loic-udp|DDoS_attack-LOIC-UDP"
        " ddos-loic-http|DDoS_attacks-LOIC-HTTP",
        "dos": " ".join(
            f"dos-{tool}|dos-attacks-{tool}" for tool in ["goldeneye", "hulk", "slowhttptest", "slowloris"]
        ),
        "infiltration": "infiltration|infilteration",
        "portscan": "portscan infiltration-portscan",
        "web-attack": "web-attack-brute-force|brute-force-web web-attack-xss|brute-force-xss"
        " web-attack-sql-injection|sql-injection",
        # All of DDoS2019 is one attack type, so its vectors are the families.
        **{vector: f"{vector}|DrDoS_{vector}" for vector in DDOS_VECTORS},
        "udp-lag": "udp-lag",
    },
    derive=derive_features,
    to_records=map_records,
    reply_counters=("total_length_of_bwd_packets",),  # payload; the flag counts are unreliable
    record_fields=tuple(field for field in FIELDS if field.name in RECORD_NAMES),
    rules=RULES,
)
