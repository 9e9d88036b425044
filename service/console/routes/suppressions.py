"""Preview, create and revoke suppression rules."""

import heapq
from datetime import UTC, datetime, timedelta
from typing import Annotated, get_args

import sqlalchemy as sa
from fastapi import APIRouter, HTTPException, Path, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from flowsift.errors import FlowsiftError
from flowsift.schema.finding_types import FindingType
from flowsift.triage import inbox, suppressions, tables
from service.console.dependencies import MAX_ROW_ID, Analyst, AppDatabase, AppFlowReader, RequestModel
from service.console.rendering import render_page
from service.console.routes.inbox import Entry, build_entry, parse_network

MAX_PREVIEW_COUNT = 20
MAX_EXPIRY_DAYS = 365

router = APIRouter(tags=["Suppressions"])


class RuleConditions(RequestModel):
    src_network: str | None = Field(None, description="An address or a network.")
    dst_network: str | None = Field(None, description="An address or a network.")
    domain: str | None = Field(None, max_length=253, description="Includes its subdomains.")
    dst_port: int | None = Field(None, ge=0, le=65535)
    finding_type: FindingType | None = None

    def build_conditions(self) -> suppressions.Conditions:
        source, destination = (
            text and str(parse_network(name, text))
            for name, text in (("src_network", self.src_network), ("dst_network", self.dst_network))
        )
        domain = self.domain and self.domain.strip()
        return suppressions.Conditions(source, destination, domain, self.dst_port, self.finding_type)


class RuleRequest(RuleConditions):
    reason: str = Field(pattern=r"\S", max_length=1000)
    expires_in_days: int = Field(
        30, ge=0, le=MAX_EXPIRY_DAYS, description="0 means never, and needs an admin."
    )


class Rule(BaseModel):
    id: int
    src_network: str | None
    dst_network: str | None
    domain: str | None
    dst_port: int | None
    finding_type: str | None
    reason: str
    author: str
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    revoked_by: str | None
    is_active: bool


class CreatedRule(BaseModel):
    id: int
    hidden_count: int


class Preview(BaseModel):
    hidden_count: int = Field(description="Open findings whose conversations all match.")
    reduced_count: int = Field(description="Open findings of which only some conversations match.")
    malicious_count: int = Field(description="Findings of both kinds that were decided as malicious.")
    hidden: list[Entry] = Field(description="The malicious and then the highest-ranked ones.")
    reduced: list[Entry]


@router.get("/suppressions", include_in_schema=False)
def show_rules(
    request: Request, query: Annotated[RuleConditions, Query()], database: AppDatabase, reader: AppFlowReader
) -> HTMLResponse:
    preview, error = None, None
    if request.query_params:
        try:
            preview = preview_rule(query, database, reader)
        except FlowsiftError as rule_error:
            error = str(rule_error)
    context = {"query": query, "preview": preview, "error": error, "types": get_args(FindingType)}
    return render_page(
        request, "suppressions.html", 422 if error else 200, rules=list_rules(database), **context
    )


@router.get("/api/v1/suppressions")
def list_rules(database: AppDatabase) -> list[Rule]:
    """List the rules, newest first, including those that have ended."""
    with database.read() as connection:
        return [Rule(**row._mapping) for row in suppressions.list_rules(connection)]


@router.get("/api/v1/suppressions/preview")
def preview_rule(
    query: Annotated[RuleConditions, Query()], database: AppDatabase, reader: AppFlowReader
) -> Preview:
    """Return the open findings that a rule would hide or reduce."""
    hidden_ids, reduced_ids = suppressions.match_findings(query.build_conditions(), reader.read_members())
    columns = tables.findings.c
    with database.read() as connection:
        rows = connection.execute(sa.select(columns.id, columns.status == "malicious", columns.score))
        ranks = {finding_id: (is_malicious, score) for finding_id, is_malicious, score in rows}
        hidden, reduced = (
            heapq.nlargest(MAX_PREVIEW_COUNT, ranks.keys() & ids, ranks.__getitem__)
            for ids in (hidden_ids, reduced_ids)
        )
        return Preview(
            hidden_count=len(hidden_ids),
            reduced_count=len(reduced_ids),
            malicious_count=sum(ranks[key][0] for key in ranks.keys() & (hidden_ids + reduced_ids)),
            hidden=_read_entries(connection, hidden),
            reduced=_read_entries(connection, reduced),
        )


@router.post("/api/v1/suppressions", status_code=201)
def create_rule(
    body: RuleRequest, user: Analyst, database: AppDatabase, reader: AppFlowReader
) -> CreatedRule:
    """Create a rule, which the detector applies at its next update. Needs an analyst."""
    if not body.expires_in_days and not user.has_role("admin"):
        raise HTTPException(403, "A rule that never expires needs the admin role.")
    conditions = body.build_conditions()
    hidden_ids, _ = suppressions.match_findings(conditions, reader.read_members())
    expires_at = datetime.now(UTC) + timedelta(days=body.expires_in_days) if body.expires_in_days else None
    with database.write() as connection:
        rule_id = suppressions.create_rule(
            connection,
            conditions,
            reason=body.reason,
            author=user.name,
            expires_at=expires_at,
            hidden_ids=hidden_ids,
        )
    return CreatedRule(id=rule_id, hidden_count=len(hidden_ids))


@router.delete("/api/v1/suppressions/{rule_id}", status_code=204)
def revoke_rule(
    rule_id: Annotated[int, Path(ge=1, le=MAX_ROW_ID)], user: Analyst, database: AppDatabase
) -> None:
    """End a rule. The findings that it hid return. Needs an analyst."""
    with database.write() as connection:
        suppressions.revoke_rule(connection, rule_id, user.name)


def _read_entries(connection: sa.Connection, finding_ids: list[str]) -> list[Entry]:
    return [build_entry(row) for key in finding_ids if (row := inbox.get_finding(connection, key))]
