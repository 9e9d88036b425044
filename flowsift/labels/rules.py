"""Parse each row of a label file into a label and the conditions that select its flows."""

import ipaddress
import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import click

from flowsift.errors import FlowsiftError
from flowsift.labels import fingerprint
from flowsift.labels.csv_file import COLUMN_ALIASES, LabelFile, LabelFileRow
from flowsift.labels.flow_data import FLOW_DATA_COLUMN, decode_flow_data
from flowsift.labels.time_parsing import parse_end_time, parse_start_time
from flowsift.readers.layout_detection import FINGERPRINT_PATTERN
from flowsift.runtime.text import escape_control_characters
from flowsift.schema.cidr import Network
from flowsift.schema.column_index import normalize_column_name
from flowsift.schema.label_words import (
    UNLABELLED,
    describe_ambiguous_label,
    is_ambiguous_label,
    normalize_label,
)
from flowsift.schema.parsing import MISSING_VALUES
from flowsift.schema.protocols import PROTOCOL_NUMBERS
from flowsift.schema.timestamps import TimeFormat, get_configured_time_format, infer_time_format

logger = logging.getLogger(__name__)

FINDING_ID_PATTERN = re.compile(r"[0-9a-f]{20}")
REASSIGNABLE_KEYS = ("background", "unknown")  # unlabelled, unless --benign-label names them later
# Ignoring one of these columns would label other flows than the row specifies.
UNSUPPORTED_CONDITIONS = frozendict(
    dict.fromkeys(
        ("sourceport", "srcport", "sport", "idorigp"),
        "remove the column to match every source port, or identify the flow by uid or community_id",
    )
    | dict.fromkeys(("timezone", "tz", "utcoffset"), "append the offset to start and end, as in +01:00")
)


@dataclass(frozen=True, slots=True)
class LabelRule:
    """Matches the flows that satisfy all of its conditions."""

    path: str
    line: int
    label: str  # as written; "" for an unanswered queue row or an ambiguous label
    fingerprint: int | None = None
    audit: bool = False
    uid: str = ""
    community_id: str = ""
    address: Network | None = None  # at either end
    source: Network | None = None
    destination: Network | None = None
    port: int | None = None
    protocol: int | None = None
    start: float = -math.inf
    end: float = math.inf  # exclusive
    ambiguous_label: str = ""  # as written; the matching flows stay unlabelled
    flow_data: str = ""  # the verified cell, if the row has one

    @property
    def location(self) -> str:
        return f"{self.path}, line {self.line}"

    @property
    def is_answered(self) -> bool:
        return bool(self.label or self.ambiguous_label)

    @property
    def has_time_range(self) -> bool:
        return math.isfinite(self.start) or math.isfinite(self.end)


def read_label_rules(label_file: LabelFile) -> Iterator[LabelRule]:
    rows = list(label_file.iterate_rows())
    times = [row[column] for row in rows for column in ("start", "end") if row[column]]
    time_format = (infer_time_format(times) if times else "") or get_configured_time_format()
    for row in rows:
        try:
            if rule := _parse_rule(label_file.path, row, time_format):
                if rule.ambiguous_label:
                    logger.warning(
                        "%s: label rejected: %s. Until then its flows stay unlabelled, "
                        "unless --benign-label names it.",
                        rule.location,
                        escape_control_characters(describe_ambiguous_label(rule.ambiguous_label)),
                    )
                yield rule
        except ValueError as error:
            raise FlowsiftError(f"{label_file.path}, line {row.line}: {error}") from error


def count_skipped_audit_flows(rules: Sequence[LabelRule]) -> int:
    """Count unlabelled audit rows up to their file's last answer. Trailing ones do not bias the sample."""
    audit_rules = sorted((rule for rule in rules if rule.audit), key=lambda rule: rule.line)
    last_answer_lines = {rule.path: rule.line for rule in audit_rules if rule.is_answered}
    answered = {rule.fingerprint for rule in audit_rules if rule.label}
    return sum(
        rule.fingerprint not in answered and rule.line <= last_answer_lines.get(rule.path, 0)
        for rule in audit_rules
    )


def validate_label(label: str) -> str:
    """Return `label`, or UNLABELLED for a placeholder. Raises ValueError if it is ambiguous."""
    if is_ambiguous_label(label):
        raise ValueError(describe_ambiguous_label(label))
    is_placeholder = (
        normalize_label(label) == UNLABELLED and normalize_column_name(label) not in REASSIGNABLE_KEYS
    )
    return UNLABELLED if is_placeholder else label


def _parse_rule(path: str, row: LabelFileRow, time_format: TimeFormat) -> LabelRule | None:
    match = FINGERPRINT_PATTERN.fullmatch(row["fingerprint"].lstrip("'"))
    if not match and any(cell.strip() for cell in row.cells[len(row.header.names) :]):
        raise ValueError("the row has more cells than the header; put text that holds commas in quotes")
    label = click.unstyle(row["label"])
    if is_ambiguous_label(label):
        rule = LabelRule(path, row.line, UNLABELLED, ambiguous_label=label)
    else:
        rule = LabelRule(path, row.line, validate_label(label))
    if match:
        if int(match[2]) != fingerprint.FINGERPRINT_VERSION:
            raise ValueError("a later release of flowsift wrote this fingerprint; upgrade to read it")
        rule = replace(rule, fingerprint=int(match[3], 16), audit=match[1].lower() == "audit")
        return _attach_flow_data(rule, row[FLOW_DATA_COLUMN].lstrip("'"))
    if not rule.is_answered or _is_comment(row):
        return None
    is_queue = "fingerprint" in row.header.positions and "row" in map(normalize_column_name, row.header.names)
    if row["fingerprint"] or is_queue:
        raise ValueError("the fingerprint is missing or damaged; restore it, or delete the row")
    if FINDING_ID_PATTERN.fullmatch(row["id"]):
        return replace(rule, uid=row["id"])
    if row["uid"] not in MISSING_VALUES:
        return replace(rule, uid=row["uid"])
    return _parse_conditions(rule, row, time_format)


def _attach_flow_data(rule: LabelRule, cell: str) -> LabelRule:
    try:
        if cell and decode_flow_data(cell).fingerprint != rule.fingerprint:
            raise ValueError("it belongs to another fingerprint, so check that the label is in its row too")
    except ValueError as error:
        logger.warning(
            "%s: %s is ignored: %s. The label applies only if its flow is in the logs.",
            rule.location,
            FLOW_DATA_COLUMN,
            error,
        )
        return rule
    return replace(rule, flow_data=cell)


def _is_comment(row: LabelFileRow) -> bool:
    """Raises ValueError if the first cell may be a ticket number instead."""
    first_cell, first_column = row.cells[0], row.header.names[0]
    if (
        re.match(r"#\d", first_cell)
        and COLUMN_ALIASES.get(normalize_column_name(first_column), "note") == "note"
    ):
        raise ValueError(
            f"{first_cell[:40]!r} in column {first_column[:40]!r} may be a value or start a comment; "
            "remove the # to use the row, or put a space after it to skip the row"
        )
    return first_cell.startswith("#")


def _parse_conditions(rule: LabelRule, row: LabelFileRow, time_format: TimeFormat) -> LabelRule:
    rule = replace(
        rule,
        community_id=row["community_id"],
        address=_parse_network(row["address"]),
        source=_parse_network(row["source"]),
        destination=_parse_network(row["destination"]),
        port=_parse_port(row["port"]),
        protocol=_parse_protocol(row["protocol"]),
        start=parse_start_time(row["start"], time_format) if row["start"] else -math.inf,
        end=parse_end_time(row["end"], time_format) if row["end"] else math.inf,
    )
    if not (rule.community_id or rule.address or rule.source or rule.destination):
        raise ValueError("the row names no flow; give an address, a uid or a Community ID")
    if rule.start >= rule.end:
        raise ValueError("the end is before the start")
    for name, cell in zip(row.header.names, row.cells, strict=False):
        advice = UNSUPPORTED_CONDITIONS.get(normalize_column_name(name))
        if advice and cell.strip().lower() not in ("", "-", "*", "any", "utc") and not rule.community_id:
            raise ValueError(f"column {name[:40]!r} is {cell[:40]!r}, but is not supported; {advice}")
    # A list of single flows, or times under another name, must not label every flow of a host.
    header = row.header
    unknown_columns = [
        name for name in header.names if name.strip() and normalize_column_name(name) not in COLUMN_ALIASES
    ]
    if unknown_columns and not rule.community_id and not {"start", "end"} <= set(header.positions):
        raise ValueError(
            f"this would label every flow of the address, "
            f"regardless of the column {unknown_columns[0][:40]!r}. "
            "Incidents need start and end columns, blank for any time; a queue needs its fingerprint column"
        )
    return rule


def _parse_network(cell: str) -> Network | None:
    try:
        return ipaddress.ip_network(cell, strict=False) if cell else None
    except ValueError:
        raise ValueError(f"{cell[:60]!r} is no address or network; write 10.0.0.7 or 10.0.0.0/24") from None


def _parse_port(cell: str) -> int | None:
    match = re.fullmatch(r"(\d{1,5})([.,]0*)?", cell)
    if cell and not (match and int(match[1]) < 65536):
        raise ValueError(f"{cell[:60]!r} is no port; write one number, or leave it blank")
    return int(match[1]) if match else None


def _parse_protocol(cell: str) -> int | None:
    if cell and cell.lower() not in PROTOCOL_NUMBERS:
        raise ValueError(f"{cell[:60]!r} is no protocol; write tcp, udp, icmp or a number")
    return PROTOCOL_NUMBERS.get(cell.lower())
