from dataclasses import replace

import numpy as np
import pytest

from flowsift.datasets.loading import load_dataset
from training.methods.registry import METHODS
from training.pipeline.fit import EstimatorConfig, fit_model
from training.splitting.rows import hide_labels


@pytest.mark.parametrize("method", [method for method in METHODS if method != "entropy-dt"])
def test_hidden_labels_are_not_read(zeek_log, method):
    rows = load_dataset([zeek_log], max_rows=400).rows
    visible = hide_labels(rows, 0.2)
    scores = [
        fit_model(visible, EstimatorConfig(method), oracle_labels).classify_rows(rows)[1]
        for oracle_labels in (rows.labels, rows.labels[::-1])
    ]
    assert np.array_equal(*scores)


def test_majority_label_wins_among_duplicates(zeek_log):
    rows = load_dataset([zeek_log], max_rows=200).rows
    row = np.flatnonzero(rows.labels == "portscan")[0]
    doubled = rows.take(np.r_[np.arange(len(rows)), row])
    labels = np.r_[rows.labels, ["benign"]]
    for conflicting_counts, expected in [((500, 1), "portscan"), ((1, 500), "benign")]:
        counts = np.ones(len(doubled), int)
        counts[[row, -1]] = conflicting_counts
        model = fit_model(replace(doubled, labels=labels, counts=counts), EstimatorConfig("drx"))
        assert model.classify_rows(rows.take([row]))[0][0] == expected
