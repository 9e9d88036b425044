"""Validate events against the OCSF schema and ECS field types."""

import ipaddress
from datetime import datetime
from functools import cache

from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from flowsift.alerts import ocsf


@cache
def build_ocsf_validator(class_uid):
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=ocsf.VERSION))
    return Draft202012Validator(schema.get_class_schema(schema.lookup_class_name_from_uid(class_uid), []))


def check_ocsf(event):
    build_ocsf_validator(event["class_uid"]).validate(event)
    assert event["type_uid"] == 100 * event["class_uid"] + event["activity_id"]


def list_leaf_fields(value, path=""):
    if isinstance(value, dict):
        return [
            leaf
            for key, inner in value.items()
            for leaf in list_leaf_fields(inner, f"{path}.{key}".lstrip("."))
        ]
    if isinstance(value, list):
        return [leaf for inner in value for leaf in list_leaf_fields(inner, path)]
    return [(path, value)]


ECS_TEXT = """
    message ecs.version observer.type observer.product observer.version event.id event.module event.dataset
    rule.name rule.ruleset rule.version source.address destination.address error.message
    network.community_id network.iana_number event.action threat.framework threat.technique.id
    threat.technique.name
"""
ECS_FIELDS = {
    **dict.fromkeys(ECS_TEXT.split(), lambda value: isinstance(value, str)),
    **dict.fromkeys(
        ["@timestamp", "event.created", "event.start", "event.end"],
        lambda v: datetime.fromisoformat(v).tzinfo,
    ),
    **dict.fromkeys(["source.ip", "destination.ip", "related.ip"], ipaddress.ip_address),
    **dict.fromkeys(
        ["source.port", "destination.port", "event.severity", "event.sequence"], lambda v: type(v) is int
    ),
    **dict.fromkeys(["network.transport", "network.type"], lambda value: value == value.lower()),
    "event.risk_score": lambda value: type(value) is float,
    "event.kind": {"alert", "pipeline_error"}.__contains__,
    "event.category": {"intrusion_detection", "network"}.__contains__,
    "event.type": {"info", "start", "end"}.__contains__,
    "network.direction": {"inbound", "outbound", "internal", "external"}.__contains__,
}


def check_ecs(event):
    assert event["@timestamp"] and event["ecs"]["version"]
    for name, value in list_leaf_fields(event):
        assert name.startswith("flowsift.") or ECS_FIELDS[name](value), name


CHECKS = {"ocsf": check_ocsf, "ecs": check_ecs}
