"""Directories with non-flow files, mixed formats, and idle pipes."""

import gzip
import io
import sys

import pytest

from flowsift.errors import FlowsiftError
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers import text_stream
from flowsift.readers.layout_detection import LabelOptions
from tests.helpers.flow_factories import (
    ReadResult,
    format_csv,
    format_json_lines,
    format_zeek_log,
    make_records,
    write_file,
)

FLOWS = make_records("zeek", 30)
TABLE = [
    {"size": n % 7, "proto": "tcp", "pace": n / 4, "site": "north", "hops": n % 3, "label": n % 2}
    for n in range(30)
]
DNS_RECORD = {"ts": 1.5, "uid": "C1", "id.resp_p": 53, "proto": "udp", "query": "example.org"}
QUEUE = format_csv([{"row": 1, **TABLE[0], "fingerprint": "flow1-0123456789abcdef"}])
VERDICT = {"label": "dos", "attack": True, "score": 0.9, "model": "ids:1", "row": 1}
INCIDENTS = "address,port,start,end,label\n10.0.0.1,22,,,dos\n"
NON_FLOW_FILES = {
    "notes": "Read me first.\n",
    "queue": QUEUE,
    "verdicts": format_csv([VERDICT]),
    "json verdicts": format_json_lines([VERDICT]),
    "dns": format_zeek_log([DNS_RECORD], list(DNS_RECORD)),
    "json dns": format_json_lines([DNS_RECORD]),
    "incidents": INCIDENTS,
}


@pytest.mark.parametrize("layout", [None, LAYOUTS["zeek"]], ids=["training", "scoring"])
@pytest.mark.parametrize("file_kind", NON_FLOW_FILES)
def test_non_flow_files_in_directory_are_skipped(tmp_path, caplog, file_kind, layout):
    write_file(tmp_path, NON_FLOW_FILES[file_kind], "a")
    log = write_file(tmp_path, format_zeek_log(FLOWS), "conn.log")
    read = ReadResult(tmp_path, layout=layout)
    assert (read.keys, read.errors) == (ReadResult(log).keys, {})
    assert f"Skipped {tmp_path / 'a'}: " in caplog.text


@pytest.mark.parametrize("required", [True, False])
@pytest.mark.parametrize("file_kind", ["queue", "verdicts", "json verdicts"])
def test_generated_files_are_not_used_to_infer_a_layout(tmp_path, file_kind, required):
    write_file(tmp_path, NON_FLOW_FILES[file_kind], "a")
    table = write_file(tmp_path, format_csv(TABLE), "table.csv")
    read = ReadResult(tmp_path, labels=LabelOptions(required=required))
    assert read.keys == ReadResult(table).keys
    assert ReadResult(tmp_path, layout=read.layout).keys == read.keys


def test_queue_passed_as_input_is_rejected(tmp_path):
    with pytest.raises(FlowsiftError, match="it is a queue, not a log"):
        ReadResult(write_file(tmp_path, QUEUE))
    assert ReadResult(write_file(tmp_path, QUEUE.replace("flow1-", "tls-"))).rows == 1


def test_table_is_not_skipped_after_one_with_fewer_columns(tmp_path):
    write_file(tmp_path, format_csv(TABLE), "b.csv")
    incidents = write_file(tmp_path, INCIDENTS, "c.csv")
    assert ReadResult(tmp_path).rows == len(TABLE)
    incidents.rename(tmp_path / "a.csv")
    with pytest.raises(FlowsiftError, match=r"b\.csv: an earlier file in its directory has other columns"):
        ReadResult(tmp_path)


def test_directory_with_mixed_formats_is_read(tmp_path):
    write_file(tmp_path, format_zeek_log(FLOWS[:10]), "1")
    write_file(tmp_path, gzip.compress(format_json_lines(FLOWS[10:20]).encode()), "2")
    write_file(tmp_path, format_csv(FLOWS[20:], delimiter=";").encode("utf-16"), "3")
    mixed, expected = ReadResult(tmp_path), ReadResult(write_file(tmp_path, format_json_lines(FLOWS)))
    assert (mixed.keys, mixed.resolve_labels()) == (expected.keys, expected.resolve_labels())


@pytest.fixture
def slow_stdin(monkeypatch):
    """Standard input that is idle after every 13 bytes."""

    def set_content(text):
        monkeypatch.setattr(text_stream, "READ_SIZE", 13)
        monkeypatch.setattr(text_stream, "_is_pipe_idle", lambda file: True)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return "-"

    return set_content


@pytest.mark.parametrize("format_records", [format_zeek_log, format_json_lines, format_csv])
def test_idle_pipe_at_any_offset_preserves_rows(tmp_path, slow_stdin, format_records):
    expected = ReadResult(write_file(tmp_path, format_records(FLOWS)))
    piped = ReadResult(slow_stdin(format_records(FLOWS)), layout=expected.layout)
    assert (piped.keys, piped.errors, len(piped.batches)) == (expected.keys, {}, len(FLOWS))


def test_layout_inference_waits_for_a_full_block(tmp_path, slow_stdin):
    expected = ReadResult(write_file(tmp_path, format_csv(TABLE)))
    piped = ReadResult(slow_stdin(format_csv(TABLE)))
    assert (piped.layout, piped.keys) == (expected.layout, expected.keys)
