"""Convert between decisions and the label files of the command line."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pyarrow as pa
import sqlalchemy as sa

from flowsift.labels.csv_file import LabelFile, LabelFileRow
from flowsift.labels.fingerprint import format_fingerprint
from flowsift.labels.flow_data import decode_flow_data
from flowsift.labels.rules import FINDING_ID_PATTERN, LabelRule, read_label_rules
from flowsift.layouts import finding
from flowsift.runtime.csv_writer import encode_csv
from flowsift.schema.label_words import ATTACK, BENIGN, UNLABELLED, is_ambiguous_label, normalize_label
from flowsift.triage import inbox
from flowsift.triage.decisions import MAX_COMMENT_LENGTH, Verdict, list_effective_decisions, record_decisions
from flowsift.triage.findings import build_finding_table
from flowsift.triage.flow_decisions import SELECTOR_COLUMNS, get_subject_id, record_flow_decision


@dataclass
class LabelImport:
    finding_count: int = 0
    flow_count: int = 0
    unchanged_count: int = 0
    skipped: list[str] = field(default_factory=list)  # each row's line and reason


def get_label(decision: sa.Row) -> str:
    """A class name that a label file would not read as an attack, such as "normal", is dropped."""
    if decision.verdict != "malicious":
        return BENIGN if decision.verdict == "benign" else UNLABELLED
    name = decision.class_name or ATTACK
    return ATTACK if is_ambiguous_label(name) or normalize_label(name) in (BENIGN, UNLABELLED) else name


def build_labelled_findings(decisions: Sequence[sa.Row]) -> pa.Table:
    """Return the findings as they were when decided, with a label column."""
    findings = build_finding_table([decision.snapshot for decision in decisions])
    return findings.add_column(1, "label", pa.array(map(get_label, decisions), pa.string()))


def encode_flow_labels(decisions: Sequence[sa.Row]) -> bytes:
    rows = [{"label": get_label(each), "note": each.comment, **each.snapshot} for each in decisions]
    schema = pa.schema([(name, pa.string()) for name in ("label", "note", *SELECTOR_COLUMNS)])
    return encode_csv(pa.Table.from_pylist(rows, schema))


def import_labels(connection: sa.Connection, label_file: LabelFile, author: str) -> LabelImport:
    """Record a decision for each answered row that differs from the decision in effect."""
    result, rows = LabelImport(), {row.line: row for row in label_file.iterate_rows()}
    labels = {
        decision.subject_id: normalize_label(get_label(decision))
        for subject_type in ("finding", "flow")
        for decision in list_effective_decisions(connection, subject_type)
    }
    for rule in read_label_rules(label_file):
        if rule.ambiguous_label:
            result.skipped.append(f"line {rule.line}: the label {rule.ambiguous_label[:40]!r} is ambiguous")
        if (label := normalize_label(rule.label)) == UNLABELLED:
            continue
        row = rows[rule.line]
        cells, finding_id = _build_selector_cells(rule, row), _get_finding_id(rule, row)
        subject_id = finding_id or get_subject_id(cells)
        verdict: Verdict = "benign" if label == BENIGN else "malicious"
        class_name, comment = None if label in (BENIGN, ATTACK) else label, row["note"][:MAX_COMMENT_LENGTH]
        if labels.get(subject_id) == label:
            result.unchanged_count += 1
        elif not finding_id:
            record_flow_decision(connection, cells, verdict, author, class_name=class_name, comment=comment)
            result.flow_count += 1
        elif inbox.get_finding(connection, finding_id):
            record_decisions(
                connection, [finding_id], verdict, author, class_name=class_name, comment=comment
            )
            result.finding_count += 1
        else:
            result.skipped.append(f"line {rule.line}: the database has no finding {finding_id}")
            continue
        labels[subject_id] = label
    return result


def _get_finding_id(rule: LabelRule, row: LabelFileRow) -> str | None:
    if rule.flow_data:
        flow = decode_flow_data(rule.flow_data)
        return str(flow.values.get("id")) if flow.layout == finding.LAYOUT.name else None
    uid = rule.uid or row["uid"]
    return uid if FINDING_ID_PATTERN.fullmatch(uid) else None


def _build_selector_cells(rule: LabelRule, row: LabelFileRow) -> dict[str, str]:
    if rule.fingerprint is not None:
        # An audit's marker is dropped: among other decisions, its rows are no random sample.
        cells = {name: row[name] for name in ("source", "destination", "port", "protocol", "uid")}
        return cells | {"fingerprint": format_fingerprint(rule.fingerprint), "flow_data": rule.flow_data}
    values = {
        name: getattr(rule, name)
        for name in ("uid", "community_id", "address", "source", "destination", "port")
    }
    values["protocol"] = None if rule.protocol is None else row["protocol"]
    for name, seconds in (("start", rule.start), ("end", rule.end - 1e-6)):  # a file's end is inclusive
        if math.isfinite(seconds):
            values[name] = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")
    return {name: str(value) for name, value in values.items() if value is not None}
