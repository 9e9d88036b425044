import pytest

from flowsift import read_flows
from tests.helpers.flow_factories import format_json_lines, format_zeek_log, write_file
from tests.helpers.sensor_records import make_conn, make_eve_flow

DNS_RECORD = {
    "ts": 1_699_999_990.0,
    "uid": "D1",
    "id.orig_h": "10.0.0.5",
    "query": "dns.example",
    "answers": ["alias.example", "192.0.2.9"],
}


def write_zeek_log(directory, name, records, is_json=False):
    directory.mkdir(exist_ok=True)
    if is_json:
        return write_file(directory, format_json_lines(records), name)
    rows = [
        {key: ",".join(cell) if type(cell) is list else cell for key, cell in each.items()}
        for each in records
    ]
    text = format_zeek_log(rows, list(rows[0])).replace("#path\tconn", f"#path\t{name.split('.')[0]}")
    return write_file(directory, text, name)


def read_names(paths):
    return [(flow["domain"], flow["dns_resolved"]) for flow in read_flows(paths).to_pylist()]


@pytest.mark.parametrize("is_json", [False, True])
def test_logs_beside_conn_log_name_its_flows(tmp_path, is_json):
    records = [make_conn(), make_conn(uid="C2"), make_conn(uid="C3") | {"id.resp_h": "192.0.2.10"}]
    path = write_zeek_log(tmp_path, "conn.log", records, is_json)
    write_zeek_log(tmp_path, "dns.log", [DNS_RECORD], is_json)
    write_zeek_log(tmp_path, "ssl.log", [{"ts": 1, "uid": "C2", "server_name": "tls.example"}], is_json)
    http_record = {"ts": 1, "uid": "C3", "trans_depth": 1, "host": "Web.example:8080"}
    write_zeek_log(tmp_path, "http.log", [http_record], is_json)
    expected = [("dns.example", True), ("tls.example", True), ("web.example", False)]
    assert read_names(path) == read_names(tmp_path) == read_names(sorted(tmp_path.iterdir())) == expected


def test_dns_applies_across_rotation_but_not_to_sensors_without_it(tmp_path):
    write_zeek_log(tmp_path / "1", "conn.23:00:00-00:00:00.log", [make_conn(ts=1_699_999_000)])
    write_zeek_log(tmp_path / "1", "dns.23:00:00-00:00:00.log", [DNS_RECORD])
    write_zeek_log(tmp_path / "2", "conn.00:00:00-01:00:00.log", [make_conn()])
    write_zeek_log(tmp_path / "2", "dns.00:00:00-01:00:00.log", [DNS_RECORD | {"answers": "-"}])
    write_zeek_log(tmp_path / "other", "conn.log", [make_conn()])
    assert read_names(tmp_path) == [(None, False), ("dns.example", True), (None, None)]


@pytest.mark.parametrize(
    "dns",
    [
        {"rrname": "dns.example", "rdata": "192.0.2.9"},
        {"rrname": "dns.example", "grouped": {"A": ["192.0.2.9"]}},
        {
            "queries": [{"rrname": "dns.example"}],
            "answers": [{"rrname": "alias.example", "rdata": "192.0.2.9"}],
        },
    ],
)
def test_eve_events_name_flows_in_any_order(tmp_path, dns):
    events = [
        make_eve_flow(),
        make_eve_flow(flow_id=2),
        {"event_type": "tls", "flow_id": 2, "tls": {"sni": "tls.example"}},
        {"event_type": "dns", "flow_id": 3, "timestamp": "2023-11-14T22:13:00+0000", "dns": dns},
    ]
    path = write_file(tmp_path, format_json_lines(events), "eve.json")
    assert read_names(path) == [("dns.example", True), ("tls.example", True)]
