"""Skipped events, absent columns and value ranges."""

import json
from datetime import timedelta

import communityid
import pandas as pd
import pyarrow as pa
import pytest

import flowsift
from flowsift.errors import FlowsiftError
from flowsift.features.extraction import extract_features
from flowsift.labels.fingerprint import compute_fingerprints
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers.arrow import read_table
from flowsift.readers.partitions import read_batches
from flowsift.readers.records import RecordReader
from flowsift.schema.connection_view import build_connection_table
from flowsift.schema.events import find_snapshots
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import (
    ReadResult,
    format_csv,
    format_json_lines,
    format_zeek_log,
    make_records,
    write_file,
)

# The simulator gives a flow of one packet a duration; in Zeek it has none.
ZEEK_FLOWS = [
    flow if flow["resp_pkts"] else flow | {"duration": 0} for flow in simulate_zeek_flows(80, seed=3)
]
WEB_FLOW = next(flow for flow in ZEEK_FLOWS if flow.get("service") == "ssl" and flow["conn_state"] == "SF")


def omit_key(rows, name):
    return [{key: value for key, value in row.items() if key != name} for row in rows]


def read_records(layout_name, rows):
    return RecordReader(LAYOUTS[layout_name]).read(rows)


def save_as(directory, file_format, rows):
    if file_format == "parquet":
        pd.DataFrame(rows).to_parquet(directory / "flows")
        return directory / "flows"
    if file_format == "tsv":
        return write_file(
            directory, format_zeek_log(rows, list(dict.fromkeys(key for row in rows for key in row)))
        )
    return write_file(directory, {"csv": format_csv, "json": format_json_lines}[file_format](rows))


@pytest.mark.parametrize(
    ("layout_name", "extra"),
    [
        ("zeek", {"_path": "conn_red"}),
        ("zeek", {"path": "/opt/zeek/logs/current/conn.log"}),
        ("zeek", {"_path": "conn", "path": "/var/log/conn.log"}),
        ("zeek", {"_proto": "syslog", "_label": "production"}),
        ("suricata", {"eventtype": "suricata_eve_flow"}),
        ("suricata", {"event": {"type": "connection"}}),
    ],
)
@pytest.mark.parametrize("serialize", [format_json_lines, format_csv])
def test_shipper_keys_do_not_change_flows(tmp_path, layout_name, extra, serialize):
    rows = make_records(layout_name, 20)
    expected = ReadResult(write_file(tmp_path, format_json_lines(rows), "plain"))
    for combined in [[row | extra for row in rows], [extra | row for row in rows]]:
        actual = ReadResult(write_file(tmp_path, serialize(combined)))
        assert (actual.keys, actual.resolve_labels()) == (expected.keys, expected.resolve_labels())
    assert len(expected.keys) == 20


@pytest.mark.parametrize("command", ["score", "evaluate", "inspect", "train", "suggest"])
def test_all_skipped_input_is_an_error(cli, zeek_model, tmp_path, command):
    path = write_file(tmp_path, format_json_lines([flow | {"_path": "conn_agg"} for flow in ZEEK_FLOWS]))
    options = {
        "train": ["--name", "skipped"],
        "score": ["--model", zeek_model],
        "evaluate": ["--model", zeek_model],
        "suggest": ["--output", tmp_path / "queue.csv"],
    }
    result = cli(command, path, *options.get(command, []))
    assert result.exit_code == 1
    assert "all 80 records were skipped" in result.stderr
    assert "_path is conn_agg" in result.stderr


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("open_conn.01:00:00-02:00:00.log", format_json_lines([WEB_FLOW] * 3)),
        ("sensor.json", format_json_lines([WEB_FLOW | {"_path": "conn_long"}] * 3)),
        ("renamed.log", format_zeek_log([WEB_FLOW] * 3).replace("#path\tconn", "#path\topen_conn")),
    ],
    ids=["file-name", "path-key", "path-header"],
)
def test_snapshots_are_read_only_on_request(tmp_path, file_name, content):
    write_file(tmp_path, content, file_name)
    write_file(tmp_path, format_zeek_log([WEB_FLOW]), "conn.log")
    assert sum(len(batch.valid_rows) for batch in read_batches([tmp_path])) == 1
    batches = read_batches([tmp_path], include_snapshots=True)
    marks = [mark for batch in batches for mark in find_snapshots(batch)[batch.valid_rows].tolist()]
    assert marks == [False, True, True, True]


def test_skipped_files_are_reported_in_one_line(cli, tmp_path):
    write_file(tmp_path, format_zeek_log(ZEEK_FLOWS), "conn.log")
    for hour in range(10, 22):
        write_file(tmp_path, format_zeek_log([{"ts": 1}], ["ts", "uid", "query"]), f"dns.{hour}:00:00.log")
    (line,) = cli("inspect", tmp_path).stderr.splitlines()
    assert line.startswith("Skipped 12 files without flows: dns (12).")


@pytest.mark.parametrize("column", ["history", "service", "duration", "resp_bytes"])
@pytest.mark.parametrize("file_format", ["tsv", "csv", "parquet", "json"])
def test_log_without_a_used_column_is_not_scored(cli, zeek_model, tmp_path, file_format, column):
    result = cli("score", save_as(tmp_path, file_format, omit_key(ZEEK_FLOWS, column)), "--model", zeek_model)
    assert result.exit_code == 1
    assert f"--ignore {column}" in result.stderr
    scored = [verdict for verdict in map(json.loads, result.stdout.splitlines()) if "score" in verdict]
    expected = flowsift.load(zeek_model).score(ZEEK_FLOWS)
    assert all(verdict["score"] == expected[verdict["row"] - 1]["score"] for verdict in scored)


def test_data_frame_needs_a_column_only_if_its_rows_may_have_values(zeek_model):
    detector = flowsift.load(zeek_model)
    with pytest.raises(FlowsiftError, match="column service is missing"):
        detector.score(pd.DataFrame(omit_key([WEB_FLOW], "service")))
    scans = [flow for flow in ZEEK_FLOWS if "service" not in flow]
    assert detector.score(pd.DataFrame(scans)) == detector.score(scans)


def test_required_value_is_decided_per_record(zeek_model):
    detector = flowsift.load(zeek_model)
    tcp, icmp = omit_key([WEB_FLOW, WEB_FLOW | {"proto": "icmp", "conn_state": "OTH"}], "history")
    assert "history is missing" in detector.score(tcp)["error"]
    assert "score" in detector.score(icmp)
    assert detector.score([tcp, icmp, *ZEEK_FLOWS])[:2] == [detector.score(tcp), detector.score(icmp)]


def test_unrecognised_service_on_one_port_is_scored(zeek_model):
    assert all(
        "score" in each for each in flowsift.load(zeek_model).score(omit_key([WEB_FLOW] * 30, "service"))
    )


@pytest.mark.parametrize("file_format", ["tsv", "json"])
@pytest.mark.parametrize("with_complete_log", [False, True])
def test_training_without_history_gives_a_working_model(
    cli, empty_store, tmp_path, file_format, with_complete_log
):
    flows = simulate_zeek_flows(400, seed=4)
    paths = [write_file(tmp_path, format_json_lines(flows[:100]), "complete")] * with_complete_log
    paths.append(save_as(tmp_path, file_format, omit_key(flows, "history")))
    assert cli("train", *paths, "--method", "drx", "--name", "reduced").exit_code == 0
    detector = flowsift.load("reduced")
    verdicts = detector.score(omit_key(ZEEK_FLOWS, "history"))
    assert verdicts == detector.score(ZEEK_FLOWS)
    assert sum(each["label"] == flow["label"] for each, flow in zip(verdicts, ZEEK_FLOWS, strict=True)) >= 76
    assert ("client_syn" in detector.encoder.names) != with_complete_log


def test_suricata_tcp_flow_needs_its_flags():
    tcp, udp = (
        next(row for row in make_records("suricata") if row["proto"] == name) for name in ("TCP", "UDP")
    )
    errors = read_records("suricata", omit_key([tcp, udp], "tcp")).errors
    assert list(errors) == [0]
    assert "--ignore tcp.tcp_flags_ts" in errors[0]


@pytest.mark.parametrize(
    ("layout_name", "name", "value", "expected"),
    [
        ("zeek", "id.resp_p", 99999, "0 to 65535"),
        ("zeek", "id.orig_p", 99999, "0 to 65535"),
        ("zeek", "orig_pkts", -5, "0 or more"),
        ("suricata", "dest_port", -1, "0 to 65535"),
        ("cicflowmeter", "total_fwd_packets", -5, "0 or more"),
        ("cicflowmeter", "init_win_bytes_forward", -2, "-1 to 65535"),
        ("kdd", "src_bytes", -5, "0 or more"),
        ("unsw-nb15", "spkts", -5, "0 or more"),
        ("wustl-ehms", "TotPkts", -5, "0 or more"),
    ],
)
def test_out_of_range_value_is_rejected(tmp_path, layout_name, name, value, expected):
    rows = make_records(layout_name, 5)
    rows[1][name] = value
    for serialize in (format_csv, format_json_lines):
        assert ReadResult(write_file(tmp_path, serialize(rows))).errors == {
            2: f"{name} is {value}; expected {expected}"
        }


def test_table_ranges_follow_column_names(tmp_path):
    rows = [
        {"dst_port": 80, "in_pkts": index % 7, "out_bytes": index % 5 - 4, "label": "benign"}
        for index in range(40)
    ]
    rows[0]["dst_port"], rows[1]["in_pkts"], rows[2]["dst_port"] = 99999, -5, -1
    assert list(ReadResult(write_file(tmp_path, format_csv(rows))).errors) == [1, 2]


@pytest.mark.parametrize("directory", ["zeek", "suricata", "cic-ids2017/with-identifiers", "wustl-ehms-2020"])
def test_rules_accept_real_flows(data, directory):
    assert not [error for batch in read_batches([data / directory]) for error in batch.errors.values()]


def test_ip_proto_sets_the_protocol_but_no_feature_or_fingerprint():
    plain = [WEB_FLOW | {"proto": name} for name in ("unknown_transport", "icmp", "tcp", "tcp")]
    extended = [row | {"ip_proto": number} for row, number in zip(plain, [47, 58, 65535, None], strict=True)]
    before, after = read_records("zeek", plain), read_records("zeek", extended)
    assert build_connection_table(after)["protocol"].to_pylist() == ["gre", "ipv6-icmp", "tcp", "tcp"]
    assert (
        extract_features(after).compute_row_hashes().tolist()
        == extract_features(before).compute_row_hashes().tolist()
    )
    assert compute_fingerprints(after).tolist() == compute_fingerprints(before).tolist()


@pytest.mark.parametrize("unit", ["us", "ns"])
def test_timedelta_durations_are_seconds(unit):
    rows = [WEB_FLOW | {"duration": timedelta(seconds=WEB_FLOW["duration"])}]
    table = pa.Table.from_pylist(omit_key(rows, "duration"))
    table = table.append_column("duration", pa.array([rows[0]["duration"]], pa.duration(unit)))
    expected = extract_features(read_records("zeek", [WEB_FLOW])).compute_row_hashes().tolist()
    assert extract_features(read_table(table, LAYOUTS["zeek"])).compute_row_hashes().tolist() == expected
    assert extract_features(read_records("zeek", rows)).compute_row_hashes().tolist() == expected


def test_times_with_zeros_are_not_features(tmp_path):
    rows = [
        {
            "reply_at": index % 2 * (1_700_000_000_000 + index),
            "dst2src_last_seen_ms": 0,
            "size": index % 3,
            "label": "benign",
        }
        for index in range(40)
    ]
    assert ReadResult(write_file(tmp_path, format_csv(rows))).features.names == ("size",)


def test_undefined_statistics_are_zero_only_with_too_few_packets():
    statistics = ["flow_iat_mean", "flow_iat_std", "fwd_iat_max", "bwd_packet_length_mean"]
    row = make_records("cicflowmeter", 1)[0] | {"total_fwd_packets": 1, "total_backward_packets": 0}
    undefined = row | dict.fromkeys(statistics, "NaN")
    flows = read_records(
        "cicflowmeter", [row | dict.fromkeys(statistics, 0), undefined, undefined | {"total_fwd_packets": 9}]
    )
    assert list(flows.errors) == [2]
    assert extract_features(flows).compute_row_hashes()[0] == extract_features(flows).compute_row_hashes()[1]


def test_alert_has_the_protocol_and_community_id_of_ip_proto(cli, zeek_model, tmp_path):
    scan = next(flow for flow in ZEEK_FLOWS if flow["label"] == "portscan")
    flow = scan | {"proto": "unknown_transport", "id.orig_p": 0, "id.resp_p": 0, "ip_proto": 47}
    result = cli(
        "score", write_file(tmp_path, format_json_lines([flow])), "--model", zeek_model, "--alerts", "ecs"
    )
    network = json.loads(result.stdout)["network"]
    expected_id = communityid.CommunityID().calc(
        communityid.FlowTuple(47, flow["id.orig_h"], flow["id.resp_h"])
    )
    assert (network["transport"], network["community_id"]) == ("gre", expected_id)
