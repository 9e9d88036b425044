import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from flowsift.connections.names import DNS_ANSWER_SCHEMA, SERVER_NAME_SCHEMA, NameIndex
from flowsift.schema.canonical import FLOW_SCHEMA
from tests.helpers.record_factories import CLIENT, SERVER, convert_time, make_request


def make_table(schema, rows):
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def fill_names(index, records):
    flows = index.fill_names(pa.RecordBatch.from_pylist(records, FLOW_SCHEMA))
    assert flows.schema == FLOW_SCHEMA
    return [(flow["domain"], flow["dns_resolved"]) for flow in flows.to_pylist()]


def test_flows_are_unchanged_without_logs():
    flows = pa.RecordBatch.from_pylist([make_request()], FLOW_SCHEMA)
    assert NameIndex().fill_names(flows) is flows


def test_server_names_are_normalized_and_addresses_ignored():
    hosts = ["Example.ORG.:8080", "192.0.2.9:80", "[2001:db8::1]:80", "", None]
    rows = [(str(index), host) for index, host in enumerate(hosts)] + [(None, "no-id.example")]
    index = NameIndex(server_names=make_table(SERVER_NAME_SCHEMA, rows))
    names = fill_names(index, [make_request(flow_id=flow_id) for flow_id, _ in rows])
    assert names == [("example.org", None)] + [(None, None)] * 5


def test_own_domain_precedes_server_name_which_precedes_dns():
    index = NameIndex(
        make_table(DNS_ANSWER_SCHEMA, [(convert_time(-1), CLIENT, SERVER, "dns.example")]),
        make_table(SERVER_NAME_SCHEMA, [("a", "tls.example")]),
    )
    records = [make_request(flow_id="a", domain="own.example"), make_request(flow_id="a"), make_request()]
    assert fill_names(index, records) == [("own.example", True), ("tls.example", True), ("dns.example", True)]


@given(
    st.lists(
        st.tuples(
            st.integers(0, 5).map(convert_time),
            st.sampled_from([CLIENT, "192.0.2.7"]),
            st.sampled_from([SERVER, "192.0.2.8", "192.0.2.9"]),
            st.sampled_from(["a.example", "b.example", "c.example"]),
        )
    )
)
def test_dns_names_match_a_linear_search(answers):
    expected = []
    for start in range(-1, 7):
        earlier = [answer for answer in answers if answer[2] == SERVER and answer[0] <= convert_time(start)]
        best = min(earlier, key=lambda answer: (answer[1] != CLIENT, -answer[0], answer[3]), default=None)
        expected.append((best[3], True) if best else (None, False))
    index = NameIndex(make_table(DNS_ANSWER_SCHEMA, answers))
    assert fill_names(index, [make_request(start) for start in range(-1, 7)]) == expected
