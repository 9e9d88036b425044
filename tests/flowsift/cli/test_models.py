import json

import pytest

from flowsift.models.bundle import MANIFEST_FILE
from flowsift.models.store import ModelStore
from flowsift.models.tag import get_triage_model_name
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import format_json_lines, write_file


@pytest.fixture(scope="module")
def bundle(zeek_model):
    return ModelStore().resolve_model(zeek_model).read_bundle()


@pytest.fixture(autouse=True)
def _isolated_model_store(bundle, empty_store):
    pass


@pytest.fixture
def unseen_log(tmp_path):
    return write_file(tmp_path, format_json_lines(simulate_zeek_flows(300, seed=7)), "unseen.json")


def test_list_marks_a_triage_model_only_while_promoted(cli, bundle):
    store, name = ModelStore(), get_triage_model_name("flows", "0123abcd4567")

    def get_state():
        (entry,) = json.loads(cli("models", "list", "--json").stdout)
        return entry["in_use"], cli("models", "list").stdout.splitlines()[1].split()[1]

    tag = store.save_model(name, bundle)
    assert get_state() == (False, "drx")
    store.promote_model(tag)
    assert get_state() == (True, "promoted")
    store.roll_back_promotion(name, may_withdraw=True)
    assert get_state() == (False, "drx")


def test_list_marks_current_and_corrupt_versions(cli, bundle):
    assert "is empty" in cli("models", "list").stderr
    tags = [ModelStore().save_model("ids", bundle) for _ in range(3)]
    (ModelStore().resolve_model(tags[0]).path / MANIFEST_FILE).write_text("{")
    assert [line.split()[1] for line in cli("models", "list").stdout.splitlines()[1:]] == [
        "default",
        "drx",
        "drx",
    ]
    assert "unreadable" in cli("models", "list").stdout
    cli("models", "promote", tags[1])
    listed = json.loads(cli("models", "list", "ids", "--json").stdout)
    assert [entry["model"] for entry in listed if entry["in_use"]] == [tags[1]]
    assert "It has: ids" in cli("models", "list", "other").stderr


def test_promote_rollback_and_delete(cli, bundle):
    old, new = (ModelStore().save_model("ids", bundle) for _ in range(2))
    assert cli("models", "promote", "ids").stdout == f"Promoted {new}\n"
    assert "is promoted" in cli("models", "delete", new).stderr
    assert "NAME:VERSION" in cli("models", "delete", "ids").stderr
    assert cli("models", "rollback", "ids").stdout == f"Rolled back to {old}\n"
    assert cli("models", "delete", new).exit_code == 0
    assert [model.tag for model in ModelStore().list_versions("ids")] == [old]


def test_train_reports_the_current_version_and_promotes_on_request(cli, unseen_log):
    def train_model(*options):
        outcome = cli("train", unseen_log, "--name", "ids", "--method", "entropy-dt", *options)
        return outcome.stdout.split()[-1], outcome.stderr

    first, message = train_model()
    assert f"ids now means {first}." in message
    second, message = train_model()
    assert f"ids still means {first}. To switch: flowsift models promote {second}" in message
    third, message = train_model("--promote")
    assert f"ids now means {third}." in message
    assert ModelStore().roll_back_promotion("ids").tag == first
