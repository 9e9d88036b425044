import json
import logging

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowsift.errors import FlowsiftError, LimitExceededError
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers import unwrapping
from flowsift.readers.records import RecordReader
from flowsift.readers.row_errors import RowErrorReporter
from flowsift.schema.connection_view import build_connection_table
from tests.helpers.envelope_factories import FORMATTERS, make_ecs_document, nest_keys
from tests.helpers.flow_factories import ReadResult, format_csv, format_json_lines, make_records, write_file

FLOWS = make_records("zeek", 40)
ZEEK = LAYOUTS["zeek"]


def read_content(directory, content, **options):
    return ReadResult(write_file(directory, content), **options)


def list_connections(result):
    return [row for batch in result.batches for row in build_connection_table(batch).to_pylist()]


@pytest.mark.parametrize("form", FORMATTERS)
def test_wrapped_or_renamed_flows_equal_plain_ones(tmp_path, form):
    expected = read_content(tmp_path, format_json_lines(FLOWS))
    for layout in (None, ZEEK):
        result = read_content(tmp_path, FORMATTERS[form](FLOWS), layout=layout)
        assert (result.layout, result.errors, result.keys) == (ZEEK, {}, expected.keys)
        assert list_connections(result) == list_connections(expected)


def test_parquet_column_may_be_an_envelope(tmp_path):
    pq.write_table(pa.table({"message": list(map(json.dumps, FLOWS))}), tmp_path / "flows.parquet")
    assert ReadResult(tmp_path / "flows.parquet").keys == read_content(tmp_path, format_csv(FLOWS)).keys


def test_complete_flow_is_not_an_envelope(tmp_path):
    records = [flow | {"message": json.dumps(FLOWS[0]), "records": []} for flow in FLOWS]
    expected = read_content(tmp_path, format_csv(FLOWS)).keys
    assert read_content(tmp_path, format_json_lines(records)).keys == expected


def test_scanner_does_not_hide_envelopes():
    reader = RecordReader(ZEEK)
    reader.read_json(format_json_lines(flow | {"message": "text"} for flow in FLOWS).encode())
    flows = reader.read_json(format_json_lines({"message": json.dumps(flow)} for flow in FLOWS).encode())
    assert len(flows.valid_rows) == len(FLOWS)


def test_generic_table_keeps_columns_named_like_envelopes(tmp_path):
    records = [{"value": index % 7, "result": {"size": index % 5}, "label": "a"} for index in range(40)]
    result = read_content(tmp_path, format_json_lines(records))
    assert (result.layout.numeric_names, result.errors) == (("value", "result.size"), {})


def test_error_names_the_flow_and_its_line(tmp_path, caplog):
    messages = [json.dumps(flow) for flow in FLOWS[:4]]
    messages[3] = messages[3][:30]
    batches = [{"logEvents": [{"message": each} for each in part]} for part in (messages[:2], messages[2:])]
    with caplog.at_level(logging.WARNING):
        result = read_content(tmp_path, "\n" + format_json_lines(batches), error_reporter=RowErrorReporter())
    assert list(result.errors) == [4]
    assert "row 4 (line 3): message: not valid JSON" in caplog.text


def test_other_zeek_logs_are_skipped(tmp_path):
    lookup = {"zeek": {"session_id": "C1", "dns": {"query": "example.org"}}, "event": {"dataset": "zeek.dns"}}
    records = [{"conn": FLOWS[0]}, {"dns": {"ts": 1, "query": "example.org"}}, lookup]
    (batch,) = read_content(tmp_path, format_json_lines(records), layout=ZEEK).batches
    assert (batch.errors, batch.skipped) == ({}, dict.fromkeys([1, 2], "_path is dns, not conn"))


def test_alias_columns_must_be_equal(tmp_path):
    with pytest.raises(FlowsiftError, match=r"two columns mean id\.resp_p"):
        read_content(tmp_path, format_csv([flow | {"id_resp_p": 1} for flow in FLOWS]))


def test_native_names_prevent_renaming(tmp_path):
    """Otherwise the fingerprints of such a table would change."""
    records = [{key: flow[key] for key in flow if key != "id.orig_h"} for flow in FLOWS]
    result = read_content(
        tmp_path, format_csv([each | {"src_ip": "::1", "dest_port": 1} for each in records])
    )
    assert "id.orig_h" not in result.batches[0].columns


def test_nesting_and_expansion_are_limited(monkeypatch):
    record = FLOWS[0]
    for depth in range(1, unwrapping.MAX_ENVELOPE_DEPTH + 2):
        record = {"event": record}
        errors = RecordReader(ZEEK).read_json(json.dumps(record).encode()).errors
        assert bool(errors) == (depth > unwrapping.MAX_ENVELOPE_DEPTH)
    assert "nested envelopes" in errors[0]
    body = json.dumps({"records": FLOWS}).encode()
    with pytest.raises(LimitExceededError, match="39 records"):
        RecordReader(ZEEK).read_json(body, max_records=39)
    monkeypatch.setattr(unwrapping, "MAX_FLOWS_PER_RECORD", 39)
    with pytest.raises(LimitExceededError, match=r"records\[\] has over 39"):
        RecordReader(ZEEK).read_json(body)


@pytest.mark.parametrize("form", ["json", "kibana", "parquet"])
def test_ecs_documents_from_zeek_have_seconds_and_payload_counts(tmp_path, form):
    common = {key: FLOWS[0][key] for key in ("ts", "uid", "id.orig_h", "id.resp_h")} | {"duration": 1.5}
    names = "proto conn_state history orig_pkts orig_ip_bytes orig_bytes resp_pkts resp_ip_bytes resp_bytes"
    rows = [
        ("udp", "SF", "Dd", 2, 1256, 1200, 1, 128, 100),
        ("tcp", "S0", "S", 3, 180, 0, 0, 0, 0),
        ("tcp", "SF", "ShADadFf", 5, 368, 100, 4, 2216, 2000),
    ]
    flows = [
        common | {"id.orig_p": 50000, "id.resp_p": 8443} | dict(zip(names.split(), row, strict=True))
        for row in rows
    ]
    expected, documents = (
        read_content(tmp_path, format_json_lines(flows)),
        list(map(make_ecs_document, flows)),
    )
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(documents), tmp_path / "flows")
    elif form == "json":
        write_file(tmp_path, format_json_lines(map(nest_keys, documents)))
    else:
        cells = [{key: f"{x:,}" if type(x) is int else x for key, x in each.items()} for each in documents]
        write_file(tmp_path, format_csv(cells))
    result = ReadResult(tmp_path / "flows")
    assert (result.layout, result.errors, result.keys) == (ZEEK, {}, expected.keys)
    assert list_connections(result) == list_connections(expected)
