from collections import Counter

import numpy as np
import pytest

from flowsift.labels.label_set import read_labels
from flowsift.readers import text_stream
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import (
    format_csv,
    format_json_lines,
    make_records,
    write_file,
)
from training.active_learning import pool
from training.active_learning.candidates import CandidateReader
from training.active_learning.session import LabellingRequest, LabellingSession

FLOWS = simulate_zeek_flows(1)


def read_pool(log, labels=()):
    return pool.build_candidate_pool(
        CandidateReader([log]).read_batches(read_labels(labels).create_assigner("family"), None), seed=0
    )


def test_pool_keeps_rare_and_labelled_flows_for_any_batch_size(tmp_path, monkeypatch):
    duplicates = [FLOWS[0] | {"ts": 1e9 + n, "duration": 1 + n / 1e4} for n in range(3000)]
    log = write_file(
        tmp_path,
        format_json_lines([*duplicates[:2000], FLOWS[0] | {"id.resp_p": 23}, *duplicates[2000:]]),
        "log",
    )
    answered = LabellingSession(LabellingRequest(files=[str(log)], audit_size=1)).select_queries(1)[0]
    labels = [write_file(tmp_path, format_csv([answered | {"label": "dos"}]), "queue.csv")]
    monkeypatch.setattr(pool, "RANDOM_SAMPLE_SIZE", 50)
    monkeypatch.setattr(pool, "MAX_FLOW_GROUPS", 20)
    single_batch = read_pool(log, labels)
    monkeypatch.setattr(text_stream, "BLOCK_SIZE", 20_000)
    small_batches = read_pool(log, labels)
    assert single_batch.candidates.metadata.to_pylist() == small_batches.candidates.metadata.to_pylist()
    assert len(single_batch.candidates) <= 71 and single_batch.weights.sum() == pytest.approx(3001, abs=21)
    assert {2001, int(answered["row"])} <= set(single_batch.candidates["row"].tolist())


def test_audit_is_uniform_over_flows(tmp_path):
    common, *rare = make_records("kdd", 11)
    log = write_file(tmp_path, format_csv([common] * 30 + rare))
    label_set = read_labels([])
    batches = list(CandidateReader([log]).read_batches(label_set.create_assigner("family"), None))
    draws = Counter(
        row for seed in range(400) for row in pool.draw_audit_sample(batches, label_set, 10, seed)["row"]
    )
    counts = np.array([draws[row] for row in range(1, 41)])
    assert ((counts - 100) ** 2 / 75).sum() < 73  # chi-square's 99.9th percentile
