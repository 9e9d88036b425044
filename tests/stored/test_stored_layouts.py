"""Each layout's released model keeps its verdicts, and its released queues keep matching their flows.

The rows are synthetic. The release that introduced the format wrote the files; never regenerate them.
"""

import json
import shutil
from pathlib import Path

import pytest

import flowsift
from flowsift.labels.fingerprint_fields import VERSION_1_FIELDS
from flowsift.labels.label_set import read_labels
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.partitions import read_batches
from tests.helpers.queue_files import read_queue

FORMAT_1 = Path(__file__).parent / "format-1"
CASES = [
    pytest.param(path.parent / file_name, expected, id=f"{path.parent.name}-{file_name}")
    for path in sorted(FORMAT_1.glob("layouts/*/expected.json"))
    for file_name, expected in json.loads(path.read_text()).items()
]


@pytest.mark.parametrize(("flow_file", "expected"), CASES)
def test_released_model_keeps_its_verdicts(cli, empty_store, flow_file, expected):
    assert cli("models", "import", flow_file.with_name("model.bentomodel")).exit_code == 0
    result = cli("score", flow_file, "--model", f"{flow_file.parent.name}-model")
    assert result.exit_code == 0, result.output
    verdicts = [json.loads(line) for line in result.stdout.splitlines()]
    assert [verdict["label"] for verdict in verdicts] == expected["label"]
    assert [verdict["score"] for verdict in verdicts] == pytest.approx(expected["score"], abs=2e-6)


@pytest.mark.parametrize(("flow_file", "expected"), CASES)
def test_released_queue_labels_the_same_rows(flow_file, expected):
    queue_path = flow_file.with_name(expected["queue"])
    (batch,) = read_batches([flow_file], labels=LabelOptions(required=False))
    labels = read_labels([queue_path]).assign_labels(batch, "fine").labels
    expected_labels = {
        int(row["row"]): row["label"].replace("normal", "benign") for row in read_queue(queue_path)
    }
    assert expected_labels
    assert {row: label for row, label in enumerate(labels, start=1) if label} == expected_labels


def test_every_released_layout_has_a_stored_model():
    assert {path.name for path in Path(__file__).parent.glob("*/layouts/*")} == {*VERSION_1_FIELDS, "table"}


def test_released_promotion_record_resolves_and_rolls_back(cli, empty_store):
    shutil.copytree(FORMAT_1 / "store", empty_store)
    oldest, promoted, _newest = sorted(path.name for path in empty_store.glob("models/promoted/2*"))
    assert flowsift.load("promoted").tag == f"promoted:{promoted}"
    assert cli("models", "rollback", "promoted").exit_code == 0
    assert flowsift.load("promoted").tag == f"promoted:{oldest}"
