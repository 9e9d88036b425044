import csv
import json
import subprocess
import sys

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import flowsift
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.environment import run_flowsift
from tests.helpers.flow_factories import format_csv, format_json_lines, format_zeek_log, write_file

FLOWS = simulate_zeek_flows(300, seed=5)
VERDICT_KEYS = ("label", "attack", "score", "model")


def select_verdicts(lines):
    return [{key: line[key] for key in VERDICT_KEYS} for line in lines]


def test_verdicts_match_across_interfaces(cli, tmp_path, zeek_model):
    detector = flowsift.load(zeek_model)
    expected = detector.score(FLOWS)
    assert sum(verdict["label"] == flow["label"] for verdict, flow in zip(expected, FLOWS, strict=True)) > 290
    assert all(verdict["attack"] == (verdict["score"] >= 0.5) for verdict in expected)
    assert detector.score(FLOWS[0]) == expected[0]
    assert detector.score(pd.DataFrame(FLOWS)) == expected
    assert detector.score(pa.Table.from_struct_array(pa.array(FLOWS))) == expected
    log = write_file(tmp_path, format_zeek_log(FLOWS))
    for source, piped in [(log, None), ("-", format_json_lines(FLOWS))]:
        printed = cli("score", source, "--model", zeek_model, input=piped).stdout
        assert select_verdicts(map(json.loads, printed.splitlines())) == expected
    cli("score", log, "--model", zeek_model, "--output", tmp_path / "out.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "out.parquet")
    assert select_verdicts(table.to_pylist()) == expected
    for name in ("uid", "id.orig_h", "id.resp_p"):
        assert table[name].to_pylist() == [flow[name] for flow in FLOWS]


def test_invalid_row_is_reported_in_order_and_other_rows_are_scored(cli, tmp_path, zeek_model):
    log = write_file(
        tmp_path, format_csv([FLOWS[0], FLOWS[1] | {"orig_pkts": "\x1b[2J"}, FLOWS[2]]), "in.csv"
    )
    result = cli("score", log, "--model", zeek_model)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == 1
    assert [("label" in line, line["row"]) for line in lines] == [(True, 1), (False, 2), (True, 3)]
    assert lines[1]["uid"] == FLOWS[1]["uid"]
    assert "in.csv, row 2 (line 3): orig_pkts is not a number" in result.stderr
    assert "\x1b" not in result.stderr


def test_csv_output_escapes_formulas_and_has_a_file_column(cli, tmp_path, zeek_model):
    logs = [
        write_file(tmp_path, format_json_lines([FLOWS[0] | {"uid": uid}]), name) for name, uid in ["a=", "b@"]
    ]
    cli("score", *logs, "--model", zeek_model, "--output", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [(row["uid"], row["file"][-1], row["row"]) for row in rows] == [("'=", "a", "1"), ("'@", "b", "1")]


def test_failure_leaves_input_and_output_unchanged(cli, tmp_path, zeek_model):
    log, output = write_file(tmp_path, format_csv(FLOWS), "in.csv"), tmp_path / "out.csv"
    cli("score", log, "--model", zeek_model, "-o", output)
    original_output = output.read_text()
    header_only = write_file(tmp_path, format_csv(FLOWS).splitlines()[0], "header.csv")
    for arguments, message in [
        ([log, "-o", log], "among the input files"),
        ([log, "-o", f"file://{log}"], "among the input files"),
        ([f"file://{log}", "-o", log], "among the input files"),
        (["memory://in.csv", "-o", "memory:///in.csv"], "among the input files"),
        (
            [log, "--alerts", "ecs", "--format", "jsonl", "--allowlist", output, "-o", output],
            "among the input",
        ),
        ([log, write_file(tmp_path, "", "empty"), "-o", output], "empty"),
        ([header_only, "-o", output], "no rows"),
        ([tmp_path / "absent", "-o", output], "no such file"),
    ]:
        result = cli("score", *arguments, "--model", zeek_model)
        assert result.exit_code == 1
        assert message in result.stderr
    assert (log.read_text(), output.read_text()) == (format_csv(FLOWS), original_output)
    assert not list(tmp_path.glob(".*"))
    assert "no model 'nobody'" in cli("score", log, "--model", "nobody").stderr


def test_redirection_to_or_from_an_input_file_is_rejected(tmp_path, zeek_model):
    log = write_file(tmp_path, format_json_lines(FLOWS))
    with log.open() as source:
        assert (
            "among the input"
            in run_flowsift("score", "-", "--model", zeek_model, "-o", log, stdin=source).stderr
        )
    with (tmp_path / "verdicts").open("w") as target:
        streams = {"capture_output": False, "stdout": target, "stderr": subprocess.PIPE}
        assert "among the input" in run_flowsift("score", tmp_path, "--model", zeek_model, **streams).stderr
    assert log.read_text() == format_json_lines(FLOWS)


def test_input_and_output_can_be_in_object_storage(cli, zeek_model):
    bucket = fsspec.filesystem("memory")
    bucket.pipe({f"/logs/{day}.json": format_json_lines(FLOWS).encode() for day in (1, 2)})
    result = cli("score", "memory://logs", "--model", zeek_model, "-o", "memory://out/verdicts.parquet")
    assert result.exit_code == 0, result.stderr
    assert len(pyarrow.parquet.read_table(bucket.open("/out/verdicts.parquet"))) == 600


@pytest.mark.parametrize("write", [format_json_lines, format_zeek_log])
def test_piped_input_is_scored_before_end_of_file(zeek_model, write):
    command = [sys.executable, "-m", "flowsift", "score", "-", "--model", zeek_model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for flow in FLOWS[:2]:
            process.stdin.write(write([flow]))
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["uid"] == flow["uid"]
    assert process.returncode == 0


def test_alert_counts_sum_to_the_attack_count(cli, zeek_log, zeek_model):
    result = cli("score", zeek_log, "--model", zeek_model, "--alerts", "ocsf")
    events = result.stdout.splitlines()
    assert f"Alerts: {len(events)}." in result.stderr
    attacks = cli("score", zeek_log, "--model", zeek_model).stdout.count('"attack":true')
    assert sum(json.loads(event)["count"] for event in events) == attacks > 0


def test_multiprocess_json_scoring_matches_threaded(cli, tmp_path, zeek_log, zeek_model, monkeypatch):
    log = tmp_path / "conn.json"
    log.write_text(zeek_log.read_text() + "{}\n")
    commands = [(command, log, "--model", zeek_model) for command in ("score", "evaluate")]
    expected = [cli(*command).stdout for command in commands]
    monkeypatch.setattr("flowsift.readers.text_stream.BLOCK_SIZE", 1 << 16)
    monkeypatch.setattr("flowsift.readers.partitions.MULTIPROCESS_MIN_CHARACTERS", 0)
    monkeypatch.setattr("flowsift.readers.partitions.get_cpu_limit", lambda: 2)
    assert [cli(*command).stdout for command in commands] == expected
