import json

import pytest

from flowsift.layouts import azure
from flowsift.readers.json_stream import JsonBlock
from flowsift.readers.records import get_record_reader
from flowsift.readers.tuple_tables import read_tuple_table
from flowsift.schema.record_mapping import build_records

VALID_TUPLE = "1700000000000,192.0.2.1,192.0.2.2,40000,443,6,O,E,NX,2,200,3,300"


@pytest.mark.parametrize(
    ("other_tuple", "is_tabular"),
    [
        ("1700000001000,192.0.2.1,192.0.2.3,40001,53,17,O,B,NX,,,,", True),
        (VALID_TUPLE.replace("200", "many"), True),
        (VALID_TUPLE.replace("443", "70000"), True),
        (VALID_TUPLE[:30], False),
        (VALID_TUPLE + ",extra", False),
        (None, False),
        (7, False),
    ],
)
def test_tuple_table_equals_record_reader(other_tuple, is_tabular):
    records = [
        {"macAddress": mac, "flowRecords": {"flows": [{"flowGroups": [{"flowTuples": tuples}]}]}}
        for mac, tuples in {"AA": [VALID_TUPLE] * 40, "BB": [], "CC": [other_tuple, VALID_TUPLE]}.items()
    ]
    text = f"{json.dumps({'records': records})}\n\n{json.dumps(records[2])}\n"
    assert bool(read_tuple_table(text, azure.LAYOUT)) == is_tabular
    actual = JsonBlock(text, first_line=5).read(azure.LAYOUT)
    expected = get_record_reader(azure.LAYOUT).read_json(text.encode(), lines=True, first_line=5)
    assert build_records(actual).equals(build_records(expected))
    assert (actual.errors, actual.lines.tolist()) == (expected.errors, expected.lines.tolist())
