"""Decoding of request bodies, including files that are posted incorrectly."""

import json

import msgpack
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowsift.errors import FlowsiftError, LimitExceededError
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers.limits import MAX_NESTING_DEPTH
from flowsift.scoring.detector import Detector
from flowsift.scoring.serialization import to_verdict_records
from service.http.arrow_body import read_arrow
from service.http.request_body import parse_request_body
from service.settings import ServiceSettings
from tests.helpers.flow_factories import format_csv, format_zeek_log, make_records

FLOWS = make_records("zeek", 6)


@pytest.fixture(scope="module")
def score_body(zeek_model):
    detector = Detector.load(zeek_model)

    def score_text(text, content_type=b""):
        flows = parse_request_body(text.encode(), content_type).read_batch(
            detector.reader, ServiceSettings(models=[zeek_model])
        )
        return to_verdict_records(detector.score_batch(flows))

    return score_text


def test_concatenated_zeek_logs_are_read(score_body):
    assert score_body(format_zeek_log(FLOWS[:2]) + format_zeek_log(FLOWS[2:])) == score_body(
        format_csv(FLOWS)
    )


@pytest.mark.parametrize("content_type", [b"application/json", b"application/x-ndjson"])
@pytest.mark.parametrize("format_flows", [format_zeek_log, format_csv])
def test_delimited_text_is_read_despite_a_json_content_type(score_body, format_flows, content_type):
    assert score_body(format_flows(FLOWS), content_type) == score_body(format_csv(FLOWS))


def test_leading_nuls_are_ignored(score_body):
    assert score_body("\0" * 3000 + json.dumps(FLOWS)) == score_body(format_csv(FLOWS))


def test_carriage_returns_count_towards_the_record_limit(score_body):
    with pytest.raises(LimitExceededError):
        score_body(format_csv(FLOWS) + "\r" * 200_000)


@pytest.mark.parametrize(
    "encode",
    [
        lambda depth: b"[" * depth + b"]" * depth,
        lambda depth: b'{"a":' * depth + b"1" + b"}" * depth,
        lambda depth: b"\x81\xa1a" * depth + msgpack.packb(1),
    ],
    ids=["array", "object", "msgpack"],
)
def test_the_nesting_limit_is_exact(encode):
    assert len(parse_request_body(encode(MAX_NESTING_DEPTH), b"").decode_records(1000)) == 1
    with pytest.raises(LimitExceededError, match="1,024 levels"):
        parse_request_body(encode(MAX_NESTING_DEPTH + 1), b"").decode_records(1000)


@given(mutations=st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=3))
def test_corrupt_compressed_arrow_is_rejected_or_within_the_limit(mutations):
    table = pa.table({"size": range(500), "proto": pa.array(["tcp"] * 500).dictionary_encode()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    body = bytearray(sink.getvalue())
    for position, octet in mutations:
        body[int(position * len(body))] = octet
    try:
        assert read_arrow(bytes(body), 10_000).nbytes <= 10_000
    except FlowsiftError as error:
        assert "corrupt" in str(error) or "over the limit" in str(error)


def test_one_row_needs_no_line_break(score_body):
    assert score_body(format_zeek_log(FLOWS[:1], header=False).rstrip()) == score_body(format_csv(FLOWS[:1]))


@pytest.mark.parametrize(
    ("text", "content_type", "message"),
    [
        (format_csv(FLOWS).replace("\n", ""), b"", "--data-binary"),
        (format_zeek_log(FLOWS).replace("\n", ""), b"", "--data-binary"),
        (f"--x\r\n\r\n{format_csv(FLOWS)}--x--\r\n", b"multipart/form-data; boundary=x", "is a form"),
        ("PAR1\0\0\0\0", b"", "Parquet bodies are not supported"),
        (
            format_zeek_log(FLOWS) + format_zeek_log(FLOWS, LAYOUTS["zeek"].headerless[0]),
            b"",
            "different fields",
        ),
    ],
    ids=["csv by curl -d", "zeek by curl -d", "curl -F", "parquet", "other fields"],
)
def test_incorrectly_posted_file_gets_an_actionable_error(score_body, text, content_type, message):
    with pytest.raises(FlowsiftError, match=message):
        score_body(text, content_type)
