from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from flowsift.errors import FlowsiftError
from flowsift.triage.decisions import (
    has_changed_materially,
    list_decisions,
    list_effective_decisions,
    record_decisions,
    undo_decision,
)
from flowsift.triage.findings import build_finding_table, delete_closed_findings
from flowsift.triage.inbox import get_finding
from tests.helpers.stored_findings import NOW, make_finding, store_findings


def decide(database, verdict, finding_ids=("a",), author="analyst", **options):
    with database.write() as connection:
        return record_decisions(connection, list(finding_ids), verdict, author, **options)[0]


def get_status(database):
    with database.read() as connection:
        return get_finding(connection, "a").status


def test_undo_restores_the_previous_decision(database):
    store_findings(database, make_finding())
    first_id, second_id = decide(database, "benign"), decide(database, "malicious", class_name="scan")
    for decision_id, expected in ((second_id, "benign"), (second_id, "benign"), (first_id, "new")):
        with database.write() as connection:
            undo_decision(connection, decision_id, "admin")
        assert get_status(database) == expected
    with database.read() as connection:
        assert [row.is_undone for row in list_decisions(connection, "a")] == [True, True, False, False]
        assert list_effective_decisions(connection) == []


def test_concurrent_analysts_and_detector_lose_no_decision(database):
    def update_findings():
        for flow_count in range(300, 310):
            store_findings(database, *(make_finding(name, flow_count=flow_count) for name in "ab"))

    update_findings()
    with ThreadPoolExecutor(5) as executor:
        futures = [executor.submit(update_findings)]
        futures += [
            executor.submit(
                decide, database, ("benign", "unsure")[index % 2], ("ab", "ba")[index % 2], str(index)
            )
            for index in range(20)
        ]
    for future in futures:
        future.result()
    with database.read() as connection:
        rows, finding = list_decisions(connection, "a"), get_finding(connection, "a")
    assert sorted(int(row.author) for row in rows) == list(range(20))
    assert (finding.decision_id, finding.status) == (rows[-1].id, rows[-1].verdict)


def test_decided_finding_returns_only_after_a_material_change(database):
    store_findings(database, make_finding())
    decide(database, "benign")
    store_findings(database)
    store_findings(database, make_finding(score=0.7, flow_count=10**6))
    assert get_status(database) == "benign"
    store_findings(database, make_finding(score=0.8))
    assert get_status(database) == "changed"
    decide(database, "benign")
    store_findings(database, make_finding(score=0.85))
    assert get_status(database) == "benign"


@pytest.mark.parametrize("name", ["destination_count", "src_bytes"])
def test_tenfold_extent_is_a_material_change(name):
    decided = make_finding()
    measurements = decided["evidence"]["measurements"]
    for factor in (9, 10):
        current = make_finding(evidence={"measurements": measurements | {name: measurements[name] * factor}})
        assert has_changed_materially(decided, current) == (factor == 10)


def test_decision_and_snapshot_outlive_retention(database):
    store_findings(database, make_finding("a"), make_finding("b"))
    decide(database, "malicious")
    store_findings(database, make_finding("a", flow_count=5), make_finding("b"))
    store_findings(database)
    with database.write() as connection:
        delete_closed_findings(connection, NOW + timedelta(1))
        assert get_finding(connection, "a") and not get_finding(connection, "b")
        snapshots = [row.snapshot for row in list_effective_decisions(connection)]
    assert build_finding_table(snapshots).to_pylist() == [make_finding("a")]


def test_invalid_decision_records_nothing(database):
    store_findings(database, make_finding())
    with pytest.raises(FlowsiftError, match="no finding with id 'z'"):
        decide(database, "benign", ["a", "z"])
    with pytest.raises(FlowsiftError, match="verdict is 'fine'"):
        decide(database, "fine")
    assert get_status(database) == "new"
