"""The ranked inbox: its page, its API and its export share one set of filters."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from ipaddress import ip_network
from typing import Annotated, Any, Literal, get_args

import pyarrow as pa
import sqlalchemy as sa
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import AfterValidator, BaseModel, Field

from flowsift.detection.findings import SEVERITIES, Severity
from flowsift.errors import FlowsiftError
from flowsift.reports.finding_files import FINDING_ENCODERS
from flowsift.schema.cidr import Network
from flowsift.schema.finding_types import FindingType
from flowsift.triage import inbox
from flowsift.triage.decisions import VERDICTS, Status
from flowsift.triage.findings import build_finding_table
from flowsift.triage.manifest import get_detector_status
from service.console.dependencies import AppDatabase, RequestModel
from service.console.health import list_delivery_problems, list_detector_problems
from service.console.rendering import render_page

Direction = Literal["outbound", "inbound", "internal", "external"]
View = Literal["open", "malicious", "unsure", "benign", "suppressed", "all"]
MEDIA_TYPES = frozendict(
    jsonl="application/x-ndjson", csv="text/csv", parquet="application/vnd.apache.parquet"
)

router = APIRouter(tags=["Findings"])


def _convert_to_utc(time: datetime) -> datetime:
    if not 1900 < time.year < 9000:
        raise ValueError(f"the year is {time.year}; expected 1901 to 8999")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


UtcTime = Annotated[datetime, AfterValidator(_convert_to_utc)]


class Filters(RequestModel):
    status: View = Field("open", description="open means that it awaits a decision.")
    q: str = Field("", max_length=500, description="Words that must all occur.")
    severity: list[Severity] = Field([])
    type: list[FindingType] = Field([])
    direction: list[Direction] = Field([])
    host: str | None = Field(None, description="An address or network among its top sources or destinations.")
    after: UtcTime | None = Field(None, description="Active at or after this time. Without an offset, UTC.")
    before: UtcTime | None = Field(None, description="Active at or before this time.")
    opened_after: UtcTime | None = Field(None, description="Opened by the detector after this time.")

    def build_inbox_filter(self) -> inbox.InboxFilter:
        statuses: tuple[Status, ...] = tuple(verdict for verdict in VERDICTS if verdict == self.status)
        return inbox.InboxFilter(
            statuses=("new", "changed") if self.status == "open" else statuses,
            is_suppressed={"open": False, "suppressed": True}.get(self.status),
            severities=self.severity,
            types=self.type,
            directions=self.direction,
            network=parse_network("host", self.host) if self.host else None,
            seen_after=self.after,
            seen_before=self.before,
            opened_after=self.opened_after,
            search=self.q,
        )


class PageQuery(Filters):
    cursor: str | None = Field(None, description="The next_cursor of the previous page.")
    limit: int = Field(50, ge=1, le=inbox.MAX_PAGE_SIZE)


class ExportQuery(Filters):
    format: Literal["csv", "jsonl", "parquet"] = "csv"


class Entry(BaseModel):
    finding: dict[str, Any] = Field(
        validation_alias="document", description="As `flowsift detect` writes it."
    )
    status: Status
    is_open: bool = Field(description="Whether the retained flows still produce it.")
    decision_id: int | None
    opened_at: datetime
    updated_at: datetime


class FindingPage(BaseModel):
    entries: list[Entry]
    next_cursor: str | None


def parse_network(parameter_name: str, text: str) -> Network:
    try:
        return ip_network(text.strip().partition("%")[0], strict=False)
    except ValueError:
        raise FlowsiftError(
            f"{parameter_name} is {text[:80]!r}; expected an address or a network such as 192.0.2.0/24"
        ) from None


def build_entry(row: sa.Row) -> Entry:
    return Entry.model_validate(row, from_attributes=True)


@router.get("/", include_in_schema=False)
def show_inbox(request: Request, query: Annotated[PageQuery, Query()], database: AppDatabase) -> HTMLResponse:
    page, severity_counts, error = FindingPage(entries=[], next_cursor=None), {}, None
    with database.read() as connection:
        last_update_time = inbox.get_last_update_time(connection)
        has_detector = bool(get_detector_status(connection))
        problems = list_detector_problems(connection) + list_delivery_problems(connection)
        try:
            filters = query.build_inbox_filter()
            page = _read_page(connection, query)
            severity_counts = inbox.count_by_severity(connection, replace(filters, severities=()))
        except FlowsiftError as filter_error:  # shown beside the form, which keeps its values
            error = str(filter_error)
    return render_page(
        request,
        "inbox.html",
        422 if error else 200,
        query=query,
        page=page,
        error=error,
        severity_counts={name: severity_counts.get(name, 0) for name in reversed(SEVERITIES)},
        last_update_time=last_update_time,
        has_detector=has_detector,
        problems=problems if has_detector else [],
        views=get_args(View),
        types=get_args(FindingType),
        directions=get_args(Direction),
    )


@router.get("/api/v1/findings")
def list_findings(query: Annotated[PageQuery, Query()], database: AppDatabase) -> FindingPage:
    """List findings, highest score first."""
    with database.read() as connection:
        return _read_page(connection, query)


@router.get("/api/v1/findings/counts")
def count_findings(query: Annotated[Filters, Query()], database: AppDatabase) -> dict[str, int]:
    """Count the findings that match, by severity."""
    with database.read() as connection:
        return inbox.count_by_severity(connection, query.build_inbox_filter())


@router.get("/api/v1/findings/export", response_class=Response)
def export_findings(query: Annotated[ExportQuery, Query()], database: AppDatabase) -> Response:
    """Download every finding that matches, with the fields of `flowsift detect --output` and its status."""
    with database.read() as connection:
        findings = pa.concat_tables(_read_tables(connection, query.build_inbox_filter()))
    headers = {"Content-Disposition": f'attachment; filename="findings.{query.format}"'}
    return Response(FINDING_ENCODERS[query.format](findings), 200, headers, MEDIA_TYPES[query.format])


def _read_page(connection: sa.Connection, query: PageQuery) -> FindingPage:
    page = inbox.query_inbox(
        connection, query.build_inbox_filter(), cursor=query.cursor, page_size=query.limit
    )
    return FindingPage(entries=list(map(build_entry, page.entries)), next_cursor=page.next_cursor)


def _read_tables(connection: sa.Connection, filters: inbox.InboxFilter) -> Iterator[pa.Table]:
    cursor = None
    while True:
        page = inbox.query_inbox(connection, filters, cursor=cursor, page_size=inbox.MAX_PAGE_SIZE)
        statuses = pa.array([row.status for row in page.entries], pa.string())
        yield build_finding_table([row.document for row in page.entries]).append_column("status", statuses)
        if not (cursor := page.next_cursor):
            return
