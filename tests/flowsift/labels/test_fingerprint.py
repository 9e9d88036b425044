import random
from datetime import UTC, datetime

import pytest

from flowsift.labels.fingerprint import compute_fingerprints, format_fingerprint
from flowsift.labels.fingerprint_fields import VERSION_1_FIELDS
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.partitions import read_batches
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import (
    format_csv,
    format_json_lines,
    format_zeek_log,
    make_records,
    write_file,
)

ZEEK = {
    **{"ts": 1700000000.123456, "uid": "C1", "id.orig_h": "10.0.0.1", "id.orig_p": 50000},
    **{"id.resp_h": "2001:db8::1", "id.resp_p": 443, "proto": "tcp", "service": "ssl", "duration": 0.066852},
    **{"orig_bytes": 10, "resp_bytes": 20, "conn_state": "SF", "missed_bytes": 1, "history": "ShADadFf"},
    **{"orig_pkts": 3, "orig_ip_bytes": 130, "resp_pkts": 4, "resp_ip_bytes": 180},
}
CANONICAL = {
    "start_time": "2024-03-01T14:00:00.123456Z",
    "duration": 1.5,
    "src_ip": "10.0.0.1",
    "src_port": 50000,
    "dst_ip": "2001:db8::1",
    "dst_port": 443,
    "protocol": "tcp",
    "src_packets": 3,
    "dst_packets": 4,
    "src_bytes": 130,
    "dst_bytes": 180,
    "state": "established",
}


def list_fingerprints(directory, content, name="flows"):
    batches = read_batches([write_file(directory, content, name)], labels=LabelOptions(required=False))
    return [format_fingerprint(each) for flows in batches for each in compute_fingerprints(flows).tolist()]


def make_numbered_record(layout):
    """Every declared column has a value, so that adding or renaming one changes the hash."""
    declared = LAYOUTS[layout]
    return {
        field.name: f"Word{len(field.name)}" if field in declared.text_fields else len(field.name) + 0.25
        for field in (*declared.fields, *declared.identifiers)
    }


PINNED = {
    "zeek": (ZEEK, "flow1-8966eaace03ce536"),
    "suricata": (make_numbered_record("suricata") | {"event_type": "flow"}, "flow1-35de09ca362f3aff"),
    "kdd": (make_numbered_record("kdd"), "flow1-441228b7224bfc33"),
    "unsw-nb15": (make_numbered_record("unsw-nb15"), "flow1-ba971fc35d960a64"),
    "wustl-ehms": (make_numbered_record("wustl-ehms"), "flow1-8fbba89b1af1ab3b"),
    "cicflowmeter": (
        make_numbered_record("cicflowmeter") | {"timestamp": "2017-07-07 15:30:00.25"},
        "flow1-8856aab34b8d5456",
    ),
    "cicflowmeter, day first": (
        make_numbered_record("cicflowmeter") | {"timestamp": "7/7/2017 3:30"},
        "flow1-004763d3908ca465",
    ),
    "canonical": (CANONICAL, "flow1-e0069911ce950f81"),
    "canonical, no time": (CANONICAL | {"start_time": ""}, "flow1-ac5bc576fab179e6"),
    "table": (
        {"id": 1, "src_ip": "10.0.0.1", "bytes": 12.5, "kind": "Web", "label": "x"},
        "flow1-2c46151135371112",
    ),
}


@pytest.mark.parametrize("name", PINNED)
def test_stored_label_files_keep_matching(tmp_path, name):
    """Never update these values: users' label files hold such fingerprints. Add a version instead."""
    record, expected = PINNED[name]
    assert list_fingerprints(tmp_path, format_csv([record])) == [expected]


@pytest.mark.parametrize(
    "time", [{"ts": "Mar 5, 2024 @ 14:00:00.123"}, {"ts": "25/07/2017 15:56"}, {"_time": 1700000000.5}]
)
def test_version_1_ignores_times_that_its_release_did_not_parse(tmp_path, time):
    untimed = {name: value for name, value in ZEEK.items() if name != "ts"}
    assert list_fingerprints(tmp_path, format_csv([untimed | time])) == list_fingerprints(
        tmp_path, format_csv([untimed])
    )


def test_every_layout_is_pinned():
    """The other sources are fingerprinted as canonical flows, and findings by their id."""
    native_names = {name for name, layout in LAYOUTS.items() if layout.default_features == "native"}
    assert native_names - {"finding"} == set(VERSION_1_FIELDS) <= set(PINNED)


@pytest.mark.parametrize("column", CANONICAL)
def test_canonical_fingerprint_depends_on_time_and_five_tuple_only(tmp_path, column):
    texts = {"start_time": "2024-03-01T14:00:00.125Z", "protocol": "udp", "state": "unknown"}
    other = texts.get(column) or ("10.0.0.9" if column.endswith("ip") else CANONICAL[column] + 1)
    first, second = list_fingerprints(tmp_path, format_csv([CANONICAL, CANONICAL | {column: other}]))
    assert (first != second) == column.endswith(("time", "ip", "port", "protocol"))


def test_canonical_fingerprint_ignores_the_initiator(tmp_path):
    swapped = CANONICAL | {"src_ip": "2001:db8::1", "src_port": 443, "dst_ip": "10.0.0.1", "dst_port": 50000}
    assert list_fingerprints(tmp_path, format_csv([CANONICAL, swapped])) == [PINNED["canonical"][1]] * 2


def test_zeek_tsv_and_json_agree(tmp_path):
    flows = simulate_zeek_flows(300)
    in_json = [
        flow
        | {"duration": flow["duration"] + 2.3e-8, "uid": "another run"}
        | {"ts": datetime.fromtimestamp(flow["ts"], UTC).isoformat()}
        for flow in flows
    ]
    expected = list_fingerprints(tmp_path, format_zeek_log(flows))
    assert list_fingerprints(tmp_path, format_json_lines(in_json)) == expected
    assert len(set(expected)) == len(flows)


@pytest.mark.parametrize("column", [name for name in ZEEK if name != "uid"])
def test_each_input_field_affects_fingerprint(tmp_path, column):
    other = ZEEK[column] + (1 if isinstance(ZEEK[column], int | float) else "0")
    first, second = list_fingerprints(tmp_path, format_json_lines([ZEEK, ZEEK | {column: other}]))
    assert first != second


@pytest.mark.parametrize("layout", VERSION_1_FIELDS)
def test_fingerprint_ignores_order_format_and_labels(tmp_path, layout):
    rows, label = make_records(layout), LAYOUTS[layout].labels[0].name
    expected = list_fingerprints(tmp_path, format_json_lines(rows))
    names = list(dict.fromkeys(name for row in rows for name in row if name != label))
    random.Random(0).shuffle(names)
    moved = [{name: row[name] for name in names if name in row} for row in rows[::-1]]
    assert list_fingerprints(tmp_path, format_csv(moved, delimiter=";"), "other") == expected[::-1]
    assert list_fingerprints(tmp_path, format_json_lines(rows[7:8])) == expected[7:8]


def test_fingerprint_ignores_inferred_column_types(tmp_path):
    rows = [{"id": n, "size": 3 * n, "code": "tcp" if n % 2 else n % 7, "note": f"x{n}"} for n in range(80)]
    renumbered = [row | {"id": 1000 + row["id"]} for row in rows[:10:2]]
    assert (
        list_fingerprints(tmp_path, format_csv(renumbered))
        == list_fingerprints(tmp_path, format_csv(rows))[:10:2]
    )
