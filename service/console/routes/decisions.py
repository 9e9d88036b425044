"""Record and undo decisions."""

from datetime import datetime
from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

from flowsift.triage import decisions, tables
from service.console.dependencies import MAX_ROW_ID, Analyst, AppDatabase, RequestModel

router = APIRouter(tags=["Decisions"])


class DecisionRequest(RequestModel):
    finding_ids: list[str] = Field(min_length=1, max_length=decisions.MAX_DECIDED_FINDINGS)
    verdict: decisions.Verdict
    class_name: str | None = Field(None, max_length=100, description="Only for the verdict malicious.")
    comment: str = ""


class UndoRequest(RequestModel):
    decision_ids: list[Annotated[int, Field(ge=1, le=MAX_ROW_ID)]] = Field(
        min_length=1, max_length=decisions.MAX_DECIDED_FINDINGS
    )


class Decision(BaseModel):
    id: int
    finding_id: str = Field(validation_alias="subject_id")
    author: str
    created_at: datetime
    verdict: decisions.Verdict | None = Field(description="Null in a row that undoes another.")
    class_name: str | None
    comment: str
    undone_id: int | None
    is_undone: bool = False


class DecisionResult(BaseModel):
    decision_ids: list[int]
    superseded: list[Decision] = Field(description="Other users' decisions that were in effect until now.")


@router.post("/api/v1/decisions", status_code=201)
def record_decisions(body: DecisionRequest, user: Analyst, database: AppDatabase) -> DecisionResult:
    """Decide findings. Earlier decisions stay in their history. Needs an analyst."""
    class_name = (body.class_name or "").strip() or None
    with database.write() as connection:
        query = (
            sa.select(tables.findings.c.decision_id)
            .where(tables.findings.c.id.in_(body.finding_ids))
            .order_by(tables.findings.c.id)
        )
        previous = _read_decisions(connection, list(connection.scalars(query.with_for_update())))
        decision_ids = decisions.record_decisions(
            connection, body.finding_ids, body.verdict, user.name, class_name=class_name, comment=body.comment
        )
    superseded = [decision for decision in previous if decision.author != user.name]
    return DecisionResult(decision_ids=decision_ids, superseded=superseded)


@router.post("/api/v1/decisions/undo", status_code=204)
def undo_decisions(body: UndoRequest, user: Analyst, database: AppDatabase) -> None:
    """Undo decisions. Needs an analyst, or an admin for another user's decision."""
    with database.write() as connection:
        targets = _read_decisions(connection, body.decision_ids)
        if unknown_ids := set(body.decision_ids) - {decision.id for decision in targets}:
            raise HTTPException(404, f"There is no decision on a finding with id {min(unknown_ids)}.")
        for decision in targets:
            if decision.author != user.name and not user.has_role("admin"):
                raise HTTPException(
                    403, f"Only {decision.author} or an admin can undo decision {decision.id}."
                )
            decisions.undo_decision(connection, decision.id, user.name)


def _read_decisions(connection: sa.Connection, decision_ids: list[int]) -> list[Decision]:
    """Return them in order of finding id, the order in which writers lock findings."""
    columns = tables.decisions.c
    query = sa.select(*(column for column in columns if column.name != "snapshot")).where(
        columns.id.in_(decision_ids), columns.subject_type == "finding"
    )
    rows = connection.execute(query.order_by(columns.subject_id))
    return [Decision.model_validate(row, from_attributes=True) for row in rows]
