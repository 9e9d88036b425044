"""Encode findings as SIEM events."""

import msgspec

from flowsift.alerts.events import EVENT_FORMATS, EncodedEvent
from flowsift.alerts.finding_alert import FindingAlert


def encode_finding_event(alert: FindingAlert, format_name: str) -> EncodedEvent:
    event = EVENT_FORMATS[format_name].build_finding_event(alert)
    return EncodedEvent(alert.event_id, alert.created, msgspec.json.encode(event))
