"""Limits on nesting depth, whitespace and bracket density."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowsift.errors import FlowsiftError, LimitExceededError
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers import limits
from flowsift.readers.json_decoding import NESTING_LIMIT_FAILURE
from flowsift.readers.limits import MAX_NESTING_DEPTH, exceeds_nesting_depth
from flowsift.readers.partitions import read_batches
from flowsift.readers.records import RecordReader
from tests.helpers.flow_factories import ReadResult, format_csv, format_json_lines, make_records, write_file

FLOWS = make_records("zeek", 20)
TEXTS = st.text('[]{}"\\a', max_size=6)
VALUES = st.recursive(
    TEXTS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3)
)


def measure_depth(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(measure_depth, value.values() if isinstance(value, dict) else value), default=0)


def encode_nested_flow(depth):
    return json.dumps(FLOWS[0] | {"extra": "@"}).replace('"@"', "[" * (depth - 1) + "]" * (depth - 1))


@given(value=VALUES, scan_bytes=st.integers(1, 40))
def test_depth_is_exact_whatever_strings_contain(value, scan_bytes):
    data, depth = json.dumps([value]).encode(), measure_depth([value])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "SCAN_BYTES", scan_bytes)
        for limit in (depth - 1, depth):
            patch.setattr(limits, "MAX_NESTING_DEPTH", limit)
            assert exceeds_nesting_depth(data) == (depth > limit)


def test_a_line_past_the_depth_limit_fails_alone_with_either_decoder():
    reader = RecordReader(LAYOUTS["zeek"])
    data = "\n".join(map(encode_nested_flow, [MAX_NESTING_DEPTH, MAX_NESTING_DEPTH + 1, 2])).encode()
    assert reader.read_json(data).errors == {1: NESTING_LIMIT_FAILURE.reason}
    reader.read_json("\n".join([encode_nested_flow(2)] * 20).encode())  # selects the scanner
    assert reader.read_json(data).errors == {1: NESTING_LIMIT_FAILURE.reason}


@pytest.mark.parametrize("sample_depth", [1, 2], ids=["scalar", "array"])
@pytest.mark.parametrize("depth", [MAX_NESTING_DEPTH, MAX_NESTING_DEPTH + 1, 1_000_000])
def test_scanner_enforces_depth_limit_in_unused_keys(sample_depth, depth):
    reader = RecordReader(LAYOUTS["zeek"])
    sample = json.dumps(FLOWS[0] | {"extra": [] if sample_depth > 1 else 0})
    reader.read_json("\n".join([sample] * 20).encode())
    with ThreadPoolExecutor(1) as pool:  # readers run on threads, which can have smaller stacks
        flows = pool.submit(reader.read_json, f"{sample}\n{encode_nested_flow(depth)}".encode()).result()
    assert flows.errors == ({1: NESTING_LIMIT_FAILURE.reason} if depth > MAX_NESTING_DEPTH else {})


def test_incomplete_records_name_their_own_missing_fields():
    omitted = [["proto"], [], ["id.resp_p", "proto"], ["proto"]]
    records = [{key: value for key, value in FLOWS[0].items() if key not in keys} for keys in omitted]
    assert RecordReader(LAYOUTS["zeek"]).read(records).errors == {
        row: f"no usable value for {', '.join(keys)}" for row, keys in enumerate(omitted) if keys
    }


@pytest.mark.parametrize(
    "prefix", ["", format_json_lines(FLOWS), format_csv(FLOWS)], ids=["alone", "json", "csv"]
)
@pytest.mark.parametrize("unit", ["{}", "{}\n", "{", "{}, ", " ", "\n", "\r", " " * 999 + "\n"], ids=len)
def test_a_decompression_bomb_is_rejected_before_its_end(tmp_path, monkeypatch, prefix, unit):
    monkeypatch.setattr(limits, "MAX_WHITESPACE_BYTES", 8 << 20)
    member = gzip.compress(unit.encode() * ((1 << 20) // len(unit)), 1)
    # Reading as far as the truncated end would raise another error.
    bomb = write_file(tmp_path, gzip.compress(prefix.encode()) + member * 24 + member[:20])
    with pytest.raises(FlowsiftError, match=r"whitespace|objects and arrays|line is longer|nested deeper"):
        list(read_batches([bomb], LAYOUTS["zeek"]))


def test_a_line_of_too_many_objects_is_rejected(tmp_path):
    with pytest.raises(LimitExceededError, match="a line has over 100,000 objects"):
        ReadResult(write_file(tmp_path, format_json_lines(FLOWS) + '{"proto":1}' * 300_000))


def test_an_endlessly_nested_document_is_rejected(tmp_path):
    with pytest.raises(LimitExceededError, match="nested deeper than the limit of 1,024"):
        ReadResult(write_file(tmp_path, '{"a":\n' * 5000))


def test_short_rows_are_read_in_bounded_batches(tmp_path):
    read = ReadResult(write_file(tmp_path, "size,label\n" + "12,dos\n7,benign\n" * 110_000))
    assert (read.rows, read.errors) == (220_000, {})
    assert max(map(len, read.batches)) == limits.BATCH_RECORD_STARTS
