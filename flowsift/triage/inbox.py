"""The analyst's ranked list of findings, with filters, search and keyset paging."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from ipaddress import IPv4Network, IPv6Network

import sqlalchemy as sa

from flowsift.errors import FlowsiftError
from flowsift.schema.addresses import get_network_range
from flowsift.triage.decisions import Status
from flowsift.triage.suppressions import select_suppressed_ids
from flowsift.triage.tables import finding_addresses, finding_documents, findings

MAX_PAGE_SIZE = 1000
MAX_SEARCH_TERMS = 20

_STATE_COLUMNS = findings.c["id", "score", "is_open", "status", "decision_id", "opened_at", "updated_at"]
_SELECT_ENTRIES = sa.select(*_STATE_COLUMNS, finding_documents.c.document).join_from(
    findings, finding_documents
)


@dataclass(frozen=True)
class InboxFilter:
    """An empty collection or None matches everything."""

    statuses: Collection[Status] = ("new", "changed")
    is_open: bool | None = None  # an undecided finding needs triage even after its flows have expired
    severities: Collection[str] = ()
    types: Collection[str] = ()
    directions: Collection[str] = ()
    network: IPv4Network | IPv6Network | None = None  # holds one of its top sources or destinations
    seen_after: datetime | None = None
    seen_before: datetime | None = None
    opened_after: datetime | None = None
    is_suppressed: bool | None = False
    search: str = ""  # every word must occur, in any case


@dataclass(frozen=True)
class InboxPage:
    entries: list[sa.Row]  # as `get_finding` returns
    next_cursor: str | None


def query_inbox(
    connection: sa.Connection, filters: InboxFilter, *, cursor: str | None = None, page_size: int = 50
) -> InboxPage:
    """Return the findings after `cursor`, highest score first. New findings do not shift later pages."""
    if not 1 <= page_size <= MAX_PAGE_SIZE:
        raise FlowsiftError(f"page_size is {page_size}; expected 1 to {MAX_PAGE_SIZE}")
    # The expression bypasses the rank index, through which a rare term reads every row in random order.
    score = findings.c.score + 0 if filters.search else findings.c.score
    order = score.desc(), findings.c.id.desc()
    page_ids = (
        sa.select(findings.c.id).where(*_build_conditions(filters)).order_by(*order).limit(page_size + 1)
    )
    if cursor:
        page_ids = page_ids.where(sa.tuple_(score, findings.c.id) < _parse_cursor(cursor))
    query = _SELECT_ENTRIES.where(findings.c.id.in_(page_ids.correlate(None))).order_by(*order)
    rows = list(connection.execute(query))
    entries = rows[:page_size]
    return InboxPage(entries, f"{entries[-1].score}_{entries[-1].id}" if rows[page_size:] else None)


def count_by_severity(connection: sa.Connection, filters: InboxFilter) -> dict[str, int]:
    query = sa.select(findings.c.severity, sa.func.count()).where(*_build_conditions(filters))
    return dict(connection.execute(query.group_by(findings.c.severity)).all())


def get_finding(connection: sa.Connection, finding_id: str) -> sa.Row | None:
    """Return id, score, is_open, status, decision_id, opened_at, updated_at and document."""
    return connection.execute(_SELECT_ENTRIES.where(findings.c.id == finding_id)).first()


def get_last_update_time(connection: sa.Connection) -> datetime | None:
    """Every finding that a later transaction opens has a later `opened_at`."""
    return connection.scalar(sa.select(sa.func.max(findings.c.updated_at)))


def _parse_cursor(cursor: str) -> tuple[float, str]:
    try:
        score, finding_id = cursor.split("_")
        return float(score), finding_id
    except ValueError:
        raise FlowsiftError(f"cursor is {cursor[:80]!r}; expected the next_cursor of a page") from None


def _build_conditions(filters: InboxFilter) -> Iterator[sa.ColumnElement[bool]]:
    for column, values in (
        (findings.c.status, filters.statuses),
        (findings.c.severity, filters.severities),
        (findings.c.type, filters.types),
        (findings.c.direction, filters.directions),
    ):
        if values:
            yield column.in_(values)
    if filters.is_open is not None:
        yield findings.c.is_open == filters.is_open
    if filters.is_suppressed is not None:
        is_suppressed = findings.c.id.in_(select_suppressed_ids())
        yield is_suppressed if filters.is_suppressed else ~is_suppressed
    if filters.network:
        is_in_network = finding_addresses.c.address_key.between(*get_network_range(filters.network))
        yield findings.c.id.in_(sa.select(finding_addresses.c.finding_id).where(is_in_network))
    if filters.seen_after:
        yield findings.c.last_seen >= filters.seen_after
    if filters.seen_before:
        yield findings.c.first_seen <= filters.seen_before
    if filters.opened_after:
        yield findings.c.opened_at > filters.opened_after
    terms = filters.search.casefold().split()
    if len(terms) > MAX_SEARCH_TERMS:
        raise FlowsiftError(f"search has {len(terms)} words; expected at most {MAX_SEARCH_TERMS}")
    for term in terms:
        yield findings.c.search_text.contains(term, autoescape=True)
