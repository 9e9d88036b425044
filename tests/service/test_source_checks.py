"""A request whose records need a check on the whole source must not share a micro-batch."""

import pytest

from flowsift.layouts import argus, zeek
from service.core.scorer import _needs_source_checks


@pytest.mark.parametrize(
    ("layout", "name", "other_fields"),
    [(zeek.LAYOUT, "duration", {"service": "dns", "history": "Dd"}), (argus.LAYOUT, "Dur", {})],
    ids=["zeek", "argus"],
)
@pytest.mark.parametrize(("duration_type", "expected"), [(int, True), (float, False)])
def test_integer_durations_need_source_checks(layout, name, other_fields, duration_type, expected):
    typical_fields = {rule.name: 1 for rule in layout.rules.presence} | other_fields
    records = [typical_fields | {name: duration_type(1000 + index)} for index in range(20)]
    assert _needs_source_checks(layout, records) is expected
