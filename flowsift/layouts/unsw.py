"""UNSW-NB15: the published partitions and the raw files."""

from typing import Any

import numpy as np

from flowsift.layouts.derived_features import divide_or_zero
from flowsift.schema.batch import FlowBatch
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, LayoutRules, match_values
from flowsift.schema.parsing import NumericColumns, TextColumns
from flowsift.schema.record_mapping import ESTABLISHED, REJECTED, get_state_names, infer_state_codes

RAW_COLUMN_ORDER = """
    srcip sport dstip dsport proto state dur sbytes dbytes sttl dttl sloss dloss service sload dload spkts
    dpkts swin dwin stcpb dtcpb smean dmean trans_depth response_body_len sjit djit stime ltime sinpkt dinpkt
    tcprtt synack ackdat is_sm_ips_ports ct_state_ttl ct_flw_http_mthd is_ftp_login ct_ftp_cmd ct_srv_src
    ct_srv_dst ct_dst_ltm ct_src_ltm ct_src_dport_ltm ct_dst_sport_ltm ct_dst_src_ltm
"""
RECORD_NAMES = "proto state service dur spkts dpkts sbytes dbytes synack".split()
BLANK_FOR_ZERO = "ct_flw_http_mthd is_ftp_login ct_ftp_cmd"


def derive_features(numbers: NumericColumns, texts: TextColumns) -> None:
    """Convert raw rows to the form of the partitions, so that one model scores both."""
    numbers["rate"] = divide_or_zero(numbers["spkts"] + numbers["dpkts"] - 1, numbers["dur"])
    for name in BLANK_FOR_ZERO.split():
        numbers[name] = np.nan_to_num(numbers[name])


def map_records(flows: FlowBatch) -> dict[str, Any]:
    numbers, texts = flows.get_field_values()
    codes = infer_state_codes(numbers["spkts"], numbers["dpkts"])
    is_rejected = (codes == ESTABLISHED) & match_values(texts["state"], "rst") & (numbers["synack"] == 0)
    return {
        "duration": numbers["dur"],
        "src_packets": numbers["spkts"],
        "dst_packets": numbers["dpkts"],
        "src_bytes": numbers["sbytes"],
        "dst_bytes": numbers["dbytes"],
        "state": get_state_names(np.where(is_rejected, REJECTED, codes)),
        "service": texts["service"],
    }


FIELDS = (
    *parse_field_specs("proto state", text=True),
    *parse_field_specs("service", text=True, optional=True),
    *parse_field_specs("""
        dur spkts dpkts sbytes dbytes sttl dttl sload dload sloss dloss sinpkt|sintpkt dinpkt|dintpkt sjit
        djit swin stcpb dtcpb dwin tcprtt synack ackdat smean|smeansz dmean|dmeansz trans_depth
        response_body_len|res_bdy_len ct_srv_src ct_state_ttl ct_dst_ltm ct_src_dport_ltm ct_dst_sport_ltm
        ct_dst_src_ltm ct_src_ltm ct_srv_dst is_sm_ips_ports
    """),
    *parse_field_specs(BLANK_FOR_ZERO, optional=True),
)
RANGES = {field.name: NON_NEGATIVE for field in FIELDS if not field.text}

LAYOUT = Layout(
    name="unsw-nb15",
    title="UNSW-NB15",
    detection_order=20,
    fields=FIELDS,
    identifiers=parse_field_specs("id stime ltime srcip sport dstip dsport", text=True),
    fallback_times=parse_field_specs("_time @timestamp", text=True, repeated=True),
    number_time_format="epoch",
    labels=parse_field_specs("label attack_cat", text=True),
    roles={
        "time": ("stime",),
        "src_ip": ("srcip",),
        "src_port": ("sport",),
        "dst_ip": ("dstip",),
        "dst_port": ("dsport",),
        "protocol": ("proto",),
    },
    excluded_columns={"rate": "computed again from packets and duration"},
    families={"backdoor": "backdoor|backdoors"},
    headerless=(tuple(RAW_COLUMN_ORDER.split()), (*RAW_COLUMN_ORDER.split(), "attack_cat", "label")),
    derive=derive_features,
    to_records=map_records,
    reply_counters=("dpkts",),
    record_fields=tuple(field for field in FIELDS if field.name in RECORD_NAMES),
    rules=LayoutRules(ranges=RANGES),
)
