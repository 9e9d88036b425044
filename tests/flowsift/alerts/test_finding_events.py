import json

import pytest

from flowsift.alerts.finding_alert import FindingAlert
from flowsift.alerts.finding_events import encode_finding_event
from tests.helpers.canonical_flows import detect_example_findings
from tests.helpers.event_validation import CHECKS

CREATED_MS = 1_800_000_000_000


@pytest.mark.parametrize("format_name", CHECKS)
@pytest.mark.parametrize("fields", [{}, {"start_time": None}, {"src_ip": "2001:db8::1", "domain": "a\nb"}])
def test_events_validate(format_name, fields):
    findings = detect_example_findings(**fields).to_pylist()
    assert findings
    for finding in findings:
        for change, severity in (("opened", "info"), ("escalated", "high"), ("closed", "high")):
            alert = FindingAlert(finding | {"severity": severity}, CREATED_MS, change)
            CHECKS[format_name](json.loads(encode_finding_event(alert, format_name).json))


def test_changes_share_the_finding_id_and_have_distinct_event_ids():
    finding = detect_example_findings().to_pylist()[0]
    alerts = [FindingAlert(finding, CREATED_MS, "opened", 0), FindingAlert(finding, CREATED_MS, "closed", 1)]
    ocsf_events, ecs_events = (
        [encode_finding_event(alert, name) for alert in alerts] for name in ("ocsf", "ecs")
    )
    assert len({event.id for event in ecs_events}) == 2
    assert [json.loads(event.json)["activity_name"] for event in ocsf_events] == ["Create", "Close"]
    assert {json.loads(event.json)["finding_info"]["uid"] for event in ocsf_events} == {finding["id"]}
    assert {json.loads(event.json)["event"]["id"] for event in ecs_events} == {finding["id"]}
