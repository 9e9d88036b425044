"""Stored queues with `flow_data` version 1 keep giving the features, times and labels of their flows.

The rows are synthetic. Never regenerate the files.
"""

from pathlib import Path

import numpy as np
import pytest

from flowsift.connections.feature_sets import FeatureSelector
from flowsift.datasets.loading import load_dataset
from flowsift.labels.label_set import read_labels
from flowsift.readers.layout_detection import LabelOptions
from tests.helpers.queue_files import read_queue

STORED = Path(__file__).parent
FLOW_FILES = {
    "canonical": "flow-data-1/canonical-flows.csv",
    "zeek": "format-1/layouts/zeek/flows.log",
    "suricata": "format-1/layouts/suricata/flows.jsonl",
    **{
        name: f"format-1/layouts/{name}/flows.csv"
        for name in ("kdd", "unsw-nb15", "wustl-ehms", "cicflowmeter", "table")
    },
}


def load_answers(queue_path, logs):
    """With `logs`, flows are matched by fingerprint only."""
    assigner = read_labels([queue_path]).create_assigner("binary")

    def read_embedded_flows(layout):
        return assigner.read_unmatched_flows(LabelOptions(), layout)

    rows = load_dataset(
        logs,
        "binary",
        labels=LabelOptions(required=False),
        feature_selector=FeatureSelector(logs),
        label_function=assigner,
        read_extra_flows=None if logs else read_embedded_flows,
    ).rows
    return rows.take(np.flatnonzero(rows.label_sources))


@pytest.mark.parametrize("name", FLOW_FILES)
def test_stored_queue_gives_the_rows_of_its_log(name):
    queue_path = STORED / "flow-data-1" / f"{name}.csv"
    embedded, matched = (load_answers(queue_path, logs) for logs in ([], [STORED / FLOW_FILES[name]]))
    assert embedded.counts.sum() == len(read_queue(queue_path)) == 12
    embedded, matched = (rows.take(rows.row_hashes.argsort()) for rows in (embedded, matched))
    assert embedded.features.names == matched.features.names
    assert embedded.row_hashes.tolist() == matched.row_hashes.tolist()
    assert embedded.labels.tolist() == matched.labels.tolist()
    np.testing.assert_allclose(embedded.times, matched.times, rtol=0, atol=1e-6)
