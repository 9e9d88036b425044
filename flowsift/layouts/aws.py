"""AWS VPC and transit gateway flow logs."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import pyarrow.compute as pc

from flowsift.errors import FlowsiftError
from flowsift.layouts.record_columns import get_protocol_column, map_time_range, match_text
from flowsift.schema.batch import FlowBatch
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, PORT_RANGE, LayoutRules
from flowsift.schema.records import RecordType

LOG_FORMAT_VARIABLE = "FLOWSIFT_AWS_LOG_FORMAT"
TIME_RESOLUTION_SECONDS = 60  # start and end may be this far from the packets' times
DEFAULT_FORMAT = """
    version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action
    log-status
"""
TRANSIT_GATEWAY_FORMAT = """
    version resource-type account-id tgw-id tgw-attachment-id tgw-src-vpc-account-id tgw-dst-vpc-account-id
    tgw-src-vpc-id tgw-dst-vpc-id tgw-src-subnet-id tgw-dst-subnet-id tgw-src-eni tgw-dst-eni tgw-src-az-id
    tgw-dst-az-id tgw-pair-attachment-id srcaddr dstaddr srcport dstport protocol packets bytes start end
    log-status type packets-lost-no-route packets-lost-blackhole packets-lost-mtu-exceeded
    packets-lost-ttl-expired tcp-flags region flow-direction pkt-src-aws-service pkt-dst-aws-service
"""
# A custom format can have as many fields as a default one, so each value must also fit its field.
VALUE_PATTERNS = frozendict(
    {"version": r"\d\d?", "interface-id": r"eni-\S+", "tgw-id": r"tgw-\S+", "action": "ACCEPT|REJECT"}
    | {"log-status": "OK|NODATA|SKIPDATA", "protocol": r"\d{1,3}"}
    | dict.fromkeys(["srcaddr", "dstaddr"], r"[\d.]{7,15}|[\da-fA-F.]*:[\da-fA-F:.]+")
    | dict.fromkeys(["srcport", "dstport"], r"\d{1,5}")
    | dict.fromkeys(["start", "end"], r"\d{10}")
)
DEFAULT_FORMATS = frozendict(
    {
        names: re.compile(" ".join(f"(?:{VALUE_PATTERNS.get(name, r'\S+')}|-)" for name in names))
        for names in (tuple(DEFAULT_FORMAT.split()), tuple(TRANSIT_GATEWAY_FORMAT.split()))
    }
)
RECORD_MARKER = re.compile(
    r"(?:^| )(?:(?:eni|tgw|vpc)-\w{8,}|NODATA|SKIPDATA|(?:ACCEPT|REJECT)(?: \S+)* OK)(?: |$)"
)
EXPORT_TIME_PREFIX = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")  # CloudWatch's export to S3 adds it to each line


def name_columns(cells: Sequence[str]) -> tuple[str, ...]:
    """Return the field names of a record without a header, or () if `cells` is not a flow log record."""
    if len(cells) > 1 and EXPORT_TIME_PREFIX.fullmatch(cells[0]) and not EXPORT_TIME_PREFIX.match(cells[1]):
        names = name_columns(cells[1:])
        return names and ("export-time", *names)
    line = " ".join(cells)
    configured_names = tuple(re.findall(r"[\w-]+", os.environ.get(LOG_FORMAT_VARIABLE, "")))
    if len(cells) == len(configured_names) and not set(cells) & set(configured_names):
        return configured_names
    for names, pattern in DEFAULT_FORMATS.items():
        if len(cells) == len(names) and pattern.fullmatch(line):
            return names
    if len(cells) > 3 and RECORD_MARKER.search(line) and re.search(r"\d\.\d|:| - ", line):
        configured = f" ({LOG_FORMAT_VARIABLE} has {len(configured_names)})" if configured_names else ""
        raise FlowsiftError(
            f"this AWS flow log record has {len(cells)} fields{configured} in a custom format and no header; "
            f"set {LOG_FORMAT_VARIABLE} to the LogFormat that `aws ec2 describe-flow-logs` prints, "
            "or add its field names as the first line"
        )
    return ()


def find_non_flows(flows: FlowBatch) -> dict[str, np.ndarray]:
    """A row with addresses is a flow, whatever its log-status."""
    names = [name for name in ("srcaddr", "pkt-srcaddr") if name in flows.columns]
    masks = {status: match_text(flows, "log-status", status.lower()) for status in ("NODATA", "SKIPDATA")}
    if "log-status" in flows.columns and not any(mask.any() for mask in masks.values()):
        return {}
    is_empty = np.ones(len(flows), bool)
    for name in names:
        is_empty &= flows.get_string_column(name).is_null().to_numpy(zero_copy_only=False)
    if "log-status" not in flows.columns:
        return {"the record has no addresses": is_empty & bool(names)}
    return {f"log-status is {status}": mask & is_empty for status, mask in masks.items()}


def map_records(flows: FlowBatch) -> dict[str, Any]:
    return map_time_range(flows, "start", "end") | {
        "protocol": get_protocol_column(flows, "protocol"),
        "src_packets": flows.get_number_column("packets"),
        "src_bytes": flows.get_number_column("bytes"),
        "sensor": pc.coalesce(*map(flows.get_string_column, ("interface-id", "tgw-attachment-id"))),
        "record_type": RecordType.UNIDIRECTIONAL,
        "tcp_flags": flows.get_number_column("tcp-flags"),
        "is_denied": match_text(flows, "action", "reject"),
        "observation_point": flows.get_text_column("flow-direction"),
        "time_resolution": TIME_RESOLUTION_SECONDS,
    }


OPTIONAL_FIELDS = (
    *parse_field_specs("packets bytes dstport tcp-flags", optional=True),
    *parse_field_specs("action flow-direction", text=True, optional=True),
)

LAYOUT = Layout(
    name="aws-vpc",
    title="AWS VPC",
    fields=(*parse_field_specs("protocol", text=True), *OPTIONAL_FIELDS),
    # A custom format may omit any field.
    record_fields=(
        *OPTIONAL_FIELDS,
        *parse_field_specs("srcport", optional=True),
        *parse_field_specs("protocol interface-id", text=True, optional=True),
    ),
    identifiers=parse_field_specs(
        "start end interface-id srcaddr srcport dstaddr pkt-srcaddr pkt-dstaddr", text=True
    ),
    auxiliary=parse_field_specs("log-status tgw-attachment-id", text=True),
    labels=parse_field_specs("label", text=True),
    roles={
        "time": ("start",),
        # Where an interface forwards a packet, srcaddr or dstaddr is the interface's own address.
        "src_ip": ("pkt-srcaddr", "srcaddr"),
        "src_port": ("srcport",),
        "dst_ip": ("pkt-dstaddr", "dstaddr"),
        "dst_port": ("dstport",),
        "protocol": ("protocol",),
    },
    exact_signatures=(
        "srcaddr dstaddr interface-id",
        "srcaddr dstaddr log-status",
        "srcaddr dstaddr tgw-id",
        "srcaddr dstaddr protocol start",
        "pkt-srcaddr pkt-dstaddr",
    ),
    name_columns=name_columns,
    sparse=True,
    rules=LayoutRules(
        ranges=dict.fromkeys(["srcport", "dstport"], PORT_RANGE)
        | dict.fromkeys(["packets", "bytes"], NON_NEGATIVE),
        find_non_flows=find_non_flows,
    ),
    to_records=map_records,
    default_features="canonical",
)
