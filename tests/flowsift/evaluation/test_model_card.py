import json

import msgspec
import pytest

from flowsift.evaluation.metrics import compute_metrics
from flowsift.models.store import ModelStore
from tests.helpers.model_store import replace_manifest


@pytest.fixture(scope="module")
def bundle(zeek_model):
    return ModelStore().resolve_model(zeek_model).read_bundle()


@pytest.fixture(autouse=True)
def _isolated_model_store(bundle, empty_store):
    pass


def test_model_card_lists_missed_classes_and_false_alarms(cli, bundle):
    truth = ["benign"] * 100 + ["portscan"] * 10 + ["c&c"] * 4
    predicted = ["benign"] * 97 + ["c&c"] * 3 + ["portscan"] * 10 + ["c&c"] + ["benign"] * 3
    ModelStore().save_model(
        "ids", replace_manifest(bundle, metrics=compute_metrics(truth, predicted), description="red \x1b[31m")
    )
    card = json.loads(cli("models", "show", "ids", "--json").stdout)
    assert "c&c: 25.00% of 4 held-out flows alerted." in card["blind_spots"]
    assert "Not measured, as no flow was held out: brute-force." in card["blind_spots"]
    assert not any("portscan" in note for note in card["blind_spots"])
    assert card["false_positives"][0].startswith("3 of 100 held-out benign flows alerted: 3 as c&c.")
    assert "id.orig_h" in card["training"]["left_out"] and "id.orig_h" not in card["features"]
    text = cli("models", "show", "ids").stdout
    assert "Detection rate" in text and "orig_bytes" in text and "\x1b" not in text


def test_model_card_omits_unmeasured_metrics(cli, bundle):
    provenance = msgspec.structs.replace(
        bundle.manifest.provenance, validation="not estimated: too few labels"
    )
    ModelStore().save_model("ids", replace_manifest(bundle, metrics=None, provenance=provenance))
    text = cli("models", "show", "ids").stdout
    assert "not estimated: too few labels" in text and "The rate is not estimated" in text
    assert "Detection rate" not in text
