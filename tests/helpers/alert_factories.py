"""Verdicts that a test dictates, on flows read as the service reads them."""

import json
from dataclasses import replace

import numpy as np

import flowsift
from flowsift.alerts.events import build_events
from flowsift.simulation.zeek_traffic import simulate_zeek_flows

SCAN = next(flow for flow in simulate_zeek_flows(100) if flow["label"] == "portscan")
NOON_EPOCH_SECONDS = 1_700_049_600  # 2023-11-15T12:00:00Z


def make_flow(source="203.0.113.7", target="10.0.0.9", port=23, label="portscan", score=0.95, **fields):
    ends = {"id.orig_h": source, "id.orig_p": 40000, "id.resp_h": target, "id.resp_p": port}
    record = {
        **SCAN,
        "ts": NOON_EPOCH_SECONDS + 0.25,
        "uid": "C1",
        **ends,
        "label": label,
        "score": score,
        **fields,
    }
    return {name: value for name, value in record.items() if value is not None}


def make_verdicts(model, records):
    """Each readable record gets the `label` and `score` that it carries."""
    detector = flowsift.load(model)
    verdicts = detector.score_batch(detector.reader.read_records(records))
    label, score = verdicts.label.copy(), verdicts.score.copy()
    for row in verdicts.flows.valid_rows:
        label[row], score[row] = verdicts.classes.index(records[row]["label"]), records[row]["score"]
    return replace(verdicts, label=label, score=np.asarray(score))


def decode_events(verdicts, format="ecs", **options):
    return [json.loads(event.json) for event in build_events(verdicts, format, **options).items]
