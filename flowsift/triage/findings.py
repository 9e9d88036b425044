"""Store the result of detection: findings, their history, and the events that their changes cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import batched
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from flowsift.connections.query_engine import open_query_engine
from flowsift.detection.findings import FINDING_SCHEMA, SEVERITIES, Severity, rank_findings
from flowsift.schema.addresses import make_address_sort_key, pack_address
from flowsift.triage.decisions import Finding, has_changed_materially
from flowsift.triage.tables import (
    decisions,
    finding_addresses,
    finding_documents,
    finding_history,
    findings,
    outbox_events,
    upsert_rows,
)

# Medium and high mean that a person should look. Lower findings are mostly Internet background scans.
DEFAULT_MIN_EVENT_SEVERITY: Severity = "medium"
BATCH_ROWS = 2000

_COPIED_FIELDS = ("id", "type", "severity", "score", "direction", "first_seen", "last_seen", "flow_count")
_SELECT_DOCUMENTS = sa.select(finding_documents.c.document).join_from(findings, finding_documents)


@dataclass
class FindingChanges:
    opened_count: int = 0
    updated_count: int = 0
    closed_count: int = 0
    event_count: int = 0


def synchronize_findings(
    connection: sa.Connection,
    detected: pa.Table,
    now: datetime,
    min_event_severity: Severity = DEFAULT_MIN_EVENT_SEVERITY,
) -> FindingChanges:
    """Make the open findings equal `detected`. Only the holder of the detector lock may call this."""
    # A repeated id would violate a primary key in every update. The first has the higher rank.
    detected = detected.take(pc.index_in(detected["id"].unique(), detected["id"].combine_chunks()))
    digests = _compute_digests(detected, min_event_severity)
    stored = sa.select(findings.c.id, findings.c.digest).where(findings.c.is_open)
    stored_digests = {row.id: row.digest for row in connection.execute(stored)}
    changed_ids = sorted({finding_id for finding_id, _ in digests.items() ^ stored_digests.items()})
    changes = FindingChanges()
    for finding_ids in batched(changed_ids, BATCH_ROWS, strict=False):
        previous_rows = _lock_rows(connection, finding_ids)
        batch = detected.filter(pc.is_in(detected["id"], pa.array(finding_ids))).to_pylist()
        rows, history, events = [], [], []
        for finding in batch:
            previous = previous_rows.get(finding["id"])
            was_open = bool(previous and previous.is_open)
            changes.opened_count += not was_open
            changes.updated_count += was_open
            row = _build_row(finding, previous, now)
            row["digest"] = digests[finding["id"]]
            if _is_notifiable(finding["severity"], row["notified_severity"], min_event_severity):
                events.append(("severity_rose" if row["notified_severity"] else "opened", finding))
                row["notified_severity"] = finding["severity"]
            if change := _classify_change(finding, previous):
                history.append((change, finding))
            rows.append(row)
        upsert_rows(connection, findings, rows)
        _replace_details(connection, batch)
        for finding in _close_findings(connection, [key for key in finding_ids if key not in digests], now):
            changes.closed_count += 1
            history.append(("closed", finding))
            if previous_rows[finding["id"]].notified_severity:
                events.append(("closed", finding))
        _append_changes(connection, history, events, now)
        changes.event_count += len(events)
    return changes


def read_findings(connection: sa.Connection, *, include_closed: bool = False) -> pa.Table:
    """Return the findings as detection does: in FINDING_SCHEMA, most important first."""
    query = _SELECT_DOCUMENTS if include_closed else _SELECT_DOCUMENTS.where(findings.c.is_open)
    batches = connection.scalars(query.execution_options(yield_per=BATCH_ROWS)).partitions()
    return rank_findings(pa.concat_tables([FINDING_SCHEMA.empty_table(), *map(build_finding_table, batches)]))


def build_finding_table(documents: Sequence[Finding]) -> pa.Table:
    """Convert stored documents, snapshots or events' findings to FINDING_SCHEMA."""
    table = pa.Table.from_pylist(list(documents), _replace_time_type(pa.string()))
    return table.cast(_replace_time_type(pa.timestamp("us", "UTC"))).cast(
        FINDING_SCHEMA
    )  # 6 decimals are stored


def list_history(connection: sa.Connection, finding_id: str) -> list[sa.Row]:
    query = finding_history.select().where(finding_history.c.finding_id == finding_id)
    return list(connection.execute(query.order_by(finding_history.c.id)))


def delete_closed_findings(connection: sa.Connection, closed_before: datetime) -> None:
    """Decided findings stay, so that a decision still applies when its finding opens again."""
    is_expired = findings.c.updated_at < closed_before
    connection.execute(
        findings.delete().where(~findings.c.is_open, is_expired, findings.c.decision_id.is_(None))
    )


def _replace_time_type(time_type: pa.DataType) -> pa.Schema:
    return pa.schema(
        field.with_type(time_type) if pa.types.is_timestamp(field.type) else field for field in FINDING_SCHEMA
    )


def _compute_digests(detected: pa.Table, min_event_severity: Severity) -> dict[str, int]:
    """The threshold is hashed too, so that lowering it sends the findings that now pass it."""
    with open_query_engine() as engine:
        engine.register("detected", detected)
        query = "SELECT id, (hash(to_json(detected) || ?) >> 1)::BIGINT FROM detected"
        return dict(engine.execute(query, [min_event_severity]).fetchall())


def _lock_rows(connection: sa.Connection, finding_ids: Sequence[str]) -> dict[str, sa.Row]:
    is_selected = findings.c.id.in_(finding_ids)
    # A locking query with the join could return the snapshot of a decision that was replaced while it waited.
    connection.execute(sa.select(findings.c.id).where(is_selected).order_by(findings.c.id).with_for_update())
    query = sa.select(findings, decisions.c.snapshot).outerjoin(
        decisions, decisions.c.id == findings.c.decision_id
    )
    return {row.id: row for row in connection.execute(query.where(is_selected))}


def _build_row(finding: Finding, previous: sa.Row | None, now: datetime) -> dict[str, Any]:
    evidence = finding["evidence"]
    terms = [
        finding["id"],
        finding["type"],
        finding["summary"],
        *_list_addresses(finding),
        *evidence["domains"],
    ]
    terms += [evidence[name] for name in ("indicator", "predicted_class", "service", "technique_id")]
    row = {name: finding[name] for name in _COPIED_FIELDS} | {
        "search_text": " ".join(filter(None, terms)).casefold(),
        "is_open": True,
        "status": previous.status if previous else "new",
        "notified_severity": previous.notified_severity if previous else None,
        "opened_at": previous.opened_at if previous and previous.is_open else now,
        "updated_at": now,
    }
    if previous and previous.snapshot and has_changed_materially(previous.snapshot, finding):
        row["status"] = "changed"
    return row


def _is_notifiable(severity: Severity, notified_severity: Severity | None, min_severity: Severity) -> bool:
    if notified_severity:
        return SEVERITIES.index(severity) > SEVERITIES.index(notified_severity)
    return SEVERITIES.index(severity) >= SEVERITIES.index(min_severity)


def _classify_change(finding: Finding, previous: sa.Row | None) -> str | None:
    """Growth is recorded once per doubling, so history does not grow with every update."""
    if not previous or not previous.is_open:
        return "opened"
    if previous.severity != finding["severity"]:
        return "rescored"
    return "grew" if finding["flow_count"].bit_length() > previous.flow_count.bit_length() else None


def _list_addresses(finding: Finding) -> Iterator[str]:
    """These lists hold src_ip and dst_ip too."""
    yield from dict.fromkeys(finding["evidence"]["top_sources"] + finding["evidence"]["top_destinations"])


def _replace_details(connection: sa.Connection, batch: list[Finding]) -> None:
    if not batch:
        return
    upsert_rows(connection, finding_documents, [{"finding_id": row["id"], "document": row} for row in batch])
    finding_ids = [finding["id"] for finding in batch]
    connection.execute(finding_addresses.delete().where(finding_addresses.c.finding_id.in_(finding_ids)))
    addresses = [
        {"finding_id": finding["id"], "address_key": key}
        for finding in batch
        for key in {make_address_sort_key(pack_address(address)) for address in _list_addresses(finding)}
    ]
    connection.execute(finding_addresses.insert(), addresses)


def _close_findings(connection: sa.Connection, finding_ids: list[str], now: datetime) -> Sequence[Finding]:
    is_selected = findings.c.id.in_(finding_ids)
    connection.execute(
        findings.update().where(is_selected).values(is_open=False, notified_severity=None, updated_at=now)
    )
    return connection.scalars(_SELECT_DOCUMENTS.where(is_selected)).all()


def _append_changes(
    connection: sa.Connection,
    history: list[tuple[str, Finding]],
    events: list[tuple[str, Finding]],
    now: datetime,
) -> None:
    if history:
        rows = [
            {"finding_id": finding["id"], "change": change}
            | {name: finding[name] for name in ("severity", "score", "flow_count")}
            for change, finding in history
        ]
        connection.execute(finding_history.insert().values(created_at=now), rows)
    if events:
        rows = [{"kind": kind, "finding": finding} for kind, finding in events]
        connection.execute(outbox_events.insert().values(created_at=now), rows)
