import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import flowsift
from flowsift.alerts import events
from flowsift.alerts.events import build_unreadable_body_events
from tests.helpers.alert_factories import NOON_EPOCH_SECONDS, decode_events, make_flow, make_verdicts
from tests.helpers.environment import REPOSITORY_ROOT
from tests.helpers.event_validation import CHECKS, list_leaf_fields

unusual_text = st.none() | st.text(max_size=8) | st.just("é" * 5000)
addresses = (
    unusual_text
    | st.ip_addresses().map(str)
    | st.sampled_from(["fe80::1%eth0", "010.0.0.1", "::ffff:1.2.3.4"])
)
unusual_flows = st.builds(
    make_flow,
    source=addresses,
    target=addresses,
    port=st.integers(-1, 70000),
    proto=st.sampled_from(["tcp", "icmp", "47", "0", "²", "unknown_transport"]),
    ts=st.none() | st.floats() | st.just("2023-11-15T12:00:00+02:00"),
    uid=unusual_text,
    community_id=unusual_text,
    service=unusual_text,
)


@pytest.mark.parametrize("format", CHECKS)
@given(records=st.lists(unusual_flows | st.just({}), min_size=1, max_size=2))
def test_event_is_valid_and_bounded_for_any_record(zeek_model, format, records):
    events = decode_events(make_verdicts(zeek_model, records), format)
    assert events
    for event in events:
        CHECKS[format](event)
        assert all(value is not None and len(str(value)) < 1000 for _, value in list_leaf_fields(event))


@pytest.mark.parametrize("format", CHECKS)
def test_the_event_for_an_unreadable_body_is_valid(format):
    (event,) = build_unreadable_body_events("m:1", "not JSON: \ud800", b"\xff", format).items
    CHECKS[format](json.loads(event.json))


def test_an_ocsf_finding_holds_the_flow_and_the_verdict(zeek_model):
    record = make_flow("128.232.110.120", "66.35.250.204", 80, **{"id.orig_p": 34855})
    (event,) = decode_events(make_verdicts(zeek_model, [record]), "ocsf")
    assert (event["type_uid"], event["time"], event["count"]) == (200401, NOON_EPOCH_SECONDS * 1000 + 250, 1)
    assert event["finding_info"]["types"] == ["portscan"]
    analytic = event["finding_info"]["analytic"]
    assert f"{analytic['name']}:{analytic['version']}" == flowsift.load(zeek_model).tag
    (evidence,) = event["evidences"]
    assert evidence["src_endpoint"] == {"ip": "128.232.110.120", "port": 34855}
    assert evidence["dst_endpoint"] == {"ip": "66.35.250.204", "port": 80}
    assert evidence["connection_info"]["community_uid"] == "1:LQU9qZlK+B5F3KDmev6m5PMibrg="


def test_icmp_types_are_not_reported_as_ports(zeek_model):
    (event,) = decode_events(make_verdicts(zeek_model, [make_flow("fe80::1", "ff02::2", 134, proto="icmp")]))
    assert "port" not in event["source"] | event["destination"]
    assert event["network"].items() >= {"transport": "ipv6-icmp", "iana_number": "58", "type": "ipv6"}.items()


@pytest.mark.parametrize("format", CHECKS)
def test_documented_fields_match_event_fields(zeek_model, format):
    blocks = re.findall(r"```json\n(.*?)```", (REPOSITORY_ROOT / "docs" / "alerts.md").read_text(), re.DOTALL)
    examples = [example for example in map(json.loads, blocks) if ("ecs" in example) == (format == "ecs")]
    events = decode_events(make_verdicts(zeek_model, [make_flow(), {}]), format)
    for example, event in zip(examples, events, strict=True):
        CHECKS[format](example)
        assert dict(list_leaf_fields(example)).keys() == dict(list_leaf_fields(event)).keys()


def test_events_carry_their_creation_time(zeek_model, monkeypatch):
    monkeypatch.setattr(events, "_get_time_ms", lambda: 5000)
    verdicts = make_verdicts(zeek_model, [make_flow(), {}])
    finding, rejection = decode_events(verdicts, "ocsf")
    assert finding["finding_info"]["created_time"] == 5000
    assert finding["metadata"]["logged_time"] == rejection["metadata"]["logged_time"] == 5000
    assert [event["event"]["created"] for event in decode_events(verdicts)] == [
        "1970-01-01T00:00:05.000Z"
    ] * 2
    assert [event.time for event in events.build_events(verdicts, "ocsf").items] == [5000, 5000]


def test_creation_time_is_never_reported_as_flow_time(zeek_model):
    verdicts = make_verdicts(
        zeek_model, [make_flow(ts=None), make_flow("10.0.0.1", ts=None), make_flow("10.0.0.1", score=0.6)]
    )
    untimed, mixed = decode_events(verdicts, "ocsf")
    assert not {"start_time", "end_time"} & untimed.keys()
    assert mixed["start_time"] == mixed["end_time"] == NOON_EPOCH_SECONDS * 1000 + 250
    assert not {"start", "end"} & decode_events(verdicts)[0]["event"].keys()
