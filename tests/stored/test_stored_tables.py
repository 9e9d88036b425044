"""Files that the first release read as generic tables, and that now have a layout. It wrote the queue."""

import json
from pathlib import Path

import flowsift
from tests.helpers.queue_files import read_queue

ARGUS = Path(__file__).parent / "format-1/tables/argus"
FLOWS, QUEUE = ARGUS / "flows.binetflow", ARGUS / "queue.csv"


def test_released_queue_trains_a_table_model_that_scores_argus(cli, empty_store):
    result = cli("train", FLOWS, "--labels", QUEUE, "--name", "argus", "--method", "entropy-dt")
    assert result.exit_code == 0, result.output
    manifest = flowsift.load("argus").manifest
    assert manifest.layout.name == "table"
    assert manifest.provenance.label_counts.keys() == {"benign", "botnet"}
    assert sum(manifest.provenance.label_counts.values()) >= len(read_queue(QUEUE))
    verdicts = [json.loads(line) for line in cli("score", FLOWS, "--model", "argus").stdout.splitlines()]
    for row in read_queue(QUEUE):
        assert verdicts[int(row["row"]) - 1]["label"] == row["label"]


def test_released_queue_excludes_its_rows_from_the_next_queue(cli, tmp_path):
    result = cli("suggest", FLOWS, "--labels", QUEUE, "--count", 30, "--output", tmp_path / "next.csv")
    assert result.exit_code == 0, result.output
    next_rows, answered_rows = (
        {row["row"] for row in read_queue(path)} for path in (tmp_path / "next.csv", QUEUE)
    )
    assert len(next_rows) == 30
    assert next_rows.isdisjoint(answered_rows)


def test_native_features_of_argus_are_its_columns(cli, empty_store, tmp_path):
    header, *lines = FLOWS.read_text().splitlines()
    rows = [f"{line},{('normal', 'botnet')[index % 4 == 1]}" for index, line in enumerate(lines)]
    (path := tmp_path / "labelled.binetflow").write_text("\n".join([f"{header},Label", *rows]))
    for name, options, expected in [
        ("native", ["--features", "native"], "table"),
        ("default", [], "canonical"),
    ]:
        result = cli("train", path, "--name", name, "--method", "entropy-dt", *options)
        assert result.exit_code == 0, result.output
        assert flowsift.load(name).manifest.layout.name == expected
