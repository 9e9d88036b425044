"""Models stored by earlier releases load and return the same verdicts.

Each format directory was written by the release that introduced the format, with a small model per method
trained on simulated traffic. Add a directory for a new format; never regenerate an existing one.
"""

import json
from pathlib import Path

import pytest

import flowsift
from training.methods.registry import METHODS

FIXTURE_DIRECTORY = Path(__file__).parent


@pytest.mark.parametrize(
    "archive",
    sorted(FIXTURE_DIRECTORY.glob("*/*.bentomodel")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_stored_model_returns_recorded_verdicts(cli, empty_store, archive):
    assert cli("models", "import", archive).exit_code == 0
    flows = list(map(json.loads, (archive.parent / "flows.jsonl").read_text().splitlines()))
    expected = json.loads((archive.parent / "verdicts.json").read_text())[archive.stem]
    verdicts = flowsift.load(archive.stem).score(flows)
    assert [verdict["label"] for verdict in verdicts] == expected["label"]
    assert [verdict["score"] for verdict in verdicts] == pytest.approx(expected["score"], abs=2e-6)
    assert f"{archive.stem}:" in cli("models", "show", archive.stem).stdout


def test_every_method_has_a_stored_model():
    assert {path.stem for path in FIXTURE_DIRECTORY.glob("format-1/*.bentomodel")} == set(METHODS)
