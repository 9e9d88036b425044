"""Queues that the first release wrote for simulated Zeek flows with other column names, or in envelopes."""

from pathlib import Path

import pytest

from flowsift.labels.generic_queues import resolve_label_options
from flowsift.labels.label_set import read_labels
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.partitions import read_batches
from tests.helpers.queue_files import read_queue

TABLES = Path(__file__).parent / "format-1/tables"


@pytest.mark.parametrize("name", ["ton-iot", "uwf", "elasticsearch-hit"])
def test_released_queue_matches_its_rows(name):
    paths, queue = [TABLES / name / "flows.txt"], TABLES / name / "queue.csv"
    label_set = read_labels([queue])
    options = resolve_label_options(LabelOptions(required=False), paths, label_set.rules, None)
    (flows,) = read_batches(paths, labels=options)
    rows = label_set.assign_labels(flows, "family").queued.nonzero()[0] + 1
    assert set(rows.tolist()) == {int(row["row"]) for row in read_queue(queue)}
    assert len(rows) == 8
