import pickle

import pytest

from flowsift.layouts.registry import LAYOUTS, detect_layout
from flowsift.schema.connection_view import CONNECTION_COLUMNS


def test_released_layouts_are_discovered():
    assert {"kdd", "unsw-nb15", "wustl-ehms", "cicflowmeter", "zeek", "suricata"} <= LAYOUTS.keys()


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_is_detected_from_its_columns(name):
    layout = LAYOUTS[name]
    signatures = [[each for each in text.split() if each[0] != "!"] for text in layout.exact_signatures]
    for columns in signatures or [layout.column_index.fields_by_name]:
        assert detect_layout(columns) is layout


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_refers_only_to_declared_columns(name):
    layout = LAYOUTS[name]
    role_columns = [column for columns in layout.roles.values() for column in columns]
    rule_columns = [*layout.rules.ranges, *(rule.name for rule in layout.rules.presence)]
    assert {*layout.signature, *role_columns, *rule_columns} <= layout.column_index.fields_by_name.keys()
    assert layout.roles.keys() <= set(CONNECTION_COLUMNS)


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_can_be_sent_to_a_worker_process(name):
    assert pickle.loads(pickle.dumps(LAYOUTS[name])) == LAYOUTS[name]


def test_signature_identifies_a_log_without_flow_fields():
    assert detect_layout(["event_type", "flow_id", "dns.type"]) is LAYOUTS["suricata"]
    assert detect_layout(["event_type", "dns.type"]) is None
