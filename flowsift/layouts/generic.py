"""Infer a layout for any other labelled table, from its column names and a sample of rows."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flowsift.errors import FlowsiftError
from flowsift.layouts.generic_records import DESTINATION, SOURCE, map_records
from flowsift.schema.column_index import normalize_column_name
from flowsift.schema.fields import Field
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import LayoutRules, ValueRange
from flowsift.schema.parsing import parse_number, parse_numbers, parse_text

LAYOUT_NAME = "table"

# Candidates for the label column, in order of preference. Neither they nor LABEL_PATTERN are features.
LABEL_NAMES = """label labels class attack isattack malicious ismalicious target y attackcat attackcategory
    attacktype attackname attacklabel category classification verdict outcome""".split()
LABEL_PATTERN = re.compile(r"(^|_)(labels?|attack|malicious|subcategory|ground_truth|anomaly)(_|$)")

ROLE_PATTERNS = {
    "time": r"s?time|ts|timestamp|date|datetime|start|(flow)?starttime|firstseen|flowstart(milliseconds)?",
    "src_ip": rf"(ipv[46]|id)?{SOURCE}(ip|ipaddr|addr|address|ipaddress|h)|src|source",
    "src_port": rf"(l4|tcp|udp|id)?{SOURCE}(port|pt)|idorigp|sp",
    "dst_ip": rf"(ipv[46]|id)?{DESTINATION}(ip|ipaddr|addr|address|ipaddress|h)|dst|dest|destination",
    "dst_port": rf"(l4|tcp|udp|id)?{DESTINATION}(port|pt)|idrespp|dp",
    "protocol": r"proto|protocol",
    "uid": r"uid|flowid",
    "community_id": r"communityid",
}
FEATURE_ROLES = {"dst_port", "protocol"}
IDENTIFIER_NAME = re.compile(
    r"(^|_)(id|uid|uuid|guid|ip|addr|address|mac|timestamp|date|host|hostname)$"
    r"|^(|index|idx|row|no|seq|unnamed_\d+|index_level_\d+|ltime|end_?time|last_?seen)$"
    r"|(^|_)(first|last)_seen(_[mun]?s)?$"
    r"|^(row|record|flow|packet|frame)_?(no|num|number)$"
)
IDENTIFIER_VALUE = re.compile(
    r"\d{1,3}(\.\d{1,3}){3}.*|[0-9a-f]{0,4}([:-][0-9a-f]{0,4}){2,7}|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?",
    re.IGNORECASE,
)
# Numbers with units or separators. Their rows are rejected; they must not make the column categorical.
FORMATTED_NUMBER_PATTERN = re.compile(
    r"\([\d.,]+\)|-?\d[\d.,]* ?(-|%|[nμum]?s|sec|min|[kKMGT]i?B|bytes|[kMG]?bps)|[\d.,]+ [kKMGT]"
    r"|-?[1-9]\d{0,2}(,\d{3})+"
)
COUNTER_NAME = re.compile(r"(^|_)(pkts|packets|bytes|octets)$")
MIN_SAMPLE_ROWS = 30  # the minimum for testing whether values are unique or sequential
MIN_NONZERO_TIMES = 10
MAJORITY_FRACTION = 0.9


def infer_layout(sample: Mapping[str, Sequence[Any]], label_column: str | None, decimal: str = "") -> Layout:
    labels = _list_label_columns(sample, label_column)
    fields, identifiers, excluded_columns = [], [], {}
    roles: dict[str, tuple[str, ...]] = {}
    ranges: dict[str, ValueRange] = {}
    for name, cells in sample.items():
        if name in labels:
            continue
        if _is_label_name(name):
            excluded_columns[name] = "a second label column"
            continue
        if any(isinstance(cell, list | dict) for cell in cells):
            excluded_columns[name] = "holds lists"
            continue
        role = _infer_role(name)
        if role:
            roles.setdefault(role, (name,))
        values = [value for value in map(parse_text, cells) if value]
        numbers, invalid_cells = parse_numbers(values, lambda value: parse_number(value, decimal))
        text_count = sum(not FORMATTED_NUMBER_PATTERN.fullmatch(value) for value in invalid_cells.values())
        is_text = text_count > (1 - MAJORITY_FRACTION) * len(values)
        has_identifier_values = _is_identifier_text(values) if is_text else _is_identifier_numbers(numbers)
        if role not in FEATURE_ROLES and (
            role or IDENTIFIER_NAME.search(_to_snake_case(name)) or has_identifier_values
        ):
            identifiers.append(Field(name, text=True))
        else:
            fields.append(Field(name, text=is_text, optional=True))
            value_range = None if is_text else _infer_range(name)
            if value_range and not _is_rescaled(numbers, value_range):
                ranges[name] = value_range
    if not fields:
        raise FlowsiftError("every column is a label or an identifier; expected at least one feature column")
    return Layout(
        name=LAYOUT_NAME,
        title="table",
        fields=tuple(fields),
        identifiers=tuple(identifiers),
        labels=tuple(Field(name, text=True) for name in labels),
        roles=roles,
        excluded_columns=excluded_columns,
        rules=LayoutRules(ranges=ranges),
        to_records=map_records,
    )


def infer_rules(fields: Sequence[Field]) -> LayoutRules:
    """Return the value ranges that the names of a stored table layout's fields imply."""
    return LayoutRules(
        ranges={
            field.name: bounds for field in fields if not field.text and (bounds := _infer_range(field.name))
        }
    )


def _infer_role(name: str) -> str | None:
    key = normalize_column_name(name)
    return next((role for role, pattern in ROLE_PATTERNS.items() if re.fullmatch(pattern, key)), None)


def _is_rescaled(numbers: np.ndarray, value_range: ValueRange) -> bool:
    """Whether too many `numbers` are outside `value_range` for them to be errors."""
    outlier_count = np.count_nonzero((numbers < value_range[0]) | (numbers > value_range[1]))
    return bool(outlier_count > (1 - MAJORITY_FRACTION) * len(numbers))


def _infer_range(name: str) -> ValueRange | None:
    """Many exporters write -1 for "not applicable"."""
    if re.fullmatch(ROLE_PATTERNS["dst_port"], normalize_column_name(name)):
        return (-1, 65535)
    return (-1, np.inf) if COUNTER_NAME.search(_to_snake_case(name)) else None


def find_label_column(columns: Sequence[str], label_column: str | None) -> str | None:
    by_key = {normalize_column_name(name): name for name in reversed(columns)}
    candidates = [normalize_column_name(label_column)] if label_column else LABEL_NAMES
    return next((by_key[key] for key in candidates if key in by_key), None)


def _list_label_columns(sample: Mapping[str, Sequence[Any]], label_column: str | None) -> list[str]:
    """Return the label column, followed by a column with the attack's name if there is one."""
    label = find_label_column(list(sample), label_column)
    if label is None:
        return []
    details = [
        name
        for name, cells in sample.items()
        if name != label
        and _is_label_name(name)
        and parse_numbers([parse_text(cell) for cell in cells], parse_number)[1]
    ]
    return [label] if label_column else [label, *details[:1]]


def _is_label_name(name: str) -> bool:
    return normalize_column_name(name) in LABEL_NAMES or bool(LABEL_PATTERN.search(_to_snake_case(name)))


def _to_snake_case(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()).strip("_")


def _is_identifier_text(values: list[str]) -> bool:
    """Whether the values are addresses, timestamps or nearly all distinct."""
    if sum(bool(IDENTIFIER_VALUE.fullmatch(value)) for value in values) > MAJORITY_FRACTION * len(values):
        return True
    return len(values) >= MIN_SAMPLE_ROWS and len(set(values)) > MAJORITY_FRACTION * len(values)


def _is_identifier_numbers(numbers: np.ndarray) -> bool:
    """Whether the values are epoch timestamps or row numbers."""
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) < MIN_SAMPLE_ROWS:
        return False
    # Meters write 0 for the time of an event that did not occur, such as the first reply.
    times = numbers[numbers != 0]
    in_epoch_range = (((times > 9e8 * unit) & (times < 2.2e9 * unit)).all() for unit in (1, 1e3, 1e6, 1e9))
    if len(times) >= MIN_NONZERO_TIMES and any(in_epoch_range):
        return True
    if (numbers % 1).any() or len(np.unique(numbers)) < len(numbers):
        return False
    steps = np.diff(numbers)
    return bool((steps > 0).all() or (steps < 0).all() or np.ptp(numbers) < 2 * len(numbers))
