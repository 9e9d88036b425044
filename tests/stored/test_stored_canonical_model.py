"""The first canonical model keeps its verdicts. Its flows are simulated; never regenerate these files."""

import json
from pathlib import Path

import pytest

import flowsift

DIRECTORY = Path(__file__).parent / "format-2" / "canonical"


@pytest.mark.parametrize("file_name", ["zeek.jsonl", "aws.log"])
def test_stored_canonical_model_keeps_its_verdicts(cli, empty_store, file_name):
    assert cli("models", "import", DIRECTORY / "model.bentomodel").exit_code == 0
    assert flowsift.load("canonical-model").manifest.format == 2
    result = cli("score", DIRECTORY / file_name, "--model", "canonical-model")
    verdicts = list(map(json.loads, result.stdout.splitlines()))
    expected = json.loads((DIRECTORY / "expected.json").read_text())[file_name]
    assert [verdict["label"] for verdict in verdicts] == expected["label"]
    assert [verdict["score"] for verdict in verdicts] == pytest.approx(expected["score"], abs=2e-6)
