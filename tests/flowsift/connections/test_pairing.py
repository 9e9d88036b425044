import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from flowsift.connections.encoding import encode_records
from flowsift.connections.pairing import assign_connections
from flowsift.schema.records import RECORD_SCHEMA
from tests.helpers.record_factories import convert_time, make_reply, make_request

# Few distinct values, so that duplicates are common. Starts are further apart than any timeout.
RECORD_SPECS = st.tuples(
    st.sampled_from([make_request, make_reply]), st.sampled_from([0, 10_000]), st.sampled_from([40000, 40001])
)


@given(st.lists(RECORD_SPECS, min_size=1, max_size=12))
def test_each_record_is_assigned_to_its_connection(specs):
    records = [make_record(start, 1, (port, 443)) for make_record, start, port in specs]
    flows, flow_indices = assign_connections(
        encode_records(pa.RecordBatch.from_pylist(records, RECORD_SCHEMA))
    )
    assert len(flows) == len({spec[1:] for spec in specs})
    for (_, start, port), flow in zip(specs, flows.take(flow_indices).to_pylist(), strict=True):
        assert flow["start_time"].timestamp() * 1e6 == convert_time(start)
        assert {flow["src_port"], flow["dst_port"]} == {port, 443}
