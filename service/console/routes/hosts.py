"""A host: its peers, its services and its findings."""

from datetime import datetime
from ipaddress import ip_network
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from flowsift.schema.addresses import normalize_address
from flowsift.triage import activity, inbox
from service.console.dependencies import AppDatabase, AppFlowReader
from service.console.rendering import render_page
from service.console.routes.inbox import Entry, build_entry

MAX_ROW_COUNT = 20
_AGGREGATES = frozendict(
    flow_count="sum", src_bytes="sum", dst_bytes="sum", first_seen="min", last_seen="max"
)

router = APIRouter(tags=["Hosts"])


class Summary(BaseModel):
    total_count: int
    rows: list[dict[str, Any]] = Field(description="The groups with the most flows.")


class Host(BaseModel):
    address: str
    first_seen: datetime | None
    last_seen: datetime | None
    findings: list[Entry] = Field(description="The highest-ranked ones, in any status.")
    finding_count: int
    peers: Summary = Field(description="Hosts that it connected to.")
    clients: Summary = Field(description="Hosts that connected to it.")
    services: Summary = Field(description="Ports on which it answered.")
    used_services: Summary = Field(description="Ports that it connected to.")


def summarize_conversations(conversations: pa.Table, keys: list[str], limit: int = MAX_ROW_COUNT) -> Summary:
    """Each group also names one domain and one service of its busiest conversations."""
    domains = pc.binary_join(pc.list_slice(conversations["domains"], 0, 1), "")
    conversations = conversations.append_column("domain", pc.if_else(pc.equal(domains, ""), None, domains))
    aggregates = _AGGREGATES | {"domain": "first", "service": "first"}
    groups = conversations.group_by(keys, use_threads=False).aggregate(list(aggregates.items()))
    groups = groups.rename_columns({f"{name}_{function}": name for name, function in aggregates.items()})
    rows = groups.sort_by([("flow_count", "descending")])[:limit].to_pylist()
    return Summary(total_count=len(groups), rows=rows)


@router.get("/hosts/{address}", include_in_schema=False)
def show_host(request: Request, address: str, database: AppDatabase, reader: AppFlowReader) -> HTMLResponse:
    return render_page(request, "host.html", host=get_host(address, database, reader))


@router.get("/api/v1/hosts/{address}")
def get_host(address: str, database: AppDatabase, reader: AppFlowReader) -> Host:
    """Return a host's findings, and its peers and services in the retained flows."""
    if not (normalized := normalize_address(address)):
        raise HTTPException(422, f"address is {address[:80]!r}; expected an IPv4 or IPv6 address")
    filters = inbox.InboxFilter(statuses=(), is_suppressed=None, network=ip_network(normalized))
    with database.read() as connection:
        host = activity.get_host(connection, normalized)
        page = inbox.query_inbox(connection, filters, page_size=MAX_ROW_COUNT)
        finding_count = sum(inbox.count_by_severity(connection, filters).values())
    outgoing, incoming = reader.read_peers(normalized), reader.read_clients(normalized)
    if not (host or finding_count or len(outgoing) or len(incoming)):
        raise HTTPException(404, f"No flow of {normalized} has been stored.")
    return Host(
        address=normalized,
        first_seen=host.first_seen if host else None,
        last_seen=host.last_seen if host else None,
        findings=list(map(build_entry, page.entries)),
        finding_count=finding_count,
        peers=summarize_conversations(outgoing, ["dst_ip"]),
        clients=summarize_conversations(incoming, ["src_ip"]),
        services=summarize_conversations(
            incoming.filter(pc.field("answered_count") > 0), ["dst_port", "protocol"]
        ),
        used_services=summarize_conversations(outgoing, ["dst_port", "protocol"]),
    )
