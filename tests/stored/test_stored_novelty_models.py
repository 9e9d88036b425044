"""The first format 3 models keep their verdicts. Their flows are simulated; never regenerate these files."""

import json
from pathlib import Path

import pytest

import flowsift

DIRECTORY = Path(__file__).parent / "format-3"


@pytest.mark.parametrize("name", ["baseline", "few-labels"])
def test_stored_novelty_model_keeps_its_verdicts(cli, empty_store, name):
    assert cli("models", "import", DIRECTORY / f"{name}.bentomodel").exit_code == 0
    assert flowsift.load(name).manifest.format == 3
    result = cli("score", DIRECTORY / "flows.jsonl", "--model", name)
    verdicts = list(map(json.loads, result.stdout.splitlines()))
    expected = json.loads((DIRECTORY / "verdicts.json").read_text())[name]
    assert [verdict["label"] for verdict in verdicts] == expected["label"]
    assert [verdict["score"] for verdict in verdicts] == pytest.approx(expected["score"], abs=1e-5)
