"""Times, numbers and labels are parsed from any spelling."""

import re
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowsift.layouts.registry import LAYOUTS
from flowsift.schema.connection_view import build_connection_table
from flowsift.schema.parsing import parse_number, parse_strings, parse_text
from tests.helpers.flow_factories import (
    ReadResult,
    format_csv,
    format_json_lines,
    format_zeek_log,
    make_records,
    write_file,
)


@pytest.mark.parametrize(
    "time",
    [
        1709287200.5,
        "1709287200.5",
        "1709287200,5",
        1709287200500,
        "2024-03-01T11:00:00.5+01:00",
        "2024-03-01 10:00:00.5",
    ],
)
@pytest.mark.parametrize("write", [format_json_lines, format_csv])
def test_timestamp_formats_are_parsed(tmp_path, write, time):
    (flows,) = ReadResult(write_file(tmp_path, write([make_records("zeek")[0] | {"ts": time}]))).batches
    assert build_connection_table(flows)["time"][0].as_py().isoformat() == "2024-03-01T10:00:00.500000+00:00"


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
@pytest.mark.parametrize("write", [format_json_lines, format_csv])
def test_eve_durations_are_seconds_whatever_the_unit_of_its_times(tmp_path, write, per_second):
    (event,) = make_records("suricata", 1)
    event["flow"] |= {"start": 1709287200 * per_second, "end": 1709287203 * per_second}
    assert ReadResult(write_file(tmp_path, write([event]))).get_column("duration") == [3]


def test_icmp_over_ipv6(tmp_path):
    ends = {"id.orig_h": "fe80::1", "id.orig_p": 135, "id.resp_h": "ff02::1", "id.resp_p": 136}
    zeek = make_records("zeek")[0] | ends | {"proto": "icmp", "conn_state": "OTH", "history": "-"}
    eve = make_records("suricata")[0] | {
        "proto": "IPv6-ICMP",
        "src_ip": "fe80::1",
        "icmp_type": 135,
        "icmp_code": 136,
    }
    del eve["src_port"], eve["dest_port"]
    for text in [format_zeek_log([zeek]), format_json_lines([eve])]:
        (flows,) = ReadResult(write_file(tmp_path, text)).batches
        context = build_connection_table(flows).to_pylist()[0]
        assert flows.errors == {}
        assert (context["src_ip"], context["src_port"], context["dst_port"]) == ("fe80::1", 135, 136)


def test_wrapped_and_mixed_eve_events_are_read(tmp_path):
    events = make_records("suricata")
    lookup = {"event_type": "dns", "flow_id": 1, "dns": {"rrname": "example.org"}}
    wrapped = [{"firewall_name": "edge", "event": event} for event in [lookup, *events]]
    read = ReadResult(write_file(tmp_path, format_json_lines(wrapped)))
    assert read.keys == ReadResult(write_file(tmp_path, format_json_lines(events))).keys
    assert (read.batches[0].skipped, read.errors) == ({0: "event_type is dns, not flow"}, {})


@pytest.mark.parametrize("per_microsecond", [1e-6, 1e-3, 1e3])
def test_cicflowmeter_time_units_are_converted(tmp_path, per_microsecond):
    rows = make_records("cicflowmeter")
    is_time = re.compile("iat|^active|^idle|flow_duration").search
    other = [
        {key: value * per_microsecond if is_time(key) else value for key, value in r.items()} for r in rows
    ]
    assert (
        ReadResult(write_file(tmp_path, format_csv(other))).keys
        == ReadResult(write_file(tmp_path, format_csv(rows))).keys
    )


def test_abbreviated_cicflowmeter_columns_are_read(tmp_path):
    rows = make_records("cicflowmeter")
    short = {field.name: (field.name, *field.aliases)[-1] for field in LAYOUTS["cicflowmeter"].fields}
    short |= {"total_fwd_packets": "Tot Fwd Pkts", "flow_bytes_s": "Flow Byts/s", "label": "Label"}
    renamed = [{short[key]: value for key, value in row.items()} for row in rows]
    assert (
        ReadResult(write_file(tmp_path, format_csv(renamed))).keys
        == ReadResult(write_file(tmp_path, format_csv(rows))).keys
    )


@pytest.mark.parametrize("dash", [b"\x96", b"-", b"", b"\xc2\x96", b"\xef\xbf\xbd", b"\xe2\x80\x93"])
def test_web_attack_label_is_parsed_in_any_encoding(tmp_path, dash):
    text = (
        format_csv(make_records("cicflowmeter")).encode().replace(b"neptune", b"Web Attack " + dash + b" XSS")
    )
    read = ReadResult(write_file(tmp_path, text))
    assert set(read.resolve_labels("fine")) == {"benign", "web-attack-xss"}
    assert set(read.resolve_labels("family")) == {"benign", "web-attack"}


@pytest.mark.parametrize(
    ("sizes", "shares", "expected"),
    [
        (["1,068", "2,000,500"], ["0.125", "3"], [1068, 2_000_500]),
        (["1.068", "2.000,5"], ["0,125", "3"], [1068, 2000.5]),
        (["1.068", "2.000,125"], ["1", "3"], [1068, 2000.125]),
        (["1.068", "2.000.000,5"], ["1", "3"], [1068, 2_000_000.5]),
        (["1.068", "2.000.500"], ["1", "3"], [1068, 2_000_500]),
        (["1,068", "2,000,500"], ["1", "3"], [1068, 2_000_500]),
        (["\N{MINUS SIGN}1,5", "2"], ["0,5", "3"], [-1.5, 2]),
        (["1\xa0068", "1,068"], ["12,5", "3"], [1068, 1.068]),
    ],
)
def test_thousands_are_parsed_with_unambiguous_decimal_separator(tmp_path, sizes, shares, expected):
    rows = [{"size": size, "share": share, "label": 0} for size, share in zip(sizes, shares, strict=True)]
    assert ReadResult(write_file(tmp_path, format_csv(rows, delimiter=";"))).get_column(
        "size"
    ) == pytest.approx(expected)


def test_thousands_are_parsed_in_a_headerless_file(tmp_path):
    rows = [row | {"src_bytes": 1_234_567.5} for row in make_records("kdd")]
    grouped = format_csv([row | {"src_bytes": "1,234,567.5"} for row in rows], header=False)
    assert (
        ReadResult(write_file(tmp_path, grouped)).keys
        == ReadResult(write_file(tmp_path, format_csv(rows))).keys
    )


@given(st.floats(-1e12, 1e12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_round_trip_in_all_locales(number, marks):
    text = f"{number:,.4f}".translate(str.maketrans(",.", marks))
    assert parse_number(text, decimal=marks[1]) == float(f"{number:.4f}")


def test_colour_codes_do_not_turn_benign_into_an_attack(tmp_path):
    text = format_csv([make_records("kdd")[0] | {"label": "\x1b[32mnormal\x1b[0m"}])
    assert ReadResult(write_file(tmp_path, text)).resolve_labels() == ["benign"]


def test_ambiguous_comma_is_rejected(tmp_path):
    whole = {key: 1 if isinstance(value, float) else value for key, value in make_records("kdd")[0].items()}
    for write in (format_csv, format_json_lines):
        read = ReadResult(write_file(tmp_path, write([whole, whole | {"src_bytes": "1,068"}])))
        assert read.errors == {2: "src_bytes is not a number: '1,068'"}


def test_composed_and_decomposed_accents_are_one_class(tmp_path):
    rows = [
        row | {"label": label}
        for row, label in zip(make_records("kdd"), ["d\xe9ni", "de\u0301ni"], strict=False)
    ]
    assert ReadResult(write_file(tmp_path, format_csv(rows))).resolve_labels() == ["d\xe9ni"] * 2


def test_table_with_unknown_header_is_not_a_headerless_layout(tmp_path):
    header = ",".join(f"f{number}" for number in range(41)) + ",label\n"
    read = ReadResult(write_file(tmp_path, header + format_csv(make_records("kdd"), header=False)))
    assert (read.layout.name, read.errors) == ("table", {})


@given(st.lists(st.none() | st.floats() | st.floats(1e9, 2e9)))
def test_a_numeric_identifier_is_written_the_same_in_any_batch(cells):
    assert parse_strings(pa.array(cells, pa.float64())).to_pylist() == [parse_text(c) or None for c in cells]


def test_timestamp_column_round_trips():
    moment = datetime(2024, 3, 1, 14, 0, 5, 250_000, UTC)
    written, missing = parse_strings(pa.array([moment, None])).to_pylist()
    assert (datetime.fromisoformat(written), missing) == (moment, None)
