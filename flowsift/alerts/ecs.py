"""The Elastic Common Schema: alerts, and pipeline errors for rejected records."""

from typing import Any

from flowsift.alerts.alert import (
    AlertGroup,
    RejectedRecordsEvent,
    drop_none_values,
    format_iso_time,
    get_product_version,
)
from flowsift.alerts.finding_alert import FindingAlert
from flowsift.models.tag import ModelTag
from flowsift.runtime.json_columns import Leaf, map_leaf
from flowsift.schema.network import Connection, Endpoint

VERSION = "9.4.0"
# The numbers that Elastic's own rules use for these levels.
SEVERITIES = frozendict(info=0, low=21, medium=47, high=73)
EVENT_TYPES = frozendict(opened="start", escalated="info", closed="end")


def _build_base_fields(time: Leaf[int], message: Leaf[str]) -> dict[str, Any]:
    return {
        "@timestamp": map_leaf(format_iso_time, time),
        "message": message,
        "ecs": {"version": VERSION},
        "observer": {"type": "ids", "product": "flowsift", "version": get_product_version()},
    }


def _build_endpoint(connection: Connection, endpoint: Endpoint | None) -> dict[str, Any] | None:
    if endpoint is None:
        return None
    ip = endpoint.address if endpoint.is_ip else None
    return drop_none_values(address=endpoint.address, ip=ip, port=connection.get_port(endpoint))


def _build_connection_fields(connection: Connection, **network_fields: Leaf[str] | None) -> dict[str, Any]:
    number, ip_version = connection.protocol_number, connection.ip_version
    network = drop_none_values(
        **network_fields,
        transport=connection.protocol_name,
        iana_number=str(number) if number else None,
        type=f"ipv{ip_version}" if ip_version else None,
    )
    ips = [peer.address for peer in (connection.source, connection.destination) if peer and peer.is_ip]
    return drop_none_values(
        source=_build_endpoint(connection, connection.source),
        destination=_build_endpoint(connection, connection.destination),
        network=network or None,
        related={"ip": ips} if ips else None,
    )


def _build_detection_fields(
    event_id: Leaf[str], severity: str, score: Leaf[float], **times: Leaf[int] | None
) -> dict[str, Any]:
    return {
        "id": event_id,
        "kind": "alert",
        "category": ["intrusion_detection", "network"],
        "module": "flowsift",
        "severity": SEVERITIES[severity],
        "risk_score": map_leaf(lambda value: round(100 * value, 2), score),
        **{name: map_leaf(format_iso_time, time) for name, time in times.items() if time is not None},
    }


def build_alert_event(alert: AlertGroup) -> dict[str, Any]:
    name, version = ModelTag.parse(alert.model, default_version="")
    severity = alert.severity.lower()
    event = _build_detection_fields(
        alert.id, severity, alert.score, created=alert.created, start=alert.start, end=alert.end
    )
    return {
        **_build_base_fields(alert.time, alert.message),
        "event": event | {"type": ["info"], "dataset": "flowsift.alert"},
        "rule": {"name": alert.label, "ruleset": name, "version": version},
        **_build_connection_fields(alert.connection, community_id=alert.community_id),
        "flowsift": alert.build_details(),
    }


def build_finding_event(alert: FindingAlert) -> dict[str, Any]:
    finding, evidence = alert.finding, alert.finding["evidence"]
    start, end = alert.get_time("first_seen"), alert.get_time("last_seen")
    event = _build_detection_fields(
        finding["id"], finding["severity"], finding["score"], created=alert.created, start=start, end=end
    )
    technique = {"id": [evidence["technique_id"]], "name": [evidence["technique_name"]]}
    return drop_none_values(
        **_build_base_fields(alert.created if end is None else end, alert.message),
        event=event
        | {
            "type": [EVENT_TYPES[alert.change]],
            "action": alert.change,
            "sequence": alert.sequence,
            "dataset": "flowsift.finding",
        },
        rule={"name": finding["type"], "ruleset": "flowsift detect"},
        threat={"framework": "MITRE ATT&CK", "technique": technique} if evidence["technique_id"] else None,
        **_build_connection_fields(alert.connection, direction=finding["direction"]),
        flowsift=alert.build_details(),
    )


def build_rejection_event(rejection: RejectedRecordsEvent) -> dict[str, Any]:
    return _build_base_fields(rejection.time, rejection.message) | {
        "event": {
            "id": rejection.id,
            "created": format_iso_time(rejection.time),
            "kind": "pipeline_error",
            "module": "flowsift",
            "dataset": "flowsift.rejected",
            "severity": SEVERITIES["low"],
        },
        "error": {"message": rejection.examples[0]["error"]},
        "flowsift": rejection.build_details(),
    }
