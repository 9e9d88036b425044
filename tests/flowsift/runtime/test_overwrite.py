"""Commands overwrite only their own output, and leave no drafts."""

import csv
import io
import os
import subprocess
import sys

import fsspec
import pyarrow as pa
import pyarrow.parquet
import pytest

from flowsift.errors import FlowsiftError
from flowsift.runtime.csv_writer import encode_csv
from flowsift.runtime.filesystem import write_atomically
from flowsift.runtime.overwrite import open_output
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import format_csv, format_json_lines, format_zeek_log, write_file

FLOWS = simulate_zeek_flows(100, seed=5)


def encode_parquet(table):
    sink = io.BytesIO()
    pyarrow.parquet.write_table(table, sink)
    return sink.getvalue()


USER_FILES = {
    "queue.csv": b"row,label,fingerprint\n1,dos,flow1-0123456789abcdef\n",
    "incidents.csv": b"address,start,end,label\n10.0.0.1,,,dos\n",
    "conn.log": format_zeek_log(FLOWS).encode(),
    "conn.jsonl": format_json_lines(FLOWS).encode(),
    "conn.csv": format_csv(FLOWS).encode(),
    "conn.parquet": encode_parquet(pa.Table.from_pylist(FLOWS)),
    "truncated.parquet": b"PAR1",
}


@pytest.fixture
def score_to(cli, tmp_path, zeek_model):
    log = write_file(tmp_path, format_json_lines([*FLOWS, {}, FLOWS[0] | {"_path": "dns"}]), "input.json")
    return lambda output, *options: cli("score", log, "--model", zeek_model, "-o", output, *options).stderr


@pytest.mark.parametrize("name", USER_FILES)
def test_score_keeps_labels_and_logs(score_to, tmp_path, name):
    output = write_file(tmp_path, USER_FILES[name], name)
    assert "was not modified" in score_to(output)
    assert output.read_bytes() == USER_FILES[name]
    bucket = fsspec.filesystem("memory")
    bucket.pipe(f"/protected/{name}", USER_FILES[name])
    assert "was not modified" in score_to(f"memory://protected/{name}")
    assert bucket.cat(f"/protected/{name}") == USER_FILES[name]


@pytest.mark.parametrize("is_remote", [False, True])
def test_score_replaces_its_own_output_of_any_format(score_to, tmp_path, is_remote):
    output = "memory://replaced/output" if is_remote else write_file(tmp_path, "", "output")
    for options in [
        "--format=csv",
        "--format=parquet",
        "--alerts=ocsf",
        "--alerts=ecs",
        "--format=jsonl",
    ] * 2:
        assert "Scored 100 flows" in score_to(output, options)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("verdicts.csv", '"benign",', '"dos",'),
        ("verdicts.csv", '"portscan",', '"benign",'),
        ("verdicts.csv", '"row"', '"row",note'),
        ("verdicts.csv", '"', ""),
        ("verdicts.jsonl", '"portscan"', '"benign"'),
        ("verdicts.jsonl", '"row":9}', '"row":9,"note":"checked"}'),
    ],
)
def test_score_keeps_edited_verdicts(score_to, tmp_path, name, old, new):
    output = tmp_path / name
    score_to(output)
    edited = output.read_text().replace(old, new, 1)
    output.write_text(edited)
    assert "was not modified" in score_to(output)
    assert output.read_text() == edited


def test_a_report_replaces_only_a_report(cli, tmp_path, zeek_log, zeek_model):
    report = write_file(tmp_path, USER_FILES["queue.csv"], "report.html")
    arguments = ("evaluate", zeek_log, "--model", zeek_model, "--report", report)
    assert "was not modified" in cli(*arguments).stderr
    assert report.read_bytes() == USER_FILES["queue.csv"]
    report.unlink()
    assert [cli(*arguments).exit_code for _ in range(2)] == [0, 0]


def test_a_file_created_during_the_run_is_kept(tmp_path):
    output = tmp_path / "labels.csv"
    with pytest.raises(FlowsiftError, match="not modified"), open_output(output, lambda file: False):
        output.write_text("labels")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["labels"]


WRITER = """
import os, sys
from flowsift.runtime.filesystem import write_atomically as atomic_write
if sys.argv[2] == "False":
    vars(os).pop("O_TMPFILE", None)
with atomic_write(sys.argv[1]) as stream:
    stream.write(b"partial")
    stream.flush()
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("has_tmpfile", {False, hasattr(os, "O_TMPFILE")})
def test_the_draft_of_a_killed_process_is_removed(tmp_path, has_tmpfile):
    def write_and_list():
        with write_atomically(tmp_path / "other") as stream:
            stream.write(b"complete")
        return [path.name for path in tmp_path.iterdir()]

    command = [sys.executable, "-c", WRITER, tmp_path / "output", str(has_tmpfile)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        assert has_tmpfile or len(write_and_list()) == 2  # a running writer keeps its draft
        process.kill()
        process.wait()
    assert write_and_list() == ["other"]


@pytest.mark.parametrize("data_type", [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x;=1+1", "x;'=1+1"),
        ('=a; @b;"-c', "'=a;' @b;'\"-c"),
        ("x\t=1\r\n+2", r"x\t=1\r\n+2"),
        ("\x1b[2J\x9b\u202e", r"\x1b[2J\x9b\u202e"),
        ("a-b;é,c", "a-b;é,c"),
    ],
)
def test_csv_cells_hold_no_formula_or_control_character(text, expected, data_type):
    table = pa.table({text: pa.array([text, None], data_type), "count": [-1, 2]})
    rows = list(csv.reader(encode_csv(table).decode().splitlines()))
    assert rows == [[expected, "count"], [expected, "-1"], ["", "2"]]
