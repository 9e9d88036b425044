"""Write a database's decisions, findings and flows as the files that `train`, `suggest` and `diff` read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowsift.flow_store.queries import FlowReader
from flowsift.flow_store.storage import MissingFileError
from flowsift.reports.finding_files import encode_json_lines
from flowsift.schema.canonical import FLOW_SCHEMA
from flowsift.triage.database import Database
from flowsift.triage.decisions import list_effective_decisions
from flowsift.triage.findings import read_findings
from flowsift.triage.label_files import build_labelled_findings, encode_flow_labels, get_label

MAX_EXPORT_ATTEMPTS = 3
_LABEL_FIELD = pa.field("label", pa.string())


@dataclass
class DecisionFiles:
    """Each list is empty if its file would have no rows."""

    source_name: str = ""
    label_count: int = 0
    labelled: list[str] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)
    label_files: list[str] = field(default_factory=list)


def export_findings(database: Database, directory: Path) -> DecisionFiles:
    """Findings decided as unsure are omitted, so that they are not asked about again."""
    with database.read() as connection:
        decisions, findings = list_effective_decisions(connection), read_findings(connection)
    decided_ids = pa.array([decision.subject_id for decision in decisions], pa.string())
    labelled = build_labelled_findings(list(filter(get_label, decisions)))
    undecided = findings.filter(~pc.field("id").isin(decided_ids))
    files = DecisionFiles(database.display_url, len(labelled))
    for paths, name, table in ((files.labelled, "decided", labelled), (files.unlabelled, "open", undecided)):
        if len(table):
            paths.append(_write_file(directory / f"{name}-findings.jsonl", encode_json_lines(table)))
    return files


def export_flows(
    database: Database, reader: FlowReader, directory: Path, *, label_by_findings: bool = False
) -> DecisionFiles:
    """With `label_by_findings`, the flows of open findings that were decided malicious get their labels."""
    with database.read() as connection:
        decisions = list_effective_decisions(connection, "flow")
    files = DecisionFiles(database.display_url, sum(bool(get_label(decision)) for decision in decisions))
    if decisions:
        files.label_files.append(_write_file(directory / "flow-labels.csv", encode_flow_labels(decisions)))
    attacks = _read_attack_conversations(database, reader) if label_by_findings else None
    path = directory / "stored-flows.parquet"
    for attempt in range(1, MAX_EXPORT_ATTEMPTS + 1):
        try:
            row_count = _write_flows(reader.read_all_flows(), attacks, path)
            break
        except MissingFileError:  # the detector compacted the store meanwhile
            if attempt == MAX_EXPORT_ATTEMPTS:
                raise
    if row_count:
        (files.labelled if label_by_findings else files.unlabelled).append(str(path))
    return files


def _write_flows(tables: Iterator[pa.Table], attacks: pa.Table | None, path: Path) -> int:
    row_count = 0
    with pq.ParquetWriter(
        path, FLOW_SCHEMA if attacks is None else FLOW_SCHEMA.append(_LABEL_FIELD)
    ) as writer:
        for table in tables:
            flows = table.select(FLOW_SCHEMA.names)
            if attacks is not None:
                indices = pc.index_in(_build_conversation_keys(flows), attacks["key"].combine_chunks())
                flows = flows.append_column(_LABEL_FIELD, attacks["label"].take(indices))
            writer.write_table(flows)
            row_count += len(flows)
    return row_count


def _read_attack_conversations(database: Database, reader: FlowReader) -> pa.Table:
    with database.read() as connection:
        decisions = [each for each in list_effective_decisions(connection) if each.verdict == "malicious"]
    members = reader.read_members()
    indices = pc.index_in(
        members["finding_id"], pa.array([each.subject_id for each in decisions], pa.string())
    )
    labels = pa.array(map(get_label, decisions), pa.string()).take(indices)
    return pa.table({"key": _build_conversation_keys(members), "label": labels}).drop_null()


def _build_conversation_keys(rows: pa.Table) -> pa.ChunkedArray:
    columns = (rows[name].cast(pa.string()) for name in ("src_ip", "dst_ip", "dst_port"))
    return pc.binary_join_element_wise(*columns, " ", null_handling="replace")


def _write_file(path: Path, content: bytes) -> str:
    path.write_bytes(content)
    return str(path)
