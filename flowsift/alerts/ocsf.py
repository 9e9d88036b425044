"""The Open Cybersecurity Schema Framework: Detection Findings, and Application Errors for rejects."""

from typing import Any

from flowsift.alerts.alert import AlertGroup, RejectedRecordsEvent, drop_none_values, get_product_version
from flowsift.alerts.finding_alert import FindingAlert
from flowsift.models.tag import ModelTag
from flowsift.runtime.json_columns import Leaf, map_leaf
from flowsift.schema.network import Connection, Endpoint

VERSION = "1.6.0"
SEVERITY_IDS = frozendict(Informational=1, Low=2, Medium=3, High=4)
ACTIVITIES = frozendict(opened=(1, "Create"), escalated=(2, "Update"), closed=(3, "Close"))
DIRECTION_IDS = frozendict(inbound=1, outbound=2, internal=3)


def _build_metadata(uid: Leaf[str], created: int, key: Leaf[str] | None = None) -> dict[str, Any]:
    product = {"name": "flowsift", "vendor_name": "flowsift", "version": get_product_version()}
    return drop_none_values(
        version=VERSION, product=product, uid=uid, logged_time=created, correlation_uid=key
    )


def _build_endpoint(connection: Connection, endpoint: Endpoint | None) -> dict[str, Any] | None:
    if endpoint is None:
        return None
    return {
        "ip" if endpoint.is_ip else "name": endpoint.address,
        **drop_none_values(port=connection.get_port(endpoint)),
    }


def _build_evidences(
    connection: Connection, direction_id: int = 0, **identifiers: Leaf[str] | None
) -> list[dict[str, Any]] | None:
    connection_info = drop_none_values(
        **identifiers,
        protocol_name=connection.protocol_name,
        protocol_num=connection.protocol_number,
        protocol_ver_id=connection.ip_version,
    )
    evidence = drop_none_values(
        src_endpoint=_build_endpoint(connection, connection.source),
        dst_endpoint=_build_endpoint(connection, connection.destination),
        connection_info={"direction_id": direction_id, **connection_info} if connection_info else None,
    )
    return [evidence] if evidence else None


def _build_detection_fields(change: str, severity: str, score: Leaf[float]) -> dict[str, Any]:
    activity_id, activity_name = ACTIVITIES[change]
    return {
        "category_uid": 2,
        "category_name": "Findings",
        "class_uid": 2004,
        "class_name": "Detection Finding",
        "activity_id": activity_id,
        "activity_name": activity_name,
        "type_uid": 200400 + activity_id,
        "is_alert": change != "closed" and severity != "Informational",
        "severity_id": SEVERITY_IDS[severity],
        "severity": severity,
        "confidence_score": map_leaf(lambda value: round(100 * value), score),
    }


def build_alert_event(alert: AlertGroup) -> dict[str, Any]:
    name, version = ModelTag.parse(alert.model, default_version="")
    return drop_none_values(
        time=alert.time,
        message=alert.message,
        **_build_detection_fields("opened", alert.severity, alert.score),
        count=alert.count,
        start_time=alert.start,
        end_time=alert.end,
        finding_info={
            "uid": alert.id,
            "created_time": alert.created,
            "title": alert.title,
            "types": [alert.label],
            "analytic": {"type_id": 4, "type": "Learning (ML/DL)", "name": name, "version": version},
        },
        evidences=_build_evidences(alert.connection, uid=alert.uid, community_uid=alert.community_id),
        metadata=_build_metadata(alert.id, alert.created, alert.key),
        unmapped={"flowsift": alert.build_details()},
    )


def build_finding_event(alert: FindingAlert) -> dict[str, Any]:
    finding, evidence = alert.finding, alert.finding["evidence"]
    first_seen, last_seen = alert.get_time("first_seen"), alert.get_time("last_seen")
    severity = "Informational" if finding["severity"] == "info" else finding["severity"].title()
    technique = {"uid": evidence["technique_id"], "name": evidence["technique_name"]}
    return drop_none_values(
        time=alert.created if last_seen is None else last_seen,
        message=alert.message,
        **_build_detection_fields(alert.change, severity, finding["score"]),
        count=finding["flow_count"],
        start_time=first_seen,
        end_time=last_seen,
        finding_info=drop_none_values(
            uid=finding["id"],
            **{"created_time" if alert.change == "opened" else "modified_time": alert.created},
            first_seen_time=first_seen,
            last_seen_time=last_seen,
            title=alert.message,
            types=[finding["type"]],
            analytic={"type_id": 2, "type": "Behavioral", "name": finding["type"]},
            attacks=[{"technique": technique}] if evidence["technique_id"] else None,
        ),
        evidences=_build_evidences(alert.connection, DIRECTION_IDS.get(finding["direction"], 0)),
        metadata=_build_metadata(alert.event_id, alert.created, finding["id"]),
        unmapped={"flowsift": alert.build_details()},
    )


def build_rejection_event(rejection: RejectedRecordsEvent) -> dict[str, Any]:
    return drop_none_values(
        time=rejection.time,
        message=rejection.message,
        category_uid=6,
        category_name="Application Activity",
        class_uid=6008,
        class_name="Application Error",
        activity_id=2,
        activity_name="Translation Error",
        type_uid=600802,
        severity_id=SEVERITY_IDS["Low"],
        severity="Low",
        count=rejection.count,
        metadata=_build_metadata(rejection.id, rejection.time),
        unmapped={"flowsift": rejection.build_details()},
    )
