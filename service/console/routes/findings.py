"""One finding, with everything needed to decide it."""

from datetime import datetime
from ipaddress import ip_network
from typing import Annotated, Any

import pyarrow.compute as pc
import sqlalchemy as sa
from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from flowsift.flow_store.queries import FlowReader
from flowsift.flow_store.storage import StorageError
from flowsift.triage import inbox
from flowsift.triage.decisions import list_decisions
from flowsift.triage.findings import list_history
from service.console.charts import build_finding_charts
from service.console.dependencies import AppDatabase, AppFlowReader
from service.console.rendering import render_page
from service.console.routes.decisions import Decision
from service.console.routes.hosts import Summary, summarize_conversations
from service.console.routes.inbox import Entry, build_entry

PAGE_FLOW_COUNT = 200
MAX_FLOW_COUNT = 10_000
MAX_RELATED_COUNT = 8
MAX_CLIENT_COUNT = 10
SCAN_TYPES = ("port_scan", "host_sweep")

router = APIRouter(tags=["Findings"])


class Change(BaseModel):
    created_at: datetime
    change: str
    severity: str
    score: float
    flow_count: int


class FindingDetail(BaseModel):
    entry: Entry
    history: list[Change]
    decisions: list[Decision]
    related: list[Entry] = Field(
        description="The highest-ranked findings of its source, then of its destination."
    )


@router.get("/findings/{finding_id}", include_in_schema=False)
def show_finding(
    request: Request, finding_id: str, database: AppDatabase, reader: AppFlowReader
) -> HTMLResponse:
    return render_page(request, "finding.html", **build_context(finding_id, database, reader))


def build_context(finding_id: str, database: AppDatabase, reader: FlowReader) -> dict[str, Any]:
    detail = get_finding(finding_id, database)
    finding = detail.entry.finding
    flows, clients, answered, storage_error = [], None, None, None
    try:
        flows = reader.read_finding_flows(finding_id, PAGE_FLOW_COUNT).to_pylist()
        clients = summarize_clients(reader, finding)
        if finding["type"] in SCAN_TYPES and finding["src_ip"] and detail.entry.is_open:
            conversations = reader.read_answered_members(finding_id, finding["src_ip"])
            answered = summarize_conversations(conversations, ["dst_ip", "dst_port", "protocol"])
    except StorageError as error:  # the finding can be decided without its flows
        storage_error = str(error)
    return dict(
        detail,
        flows=flows,
        clients=clients,
        answered=answered,
        storage_error=storage_error,
        charts=build_finding_charts(finding, flows),
    )


@router.get("/api/v1/findings/{finding_id}")
def get_finding(finding_id: str, database: AppDatabase) -> FindingDetail:
    """Return a finding with its history, decisions and related findings."""
    with database.read() as connection:
        entry = _read_entry(connection, finding_id)
        return FindingDetail(
            entry=entry,
            history=[Change(**row._mapping) for row in list_history(connection, finding_id)],
            decisions=[Decision(**row._mapping) for row in list_decisions(connection, finding_id)],
            related=list_related(connection, entry.finding),
        )


@router.get("/api/v1/findings/{finding_id}/flows")
def list_finding_flows(
    finding_id: str,
    database: AppDatabase,
    reader: AppFlowReader,
    limit: Annotated[int, Query(ge=1, le=MAX_FLOW_COUNT)] = PAGE_FLOW_COUNT,
) -> list[dict[str, Any]]:
    """Return an open finding's latest flows, newest first."""
    with database.read() as connection:
        _read_entry(connection, finding_id)
    return reader.read_finding_flows(finding_id, limit).to_pylist()


def _read_entry(connection: sa.Connection, finding_id: str) -> Entry:
    if not (row := inbox.get_finding(connection, finding_id)):
        raise HTTPException(404, f"There is no finding with id {finding_id[:80]!r}.")
    return build_entry(row)


def list_related(connection: sa.Connection, finding: dict[str, Any]) -> list[Entry]:
    """Findings of the source come first: those of a busy destination mostly concern other clients."""
    rows: dict[str, sa.Row] = {}
    for address in filter(None, (finding["src_ip"], finding["dst_ip"])):
        filters = inbox.InboxFilter(statuses=(), is_suppressed=None, network=ip_network(address))
        page = inbox.query_inbox(connection, filters, page_size=MAX_RELATED_COUNT + 1)
        rows |= {row.id: row for row in page.entries if row.id != finding["id"]}
    return list(map(build_entry, list(rows.values())[:MAX_RELATED_COUNT]))


def summarize_clients(reader: FlowReader, finding: dict[str, Any]) -> Summary | None:
    """Return the other hosts that use the finding's destination, if it has only one."""
    if not finding["dst_ip"]:
        return None
    conversations = reader.read_clients(finding["dst_ip"])
    others = conversations.filter(pc.field("src_ip") != (finding["src_ip"] or ""))
    return summarize_conversations(others, ["src_ip"], MAX_CLIENT_COUNT)
