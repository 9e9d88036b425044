"""Tasks are pickled and run in this process. tests/e2e/test_cluster.py uses a real scheduler."""

import gzip
import logging
import pickle

import pytest

from flowsift.errors import FlowsiftError
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers import cluster_reading, text_stream
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.partitions import Partition, map_batches, read_partitions
from flowsift.readers.row_errors import RowErrorReporter
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import format_csv, format_json_lines, format_zeek_log

BLOCK_SIZE = 8192
FLOWS = [
    flow | ({"orig_pkts": -1} if index % 97 == 96 else {})
    for index, flow in enumerate(simulate_zeek_flows(400))
]
TSV, JSON, CSV = (write(FLOWS).encode() for write in (format_zeek_log, format_json_lines, format_csv))
REORDERED = format_zeek_log(FLOWS[:90]).replace("orig_pkts", "x").replace("resp_pkts", "orig_pkts")
# The files of a directory, and whether the client reads more than the first block of one.
INPUTS = {
    "tsv": ([TSV], False),
    "json": ([JSON], False),
    "crlf": ([CSV.replace(b"\n", b"\r\n")], False),
    "no final newline": ([JSON.rstrip()], False),
    "ends at a boundary": ([JSON[: 3 * BLOCK_SIZE]], True),
    "directory": (
        [gzip.compress(JSON), b"not a log\n", TSV, TSV[:4000], CSV.decode().encode("utf-16")],
        False,
    ),
    "changed header": ([TSV + REORDERED.replace("\tx\t", "\tresp_pkts\t").encode() + TSV, JSON], True),
    "quoted newlines": ([CSV[:20_000] + CSV[20_000:].replace(b",tcp,", b',"\ntcp\n\n",')], True),
    "long line": ([JSON + b" " * 2 * BLOCK_SIZE + JSON], True),
    "truncated": ([gzip.compress(JSON)[:-200]], True),
}


@pytest.fixture
def tasks(monkeypatch):
    submitted = []

    def run_tasks(function, items, cluster):
        # Listing the items first is the furthest that planning can run ahead of the results.
        planned, errors = [], []
        try:
            planned += items
        except FlowsiftError as error:
            errors.append(error)
        submitted.extend(planned)
        yield from (function(pickle.loads(pickle.dumps(item))) for item in planned)
        for error in errors:
            raise error

    monkeypatch.setattr(cluster_reading, "map_in_order", run_tasks)
    monkeypatch.setattr(text_stream, "BLOCK_SIZE", BLOCK_SIZE)
    return submitted


def summarize_batch(flows):
    return flows.path, flows.get_string_column("uid").to_pylist(), flows.numbers.tobytes()


def read_directory(directory, on_cluster, caplog):
    """Return the batches, any error, and the warnings."""
    caplog.clear()
    layout, reporter, results = LAYOUTS["zeek"], RowErrorReporter(), []
    try:
        if on_cluster:
            results += cluster_reading.map_batches_on_cluster(
                summarize_batch, [directory], layout, LabelOptions(), reporter, "address"
            )
        else:
            results += map_batches(summarize_batch, read_partitions([directory], layout), reporter)
    except FlowsiftError as error:
        results.append(str(error))
    return results, sorted(record.message for record in caplog.records if record.levelno >= logging.WARNING)


@pytest.mark.parametrize("name", INPUTS)
def test_workers_read_the_batches_of_a_local_run(name, tmp_path, tasks, caplog):
    contents, is_client_reading = INPUTS[name]
    for index, content in enumerate(contents):
        (tmp_path / f"{index}.log").write_bytes(content)
    results, warnings = read_directory(tmp_path, False, caplog)
    assert len(results) >= 3 and warnings
    assert read_directory(tmp_path, True, caplog) == (results, warnings)
    sent_files = [task.file_number for task in tasks if isinstance(task, Partition)]
    assert (len(sent_files) > len(set(sent_files))) == is_client_reading


def test_client_reads_if_workers_have_another_file_at_the_path(tmp_path, tasks, caplog, monkeypatch):
    for index, content in enumerate([TSV, b"not a log\n", JSON]):
        (tmp_path / f"{index}.log").write_bytes(content)
    expected, run_task = read_directory(tmp_path, False, caplog), cluster_reading._run_task

    def run_elsewhere(process, task):
        with monkeypatch.context() as worker:
            worker.setattr(cluster_reading, "get_file_version", lambda location: (len(TSV), 0))
            worker.setattr(cluster_reading, "open_binary", None)
            return run_task(process, task)

    monkeypatch.setattr(cluster_reading, "_run_task", run_elsewhere)
    assert read_directory(tmp_path, True, caplog) == expected
