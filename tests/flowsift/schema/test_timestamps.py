from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowsift.errors import FlowsiftError
from flowsift.readers.partitions import read_batches
from flowsift.readers.row_errors import RowErrorReporter
from flowsift.schema.connection_view import get_start_times
from flowsift.schema.timestamps import TIME_FORMAT_VARIABLE, parse_times
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import (
    format_csv,
    format_json_lines,
    format_zeek_log,
    make_records,
    write_file,
)


def to_epoch(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def read_times(path):
    return np.concatenate(
        [get_start_times(batch) for batch in read_batches([path], error_reporter=RowErrorReporter())]
    ).tolist()


def make_rows(times, layout="cicflowmeter", column="timestamp"):
    row = make_records(layout, 1)[0]
    return [row | {column: time} for time in times]


@pytest.mark.parametrize("row_count", [1, 40])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("25/07/2017 15:56", "2017-07-25 15:56"),
        ("7/25/17 3:56 PM", "2017-07-25 15:56"),
        ("7/7/2017 3:56", "2017-07-07 03:56"),
        ("25/03/2024 12:00:01 AM", "2024-03-25 00:00:01"),
        ("25/03/2024 12:00:01\u202fpm", "2024-03-25 12:00:01"),
        ("01.02.2024", "2024-02-01"),
        ("Mar 5, 2024 @ 14:00:14.623", "2024-03-05 14:00:14.623"),
        ("2024/03/05 14:00:00.250000", "2024-03-05 14:00:00.25"),
        ("2024-03-05 14:00:00 UTC", "2024-03-05 14:00"),
        ("05/Mar/2024:14:00:00 -0130", "2024-03-05 15:30"),
        ("20181222", "2018-12-22"),
        ("20181222153000", "2018-12-22 15:30"),
        ("1970-01-01T10:00:00Z", "1970-01-01 10:00"),
        ("19.5", "1970-01-01 00:00:19.5"),
    ],
)
def test_unambiguous_time_is_parsed(text, expected, row_count):
    assert parse_times(pa.array([text] * row_count)).tolist() == [to_epoch(expected)] * row_count


@pytest.mark.parametrize(
    "text",
    [
        "6/7/2017 3:56",
        "25/07/17",
        "42923.66",
        "31/04/2024",
        "25/03/2024 13:00 PM",
        "25/03/2024 9:00 EST",
        "56:07.1",
    ],
)
def test_ambiguous_or_invalid_time_is_nan(text):
    assert np.isnan(parse_times([text])).all()


@given(
    st.lists(st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1)), min_size=1, max_size=40),
    st.sampled_from(
        [
            ("%d/%m/%Y %I:%M:%S.%f %p", "day-first"),
            ("%m/%d/%Y %H:%M:%S.%f", "month-first"),
            ("%b %d, %Y @ %H:%M:%S.%f", ""),
        ]
    ),
)
def test_formatted_times_round_trip(times, formats):
    parsed = parse_times([time.strftime(formats[0]) for time in times], formats[1])
    assert parsed.tolist() == [time.replace(tzinfo=UTC).timestamp() for time in times]


@pytest.mark.parametrize(
    ("last_time", "expected"), [("25/07/2017", "2017-07-06"), ("7/25/2017", "2017-06-07")]
)
def test_date_order_applies_across_blocks(tmp_path, last_time, expected):
    path = tmp_path / "flows.parquet"
    pa.parquet.write_table(
        pa.Table.from_pylist(make_rows(["6/7/2017"] * 15_001 + [last_time], "zeek", "ts")), path
    )
    batches = list(read_batches([path]))
    assert len(batches) > 1
    assert {get_start_times(batch)[0] for batch in batches} == {to_epoch(expected)}


def test_ambiguous_file_is_reported_until_the_format_is_set(tmp_path, caplog, monkeypatch):
    path = write_file(tmp_path, format_csv(make_rows(["6/7/2017 3:56"] * 2)))
    assert np.isnan(read_times(path)).all()
    message = caplog.text
    caplog.clear()
    assert message.count("row 1: '6/7/2017 3:56' is not an unambiguous time; set FLOWSIFT_TIME_FORMAT") == 1
    monkeypatch.setenv(TIME_FORMAT_VARIABLE, "day-first")
    assert read_times(path) == [to_epoch("2017-07-06 03:56")] * 2
    assert not caplog.text
    monkeypatch.setenv(TIME_FORMAT_VARIABLE, "dmy")
    with pytest.raises(FlowsiftError, match="FLOWSIFT_TIME_FORMAT is 'dmy'"):
        read_times(path)


def test_excel_serial_number_in_a_cicflowmeter_file(tmp_path):
    assert read_times(write_file(tmp_path, format_csv(make_rows([42923.66])))) == [
        to_epoch("2017-07-07 15:50:24")
    ]


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("serial", ["42923.66", "42923.6600000001"])
def test_excel_serial_number_in_zeek_tsv_is_reported(tmp_path, caplog, monkeypatch, serial, has_header):
    path = write_file(
        tmp_path, format_zeek_log([simulate_zeek_flows(1)[0] | {"ts": serial}], header=has_header)
    )
    assert np.isnan(read_times(path)).all()
    assert "to excel or epoch" in caplog.text
    monkeypatch.setenv(TIME_FORMAT_VARIABLE, "excel")
    assert read_times(path) == [to_epoch("2017-07-07 15:50:24")]


@pytest.mark.parametrize(
    ("times", "is_reported"),
    [
        (["11:58", "12:59", "1:00"], True),
        (["11:58:00", "12:59:59", "01:00:01"], True),
        (["11:58", "12:59", "13:00"], False),
        (["13:05", "12:59", "1:00"], False),
        (["11:58 AM", "12:59 PM", "1:00 AM"], False),
        (["1:00", "11:58", "12:59"], False),
    ],
)
def test_twelve_hour_clock_without_meridiem_is_reported(tmp_path, caplog, times, is_reported):
    read_times(write_file(tmp_path, format_csv(make_rows([f"25/7/2017 {time}" for time in times]))))
    assert (f"row 3: '25/7/2017 {times[2]}' follows 12:xx" in caplog.text) == is_reported


def test_zeek_clock_that_starts_at_zero_is_preserved(tmp_path, caplog):
    flows = [flow | {"ts": time} for flow, time in zip(simulate_zeek_flows(2), [42923.66, 19.5], strict=True)]
    assert read_times(write_file(tmp_path, format_zeek_log([flows[0] | {"ts": "42923.660000"}]))) == [
        42923.66
    ]
    assert read_times(write_file(tmp_path, format_csv(flows))) == [42923.66, 19.5]
    assert np.isnan(read_times(write_file(tmp_path, format_csv(flows[:1])))).all()
    assert "to excel or epoch" in caplog.text


@pytest.mark.parametrize("serialize", [format_csv, format_json_lines])
@pytest.mark.parametrize("column", ["_time", "@timestamp"])
def test_shipper_time_applies_only_without_ts(tmp_path, serialize, column):
    flows = [flow | {column: "2024-03-05T14:00:00Z"} for flow in simulate_zeek_flows(2)]
    del flows[1]["ts"]
    expected = [flows[0]["ts"], to_epoch("2024-03-05 14:00")]
    assert read_times(write_file(tmp_path, serialize(flows))) == pytest.approx(expected, abs=1e-6)
