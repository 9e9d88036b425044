"""An invalid row is rejected individually, and an invalid file's error names the cause."""

import gzip
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowsift.errors import FlowsiftError, LimitExceededError
from flowsift.features.extraction import extract_features
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers import text_stream
from flowsift.readers.partitions import read_batches
from flowsift.readers.records import RecordReader
from flowsift.schema.class_names import resolve_labels
from flowsift.schema.connection_view import build_connection_table, get_identifiers
from tests.helpers.environment import find_executable
from tests.helpers.flow_factories import (
    ReadResult,
    format_csv,
    format_json_lines,
    format_zeek_log,
    make_records,
    simulate_spreadsheet_export,
    write_file,
)
from tests.helpers.packet_factories import make_pcap, make_udp_frame

KDD = make_records("kdd", 30)


@pytest.mark.parametrize("format_records", [format_csv, format_json_lines])
@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("lots", "src_bytes is not a number: 'lots'"),
        ("1,23,4", "src_bytes is not a number: '1,23,4'"),
        (True, "src_bytes is not a number"),
        ([1], "src_bytes is not a number"),
        (None, "no usable value for src_bytes"),
        ("", "no usable value for src_bytes"),
        (math.inf, "no usable value for src_bytes"),
        (math.nan, "no usable value for src_bytes"),
    ],
)
def test_invalid_value_rejects_only_its_row(tmp_path, format_records, value, message):
    clean = ReadResult(write_file(tmp_path, format_records(KDD))).keys
    read = ReadResult(
        write_file(tmp_path, format_records([*KDD[:4], KDD[4] | {"src_bytes": value}, *KDD[5:]]))
    )
    assert list(read.errors) == [5]
    assert read.errors[5].startswith(message)
    assert read.keys == clean[:4] + clean[5:]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("row", [1, 7, 30])
@pytest.mark.parametrize(
    "corrupt", [lambda line: line[:150], lambda line: f"{line},1,2", lambda line: f'"{line}']
)
def test_malformed_line_rejects_only_that_row(tmp_path, header, row, corrupt):
    lines = format_csv(KDD, header).splitlines()
    clean = ReadResult(write_file(tmp_path, "\n".join(lines))).keys
    lines[row - 1 + header] = corrupt(lines[row - 1 + header])
    read = ReadResult(write_file(tmp_path, "\n".join(lines)))
    assert list(read.errors) == [row]
    assert read.keys == clean[: row - 1] + clean[row:]
    assert [line for batch in read.batches for line in batch.lines][row - 1] == row + header


@pytest.mark.parametrize("format_records", [format_csv, format_json_lines, format_zeek_log])
def test_truncated_last_row_rejects_only_that_row(tmp_path, format_records):
    text = format_records(make_records("zeek", 30)).partition("#close")[0]
    read = ReadResult(write_file(tmp_path, text[:-50]))
    assert list(read.errors) == [30]
    assert read.keys == ReadResult(write_file(tmp_path, text)).keys[:29]


@pytest.mark.parametrize("number_format", ["({})", "{}-", "{} ms", "{} K", "{}%", "{},500"])
def test_numbers_in_unknown_format_are_not_categorical(tmp_path, number_format):
    rows = [
        {"size": number_format.format(n) if n % 2 else n, "proto": "tcp", "label": n % 3} for n in range(1, 9)
    ]
    read = ReadResult(write_file(tmp_path, format_csv(rows)))
    assert read.get_column("size") == [2, 4, 6, 8]
    assert read.errors[1] == f"size is not a number: '{number_format.format(1)}'"


def test_totals_row_is_rejected(tmp_path):
    read = ReadResult(write_file(tmp_path, "id,size,label\na,3,dos\nb,4,benign\nTotal,7,\n"))
    assert (read.get_column("size"), read.errors) == ([3, 4], {3: "this is a row of totals, not a flow"})


@pytest.mark.parametrize("line", ["{}", '{"a": 1', "[1, 2]", "7", "null", "[" * 5000, '{"ts": "\\ud800"}'])
def test_invalid_json_line_rejects_only_that_row(tmp_path, line):
    good = format_json_lines(make_records("zeek", 2)).splitlines()
    read = ReadResult(write_file(tmp_path, "\n".join([good[0], line, good[1]])))
    assert (list(read.errors), read.rows) == ([2], 3)
    assert len(get_identifiers(read.batches[0])["ts"]) == 3


def test_number_beyond_float32_is_clamped(tmp_path):
    row = make_records("cicflowmeter")[0]
    read = ReadResult(
        write_file(
            tmp_path, format_csv([row | {"fwd_header_length": value} for value in (1e39, -1e300, 4e9)])
        )
    )
    assert read.get_column("fwd_header_length") == pytest.approx([1e30, -1e30, 4e9])


def test_an_infinite_rate_is_a_missing_value(tmp_path):
    read = ReadResult(
        write_file(tmp_path, format_csv([make_records("cicflowmeter")[0] | {"flow_bytes_s": "Infinity"}]))
    )
    assert read.errors == {}
    assert math.isnan(read.get_column("flow_bytes_s")[0])


def test_out_of_range_eve_time_is_rejected(tmp_path):
    first, second, early, late = make_records("suricata", 4)
    early["flow"]["start"] = "1900-01-01T00:00:00+0000"
    late["flow"]["end"] = "2106-02-07T06:28:15+0000"
    first["flow"]["start"] = "2024-13-45T99:00:00+0100"
    second["timestamp"] = "1900-01-00T00:00:00.000000+0000"
    read = ReadResult(write_file(tmp_path, format_json_lines([first, second, early, late])))
    assert read.errors == {
        1: "flow.start is not a time: '2024-13-45T99:00:00+0100'",
        3: "flow.start is not a time: '1900-01-01T00:00:00+0000'",
        4: "flow.end is not a time: '2106-02-07T06:28:15+0000'",
    }


def test_conflicting_values_for_one_field_are_rejected(tmp_path):
    twice = [KDD[0] | {"SRC_BYTES": -5}]
    assert "given twice" in ReadResult(write_file(tmp_path, format_json_lines(twice))).errors[1]
    with pytest.raises(FlowsiftError, match="two columns mean src_bytes"):
        ReadResult(write_file(tmp_path, format_csv(twice)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b" \n\n", "empty"),
        (b"Dear all,\nthe meeting is at noon.\nBest\n", "not a table of flows"),
        (b"name,age\nAda,36\n", "these are not KDD.* flows: there is no column duration"),
        (b"\x7fELF" + bytes(64), "not a flow file"),
        (b"PAR1" + bytes(64), "truncated"),
        (gzip.compress(format_csv(KDD).encode())[:-200], "truncated"),
        (json.dumps(KDD, indent=1)[:-200], "truncated or invalid from record 30"),
        (format_zeek_log(make_records("zeek")), "these are Zeek conn.log flows, but the model reads KDD"),
        (format_json_lines(make_records("zeek")), "these are Zeek conn.log flows"),
        (b"1,2,3,4\n5,6,7,8\n", "add a header row"),
        (b"size;label\n1.068;dos\n", "1.068 could be a fraction or 1068"),
        (format_csv(KDD).replace("dst_bytes", "other"), "dst_bytes is missing"),
        (
            format_csv(KDD) + format_csv([dict(reversed(KDD[0].items()))]),
            "line 32 starts a table with other columns",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) and len(value) < 70 else "",
)
def test_invalid_file_error_names_path_and_cause(tmp_path, content, message):
    with pytest.raises(FlowsiftError, match=f"(?i)bad.dat: .*{message}"):
        ReadResult(write_file(tmp_path, content, "bad.dat"), layout=LAYOUTS["kdd"])


def test_capture_given_to_a_native_model_names_both_layouts(tmp_path):
    find_executable("nfdump")
    path = write_file(tmp_path, make_pcap([make_udp_frame(100)]), "bad.dat")
    with pytest.raises(FlowsiftError, match=r"bad\.dat: .*packet capture flows, but the model reads KDD"):
        ReadResult(path, layout=LAYOUTS["kdd"])


def test_rows_before_truncation_are_yielded(tmp_path):
    batches = read_batches(
        [write_file(tmp_path, gzip.compress(format_csv(make_records("kdd", 3000)).encode())[:-200])]
    )
    assert 2000 < len(next(batches)) < 3000
    with pytest.raises(FlowsiftError, match="truncated"):
        next(batches)


def test_line_length_and_record_count_are_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(text_stream, "BLOCK_SIZE", 500)
    monkeypatch.setattr(text_stream, "MAX_RECORD_CHARACTERS", 1000)
    with pytest.raises(FlowsiftError, match="a line is longer"):
        ReadResult(write_file(tmp_path, "a," * 50_000))
    reader = RecordReader(LAYOUTS["kdd"])
    with pytest.raises(LimitExceededError):
        reader.read_json(json.dumps(KDD).encode(), max_records=29)


SEEDS = [
    format_csv(KDD[:4]).encode(),
    format_csv(KDD[:4], header=False).encode(),
    format_zeek_log(make_records("zeek", 4)).encode(),
    format_json_lines(make_records("suricata", 3)).encode(),
    json.dumps(make_records("zeek", 3), indent=1).encode(),
    b"a,b,c,label\n1,x,2.5,0\n2,y,,1\n",
    b'a;b;c;label\n1.000,5;"x;\ny";2,5;0\n2;y;;1\n',
    b"@relation r\n@attribute a real\n@attribute 'b' {x,y}\n@attribute class {0,1}\n@data\n1,'x',0\n?,y,1\n",
    b'{"a": 1, "b": {"c": "x"}, "label": 0}\n{"a": 2.5, "b": {"c": "y"}, "label": 1}\n',
    simulate_spreadsheet_export(format_zeek_log(make_records("zeek", 4)), ",").encode(),
]
NOISE = st.sampled_from([b'"', b"\n", b",", b"\t", b"#fields", b"{", b"]", b"\\", b"\0", b"-"]) | st.binary(
    max_size=4
)


@pytest.mark.parametrize("original", SEEDS, ids=range(len(SEEDS)))
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), NOISE), min_size=1, max_size=6))
def test_corrupt_files_yield_flows_or_raise_flowsift_error(tmp_path, original, edits):
    content = original
    for fraction, length, noise in edits:
        offset = int(fraction * len(content))
        content = content[:offset] + noise + content[offset + length :]
    try:
        for flows in read_batches([write_file(tmp_path, content)]):
            assert (
                len(extract_features(flows))
                == len(build_connection_table(flows))
                == len(resolve_labels(flows, "fine"))
                == len(flows)
            )
            assert len(flows.valid_rows) + len(flows.errors) + len(flows.skipped) == len(flows)
    except FlowsiftError as error:
        assert str(error).startswith(str(tmp_path))


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["resp_p", "x"]), inner),
    max_leaves=3,
)
KEYS = st.sampled_from(
    ["duration", "DURATION", "id", "id.resp_p", "proto", "history", "uid", "_path", "x", "label"]
)


@given(changes=st.lists(st.dictionaries(KEYS, VALUES, max_size=2), min_size=1, max_size=4))
def test_single_batch_and_typed_decoding_agree(changes):
    rows = make_records("zeek", 20)
    changed = [row | change for row, change in zip(rows, changes, strict=False)] + rows[len(changes) :]
    reader, body = RecordReader(LAYOUTS["zeek"]), json.dumps(changed).encode()

    def list_outcomes(flows):
        keys = extract_features(flows).compute_row_hashes()
        return [flows.errors.get(row) or flows.skipped.get(row) or keys[row] for row in range(len(flows))]

    expected = [list_outcomes(reader.read([row]))[0] for row in changed]
    reader.read_json(json.dumps(rows).encode())  # selects the scanner
    assert list_outcomes(reader.read_json(body)) == expected
    assert list_outcomes(reader.read_json(body)) == expected


def test_oversized_integer_rejects_only_its_record():
    body = json.dumps([KDD[0], KDD[1] | {"src_bytes": "here"}]).replace('"here"', "9" * 5000)
    assert RecordReader(LAYOUTS["kdd"]).read_json(body.encode()).errors == {
        1: "no usable value for src_bytes"
    }
