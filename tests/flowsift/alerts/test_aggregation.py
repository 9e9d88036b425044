import io
import json
import pickle
from collections import Counter
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

import flowsift
from flowsift.alerts import events as alerts
from flowsift.alerts.allowlist import Allowlist
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.alert_factories import NOON_EPOCH_SECONDS, decode_events, make_flow, make_verdicts

DAY = 86_400_000


def list_event_ids(verdicts):
    return sorted(event["event"]["id"] for event in decode_events(verdicts))


def test_aggregated_alert_shows_highest_scoring_flow(zeek_model):
    records = [
        make_flow(port=21, score=0.6, ts=NOON_EPOCH_SECONDS - 1),
        make_flow(label="benign", score=0.1),
        make_flow(port=22, target="10.0.0.10", score=0.99, ts=NOON_EPOCH_SECONDS + 301.5, uid="Cbest"),
        make_flow(port=23, score=0.7, ts=NOON_EPOCH_SECONDS + 400),
        make_flow(label="brute-force"),
        make_flow(source="203.0.113.8"),
    ]
    scan, *others = decode_events(make_verdicts(zeek_model, records))
    assert [event["flowsift"]["key"] for event in (scan, *others)] == [
        "203.0.113.7|portscan|2023-11-15T12:05:00Z",
        "203.0.113.7|brute-force|2023-11-15T12:00:00Z",
        "203.0.113.8|portscan|2023-11-15T12:00:00Z",
    ]
    expected = {"count": 3, "destinations": 2, "destination_ports": 3, "record": 3, "flow_uid": "Cbest"}
    assert scan["flowsift"].items() >= expected.items()
    assert scan["@timestamp"] == "2023-11-15T12:05:01.500Z"
    assert (scan["event"]["start"], scan["event"]["end"]) == (
        "2023-11-15T11:59:59.000Z",
        "2023-11-15T12:06:40.000Z",
    )
    assert scan["destination"] == {"address": "10.0.0.10", "ip": "10.0.0.10", "port": 22}


flows = st.builds(
    make_flow,
    source=st.sampled_from(["10.0.0.1", "10.0.0.2", "::1", "printer", None]),
    port=st.integers(1, 3),
    label=st.sampled_from(["benign", "portscan", "brute-force"]),
    score=st.sampled_from([0.6, 0.9]),
    ts=st.none() | st.integers(NOON_EPOCH_SECONDS, NOON_EPOCH_SECONDS + 3),
)


@given(st.lists(flows, max_size=30), st.randoms())
def test_every_attack_is_counted_once_and_ids_ignore_order(zeek_model, records, random):
    verdicts = make_verdicts(zeek_model, records)
    counted = [
        ((event.get("source", {}).get("address"), event["rule"]["name"]), event["flowsift"]["count"])
        for event in decode_events(verdicts)
    ]
    expected = Counter((r.get("id.orig_h"), r["label"]) for r in records if r["label"] != "benign")
    assert sorted(counted, key=repr) == sorted(expected.items(), key=repr)
    assert list_event_ids(verdicts) == list_event_ids(
        make_verdicts(zeek_model, random.sample(records, len(records)))
    )


def test_id_is_independent_of_time_batch_and_model_version(zeek_model, monkeypatch):
    first = make_verdicts(zeek_model, [make_flow()])
    before = list_event_ids(first)
    monkeypatch.setattr(alerts, "_get_time_ms", lambda: 9 * DAY)
    retried = make_verdicts(zeek_model, [make_flow(label="benign"), make_flow(score=0.8)])
    assert list_event_ids(replace(retried, model=first.model.partition(":")[0] + ":newer")) == before


def test_different_flows_never_share_an_id(zeek_model):
    variants = [
        [make_flow()],
        [make_flow(), make_flow()],
        [make_flow(ts=NOON_EPOCH_SECONDS)],
        [make_flow(uid="C2")],
        [make_flow(target="10.0.0.1")],
    ]
    variants += [[make_flow(orig_pkts=7)], [make_flow(label="brute-force")], [make_flow(**{"id.orig_p": 1})]]
    assert len({list_event_ids(make_verdicts(zeek_model, records))[0] for records in variants}) == len(
        variants
    )


def test_flow_without_time_or_endpoints_gets_arrival_time(zeek_model, monkeypatch):
    verdicts = make_verdicts(zeek_model, [make_flow(source=None, target=None, ts=None, uid=None)] * 2)
    seen = []
    for now in (DAY + 1000, DAY + 900_000, 2 * DAY):
        monkeypatch.setattr(alerts, "_get_time_ms", lambda now=now: now)
        seen += decode_events(verdicts)
    first, retry, next_day = seen
    assert first["@timestamp"] == "1970-01-02T00:00:01.000Z"
    assert first["flowsift"].items() >= {"count": 2, "time_source": "received"}.items()
    assert "source" not in first and "community_id" not in first["network"]
    assert first["event"]["id"] == retry["event"]["id"] != next_day["event"]["id"]


def test_unparsed_times_distinguish_ids_and_a_retry_keeps_its_id_on_any_date(zeek_model, monkeypatch):
    batches = [
        make_verdicts(zeek_model, [make_flow(ts=text, uid=None)]) for text in ("week 3 day 1", "week 3 day 2")
    ]
    first_ids = [list_event_ids(batch) for batch in batches]
    assert first_ids[0] != first_ids[1]
    monkeypatch.setattr(alerts, "_get_time_ms", lambda: 9 * DAY)
    assert [list_event_ids(batch) for batch in batches] == first_ids


def test_untimed_flows_in_different_batches_get_different_ids(zeek_model, monkeypatch):
    monkeypatch.setattr(alerts, "_get_time_ms", lambda: DAY)
    attack = make_flow(ts=None, uid=None)
    batches = [
        make_verdicts(zeek_model, [attack, make_flow(label="benign", port=port)]) for port in (1, 2, 1, 1)
    ]
    batches[3].flows.path = "other.log"
    first, second, retry, other_file = (list_event_ids(batch)[0] for batch in batches)
    assert first == retry
    assert len({first, second, other_file}) == 3


def test_request_body_distinguishes_untimed_alerts_and_rejections(zeek_model, monkeypatch):
    monkeypatch.setattr(alerts, "_get_time_ms", lambda: DAY)
    verdicts = make_verdicts(zeek_model, [make_flow(ts=None), "not a record"])
    first, second, retry = (
        {event.id for event in alerts.build_events(verdicts, "ecs", request_body=body).items}
        for body in (b"first", b"second", b"first")
    )
    assert first == retry and len(first | second) == 4


def test_requests_rejected_before_reading_get_different_ids():
    assert (
        len(
            {
                alerts.build_unreadable_body_events("m:1", "too large", b"", "ecs").items[0].id
                for _ in range(2)
            }
        )
        == 2
    )


def test_logged_community_id_takes_precedence(zeek_model):
    (event,) = decode_events(make_verdicts(zeek_model, [make_flow(community_id="1:seeded")]))
    assert event["network"]["community_id"] == "1:seeded"


def test_reasons_are_those_of_the_verdict_with_the_flows_values(zeek_model):
    detector = flowsift.load(zeek_model)
    verdicts = detector.score_batch(detector.reader.read_records(simulate_zeek_flows(300, seed=5)))
    events = decode_events(verdicts)
    assert len(events) >= 3
    for event in events:
        (expected,) = verdicts.compute_reasons([event["flowsift"]["record"] - 1])
        assert expected
        for given_reason, reason in zip(event["flowsift"]["reasons"], expected, strict=True):
            assert given_reason["feature"] == reason["feature"]
            assert reason["value"] is None or type(reason["value"])(given_reason["value"]) == reason["value"]


def test_rejected_records_make_one_small_event(zeek_model):
    records = [make_flow(), *[make_flow(orig_pkts="\x1b[2J" + "x" * 5000)] * 2000, "not a record"]
    events = alerts.build_events(make_verdicts(zeek_model, records), "ecs")
    assert (events.alerts, len(events.items)) == (1, 2)
    rejection = json.loads(events.items[1].json)
    assert rejection["flowsift"]["count"] == 2001
    assert [example["record"] for example in rejection["flowsift"]["examples"]] == [2, 3, 4, 5, 6]
    assert "orig_pkts" in rejection["message"] and "\x1b" not in rejection["message"]
    assert len(events.items[1].json) < 2500


def test_a_stream_gets_the_same_events_as_requests_do(zeek_model, tmp_path, monkeypatch):
    monkeypatch.setattr(alerts, "_get_time_ms", lambda: DAY)
    (tmp_path / "allow.toml").write_text('[[allow]]\nsource = "10.9.9.9"')
    batches = [
        make_verdicts(zeek_model, records)
        for records in ([make_flow(), make_flow("10.9.9.9")], [], [make_flow(port=1), 7])
    ]
    stream = io.BytesIO()
    allowlist = pickle.loads(pickle.dumps(Allowlist(tmp_path / "allow.toml")))
    (tmp_path / "allow.toml").unlink()
    counts = alerts.write_alerts(
        [(1, alerts.collect_events(each, allowlist)) for each in batches], stream, "ocsf"
    )
    assert counts == alerts.AlertCounts(alerts=2, allowlisted=1)
    first, second, rejection = map(json.loads, stream.getvalue().splitlines())
    assert [first, second] == [decode_events(batches[0], "ocsf")[0], decode_events(batches[2], "ocsf")[0]]
    assert rejection["class_uid"] == 6008


def test_alerts_of_mixed_structure_equal_those_of_single_flows(zeek_model, monkeypatch):
    monkeypatch.setattr(alerts, "_get_time_ms", lambda: DAY)
    variants = [{}, {"uid": None}, {"target": "sensor"}, {"target": None}, {"proto": "icmp"}, {"score": 0.6}]
    variants += [{"id.orig_p": None}, {"id.orig_p": 0}, {"community_id": "1:x"}, {"target": "::0:1"}] * 2
    sources = ["10.0.0.{}", "2001:db8::{}", "host\n{}"]
    flows = [
        make_flow(source.format(index), **each) for index, each in enumerate(variants) for source in sources
    ]
    for format in alerts.EVENT_FORMATS:
        stream = io.BytesIO()
        batches = [alerts.collect_events(make_verdicts(zeek_model, [flow])) for flow in flows]
        alerts.write_alerts(enumerate(batches, 1), stream, format)
        expected = list(map(json.loads, stream.getvalue().splitlines()))
        assert decode_events(make_verdicts(zeek_model, flows), format) == expected


def test_equal_untimed_batches_of_a_file_get_different_ids(zeek_model):
    verdicts, stream = make_verdicts(zeek_model, [make_flow(ts=None), 7]), io.BytesIO()
    alerts.write_alerts([(first_row, alerts.collect_events(verdicts)) for first_row in (1, 3)], stream, "ecs")
    assert len({json.loads(line)["event"]["id"] for line in stream.getvalue().splitlines()}) == 4
