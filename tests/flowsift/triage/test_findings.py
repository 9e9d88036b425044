from datetime import timedelta

from flowsift.triage import outbox
from flowsift.triage.findings import FindingChanges, list_history, read_findings
from tests.helpers.stored_findings import NOW, make_finding, store_findings


def list_events(database, output_name="siem"):
    with database.write() as connection:
        outbox.register_output(connection, output_name)
        events = outbox.list_pending_events(connection, output_name)
    return [(event.kind, event.finding["id"], event.finding["severity"]) for event in events]


def test_findings_round_trip_and_unchanged_ones_are_skipped(database):
    findings = [make_finding("a", 0.9, summary="nul \0, \u00e9"), make_finding("b", 0.1)]
    assert store_findings(database, *findings) == FindingChanges(opened_count=2, event_count=1)
    assert store_findings(database, *findings) == FindingChanges()
    with database.read() as connection:
        assert read_findings(connection).to_pylist() == findings


def test_events_mark_opening_each_new_peak_and_closing(database):
    for score in (0.3, 0.6, 0.65, 0.3, 0.6, 0.8, 0.6, 0.8):
        store_findings(database, make_finding("a", score), make_finding("low", 0.3))
    assert store_findings(database).closed_count == 2
    assert list_events(database) == [
        ("opened", "a", "medium"),
        ("severity_rose", "a", "high"),
        ("closed", "a", "high"),
    ]
    store_findings(database, make_finding("a", 0.6))
    assert list_events(database)[3:] == [("opened", "a", "medium")]


def test_lowered_threshold_sends_existing_findings(database):
    store_findings(database, make_finding("a", 0.3))
    store_findings(database, make_finding("a", 0.3), min_event_severity="low")
    assert list_events(database) == [("opened", "a", "low")]


def test_history_records_growth_per_doubling(database):
    for flow_count, score in ((300, 0.6), (301, 0.6), (600, 0.6), (601, 0.8)):
        store_findings(database, make_finding(score=score, flow_count=flow_count))
    store_findings(database)
    with database.read() as connection:
        history = [(row.change, row.flow_count) for row in list_history(connection, "a")]
    assert history == [("opened", 300), ("grew", 600), ("rescored", 601), ("closed", 601)]


def test_output_that_is_down_loses_nothing_and_delays_no_other(database):
    store_findings(database, make_finding("a"))
    assert list_events(database, "up") == list_events(database, "down") != []
    with database.write() as connection:
        (event,) = outbox.list_pending_events(connection, "up")
        outbox.acknowledge_events(connection, "up", event.id)
        outbox.record_delivery_error(connection, "down", "timeout")
        outbox.delete_delivered_events(connection, NOW + timedelta(1))
        outputs = [
            (row.output_name, row.pending_count, row.last_error) for row in outbox.list_outputs(connection)
        ]
        assert outputs == [("down", 1, "timeout"), ("up", 0, None)]
        outbox.remove_output(connection, "down")
        outbox.delete_delivered_events(connection, NOW + timedelta(1))
    store_findings(database)
    assert list_events(database, "up") == list_events(database, "new") == [("closed", "a", "medium")]


def test_repeated_id_is_stored_once(database):
    assert store_findings(database, make_finding("a", 0.8), make_finding("a", 0.6)).opened_count == 1
    assert list_events(database) == [("opened", "a", "high")]
