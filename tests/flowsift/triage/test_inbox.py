from datetime import timedelta
from ipaddress import ip_network

import pytest

from flowsift.errors import FlowsiftError
from flowsift.triage.decisions import record_decisions
from flowsift.triage.inbox import InboxFilter, count_by_severity, query_inbox
from tests.helpers.stored_findings import NOW, make_finding, store_findings


def test_filters_select_findings(database):
    evidence = {"top_destinations": ["2001:db8::7"], "domains": ["Backup.example"]}
    beacon = make_finding(
        "b", 0.8, evidence, type="beacon", direction="outbound", first_seen=NOW, last_seen=NOW
    )
    store_findings(database, make_finding("a"), beacon, make_finding("c", 0.1))
    store_findings(database, make_finding("a"), beacon)
    cases = [
        ({}, "bc"),
        ({"statuses": ["benign"]}, "a"),
        ({"statuses": [], "is_open": True}, "ba"),
        ({"severities": ["info"]}, "c"),
        ({"types": ["beacon"]}, "b"),
        ({"directions": ["internal"]}, "c"),
        ({"network": ip_network("2001:db8::/32")}, "b"),
        ({"network": ip_network("10.0.0.80")}, "c"),
        ({"seen_after": NOW}, "b"),
        ({"seen_before": NOW - timedelta(seconds=1)}, "c"),
        ({"search": "BACKUP 10.0.0.5"}, "b"),
        ({"search": "back%ple"}, ""),
        ({"search": "\0'"}, ""),
    ]
    with database.write() as connection:
        record_decisions(connection, ["a"], "benign", "analyst")
        for options, expected in cases:
            entries = query_inbox(connection, InboxFilter(**options)).entries
            assert "".join(entry.id for entry in entries) == expected, options
        assert count_by_severity(connection, InboxFilter()) == {"high": 1, "info": 1}


def test_new_findings_do_not_shift_later_pages(database):
    findings = [make_finding(f"{index:02}", index // 4 / 10) for index in range(21)]
    seen_ids, cursor = [], None
    for page_index in range(3):
        store_findings(
            database, *findings, *(make_finding(f"new{index}", 0.9) for index in range(page_index))
        )
        with database.read() as connection:
            page = query_inbox(connection, InboxFilter(), cursor=cursor, page_size=7)
        seen_ids, cursor = seen_ids + [entry.id for entry in page.entries], page.next_cursor
    assert (seen_ids, cursor) == ([finding["id"] for finding in reversed(findings)], None)
    with database.read() as connection, pytest.raises(FlowsiftError, match="cursor is 'x'"):
        query_inbox(connection, InboxFilter(), cursor="x")
