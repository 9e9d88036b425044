import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import flowsift
from flowsift.simulation.zeek_traffic import simulate_zeek_flows

FLOWS = simulate_zeek_flows(300, seed=5)


def test_invalid_cell_rejects_only_its_data_frame_row(zeek_model):
    frame = pd.DataFrame([FLOWS[0], FLOWS[1] | {"orig_pkts": "many"}])
    good, bad = flowsift.load(zeek_model).score(frame)
    assert "label" in good
    assert bad == {"error": "orig_pkts is not a number: 'many'"}


def test_unreadable_record_gets_an_error_and_no_verdict(zeek_model):
    detector = flowsift.load(zeek_model)
    assert [list(verdict) for verdict in detector.score([{}, None, {"proto": "tcp"}])] == [["error"]] * 3
    assert detector.score([]) == []
    assert "label" in detector.score(FLOWS[0] | {"service": "never-seen"})


def test_bytes_and_dictionary_columns_give_the_same_verdicts(zeek_model):
    detector = flowsift.load(zeek_model)
    raw = [{key: str(value).encode() for key, value in flow.items()} for flow in FLOWS]
    table = pa.Table.from_struct_array(pa.array(raw))
    encoded = pa.table({name: table[name].dictionary_encode() for name in table.column_names})
    assert detector.score(raw) == detector.score(table) == detector.score(encoded) == detector.score(FLOWS)


@pytest.mark.parametrize("flows", ["conn.log", b"{}", 5])
def test_unsupported_input_type_is_named_in_the_error(zeek_model, flows):
    with pytest.raises(
        flowsift.FlowsiftError, match=f"flows has type {type(flows).__name__}; expected a table"
    ):
        flowsift.load(zeek_model).score(flows)
