import csv
import io
import json
from datetime import datetime

import pyarrow.parquet as pq
import pytest

from flowsift.reports.finding_files import FINDING_ENCODERS, is_findings_output
from tests.helpers.canonical_flows import detect_example_findings

HOSTILE_DOMAIN = "=cmd|<script>\x1b[2J.example"


@pytest.fixture(scope="module")
def findings():
    return detect_example_findings(domain=HOSTILE_DOMAIN)


def test_formats_hold_the_same_findings(findings):
    encoded = {name: encode(findings) for name, encode in FINDING_ENCODERS.items()}
    json_rows = [json.loads(line) for line in encoded["jsonl"].splitlines()]
    csv_rows = list(csv.DictReader(io.StringIO(encoded["csv"].decode())))
    assert pq.read_table(io.BytesIO(encoded["parquet"])).to_pylist() == findings.to_pylist()
    for expected, json_row, csv_row in zip(findings.to_pylist(), json_rows, csv_rows, strict=True):
        assert expected["id"] == json_row["id"] == csv_row["id"]
        assert expected["first_seen"] == datetime.fromisoformat(json_row["first_seen"])
        assert expected["evidence"] == json_row["evidence"]
        assert expected["evidence"]["measurements"]["span"] == float(csv_row["evidence.measurements.span"])
    assert b"\x1b" not in encoded["csv"]


@pytest.mark.parametrize("format_name", FINDING_ENCODERS)
def test_file_is_replaceable_until_it_gains_labels(findings, format_name):
    encode = FINDING_ENCODERS[format_name]
    labelled = findings.append_column("label", [["benign"] * len(findings)])
    assert is_findings_output(io.BytesIO(encode(findings)))
    assert not is_findings_output(io.BytesIO(encode(labelled)))


def test_one_labelled_json_line_protects_the_file(findings):
    text = FINDING_ENCODERS["jsonl"](findings)
    assert not is_findings_output(io.BytesIO(text.removesuffix(b"}\n") + b',"label":"benign"}\n'))
