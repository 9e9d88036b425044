"""Analysts' decisions. Rows are only appended: an undo is a row that refers to the decision it cancels."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, get_args

import sqlalchemy as sa

from flowsift.detection.findings import SEVERITIES
from flowsift.errors import FlowsiftError
from flowsift.triage.tables import decisions, finding_documents, findings

type Verdict = Literal["malicious", "benign", "unsure"]
type Status = Literal["new", "changed"] | Verdict  # changed: decided, but materially different since
type Finding = Mapping[str, Any]  # a row of FINDING_SCHEMA

VERDICTS: tuple[Verdict, ...] = get_args(Verdict.__value__)
MATERIAL_GROWTH_FACTOR = 10
MAX_DECIDED_FINDINGS = 10_000
MAX_COMMENT_LENGTH = 10_000

_undoing = decisions.alias("undoing")
_IS_UNDONE = sa.exists().where(_undoing.c.undone_id == decisions.c.id)
_IS_VALID = sa.and_(decisions.c.verdict.is_not(None), ~_IS_UNDONE)


def has_changed_materially(decided: Finding, current: Finding) -> bool:
    """More of the same traffic is not a change: the flow count of every periodic service grows."""
    return (
        SEVERITIES.index(current["severity"]) > SEVERITIES.index(decided["severity"])
        or current["type"] != decided["type"]
        or any(
            after >= MATERIAL_GROWTH_FACTOR * max(before, 1)
            for before, after in zip(_measure_extent(decided), _measure_extent(current), strict=True)
        )
    )


def _measure_extent(finding: Finding) -> tuple[float, float]:
    measurements = finding["evidence"]["measurements"]
    return measurements["destination_count"], measurements["src_bytes"] / finding["flow_count"]


def record_decisions(
    connection: sa.Connection,
    finding_ids: Collection[str],
    verdict: Verdict,
    author: str,
    *,
    class_name: str | None = None,
    comment: str = "",
) -> list[int]:
    """Append one decision per finding, and return their ids in order of finding id."""
    if verdict not in VERDICTS:
        raise FlowsiftError(f"verdict is {verdict!r}; expected one of {', '.join(VERDICTS)}")
    if class_name and verdict != "malicious":
        raise FlowsiftError(f"class_name is {class_name!r}, but verdict is {verdict}; expected malicious")
    if len(comment) > MAX_COMMENT_LENGTH:
        raise FlowsiftError(f"comment has {len(comment)} characters; expected at most {MAX_COMMENT_LENGTH}")
    if len(finding_ids) > MAX_DECIDED_FINDINGS:
        raise FlowsiftError(
            f"finding_ids has {len(finding_ids)} ids; expected at most {MAX_DECIDED_FINDINGS}"
        )
    documents = _lock_findings(connection, finding_ids)
    if unknown_ids := set(finding_ids) - documents.keys():
        raise FlowsiftError(f"there is no finding with id {min(unknown_ids)!r}")
    decision_ids = []
    for finding_id, document in documents.items():
        decision_id = _append_row(
            connection,
            finding_id,
            author,
            verdict=verdict,
            class_name=class_name,
            comment=comment,
            snapshot=document,
        )
        _set_status(connection, finding_id, verdict, decision_id)
        decision_ids.append(decision_id)
    return decision_ids


def undo_decision(connection: sa.Connection, decision_id: int, author: str) -> None:
    """Cancel a decision, which puts the latest remaining one in effect. Idempotent."""
    is_target = decisions.c.id == decision_id
    finding_id = connection.scalar(
        sa.select(decisions.c.subject_id).where(is_target, decisions.c.verdict.is_not(None))
    )
    if finding_id is None:
        raise FlowsiftError(f"there is no decision with id {decision_id}")
    document = _lock_findings(connection, [finding_id]).get(finding_id)
    if connection.scalar(sa.select(_IS_UNDONE).select_from(decisions).where(is_target)):
        return
    _append_row(connection, finding_id, author, comment="", undone_id=decision_id)
    remaining = connection.execute(
        decisions.select()
        .where(decisions.c.subject_id == finding_id, _IS_VALID)
        .order_by(decisions.c.id.desc())
    ).first()
    if remaining and document:
        is_changed = has_changed_materially(remaining.snapshot, document)
        _set_status(connection, finding_id, "changed" if is_changed else remaining.verdict, remaining.id)
    else:
        _set_status(connection, finding_id, "new", None)


def list_decisions(connection: sa.Connection, finding_id: str) -> list[sa.Row]:
    """Return a finding's decisions and undo rows, oldest first, each with `is_undone`."""
    query = sa.select(decisions, _IS_UNDONE.label("is_undone")).where(decisions.c.subject_id == finding_id)
    return list(connection.execute(query.order_by(decisions.c.id)))


def list_effective_decisions(connection: sa.Connection, subject_type: str = "finding") -> list[sa.Row]:
    """Return each decided finding's or flow's decision in effect. Its `snapshot` is the training row."""
    is_selected = sa.and_(decisions.c.subject_type == subject_type, _IS_VALID)
    latest_ids = sa.select(sa.func.max(decisions.c.id)).where(is_selected).group_by(decisions.c.subject_id)
    latest = decisions.alias("latest")
    return list(connection.execute(latest.select().where(latest.c.id.in_(latest_ids)).order_by(latest.c.id)))


def _lock_findings(connection: sa.Connection, finding_ids: Collection[str]) -> dict[str, Finding]:
    """Return the documents by id. Every writer locks in id order, which prevents deadlocks."""
    locked = sa.select(findings.c.id).where(findings.c.id.in_(finding_ids)).order_by(findings.c.id)
    connection.execute(locked.with_for_update())
    query = finding_documents.select().where(finding_documents.c.finding_id.in_(finding_ids))
    return {row.finding_id: row.document for row in connection.execute(query.order_by("finding_id"))}


def _append_row(connection: sa.Connection, finding_id: str, author: str, **values: Any) -> int:
    values |= {"subject_type": "finding", "subject_id": finding_id, "author": author}
    insert = decisions.insert().returning(decisions.c.id)
    return connection.execute(insert, values | {"created_at": datetime.now(UTC)}).scalar_one()


def _set_status(connection: sa.Connection, finding_id: str, status: Status, decision_id: int | None) -> None:
    update = findings.update().where(findings.c.id == finding_id)
    connection.execute(update, {"status": status, "decision_id": decision_id})
