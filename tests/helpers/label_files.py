import pickle

import numpy as np

from flowsift.labels.fingerprint import compute_fingerprints, format_fingerprint
from flowsift.labels.label_set import read_labels
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers.records import get_record_reader
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import write_file

FLOWS = simulate_zeek_flows(200)


FINGERPRINTS = [
    format_fingerprint(each)
    for each in compute_fingerprints(get_record_reader(LAYOUTS["zeek"]).read(FLOWS)).tolist()
]


QUEUE = [
    {
        "row": n + 1,
        "label": label,
        "source": FLOWS[n]["id.orig_h"],
        "duration": 0.5,
        "fingerprint": FINGERPRINTS[n],
    }
    for n, label in [(3, "benign"), (9, ""), (20, "Port Scan"), (41, "skip"), (77, "attack")]
]


def apply_label_files(directory, *contents, flows=FLOWS, classes="family"):
    """Return the labels by row index, and the warnings."""
    paths = [write_file(directory, content, f"{n}.csv") for n, content in enumerate(contents)]
    assigner = pickle.loads(pickle.dumps(read_labels(paths).create_assigner(classes)))
    labels, _ = assigner(get_record_reader(LAYOUTS["zeek"]).read(flows), np.full(len(flows), "", object))
    messages = "\n".join(assigner.list_warnings()).replace(f"{directory}/", "")
    return {row: label for row, label in enumerate(labels) if label}, messages
