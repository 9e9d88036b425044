import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowsift.labels.flow_data import MAX_JSON_BYTES, EmbeddedFlow, decode_flow_data, encode_flow_data

FLOW = EmbeddedFlow(2**64 - 1, 7, "zeek", {"duration": 0.1 + 0.2, "history": "ShADadFf", "service": None})
CELL = encode_flow_data(FLOW)


@given(st.dictionaries(st.text(), st.none() | st.text() | st.floats(allow_nan=False, allow_infinity=False)))
def test_values_round_trip_in_a_cell_that_needs_no_escaping(values):
    flow = EmbeddedFlow(1, 1, "table", values)
    cell = encode_flow_data(flow)
    assert re.fullmatch(r"data1-[A-Za-z0-9_-]+", cell)
    assert decode_flow_data(cell) == flow


@given(st.integers(0, len(CELL) - 1), st.text(max_size=2))
def test_edited_cell_never_decodes_to_other_values(index, replacement):
    try:
        assert decode_flow_data(CELL[:index] + replacement + CELL[index + 1 :]) == FLOW
    except ValueError as error:
        assert re.search("edited or truncated|expected 'data1-'", str(error))


def test_every_truncation_is_detected():
    for length in range(len(CELL)):
        with pytest.raises(ValueError, match=r"truncated|expected"):
            decode_flow_data(CELL[:length])


@pytest.mark.parametrize("text", ["x" * MAX_JSON_BYTES, random.Random(0).randbytes(30_000).hex()], ids=len)
def test_oversized_flow_has_an_empty_cell(text):
    assert encode_flow_data(EmbeddedFlow(1, 1, "table", {"note": text})) == ""
