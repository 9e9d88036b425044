import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowsift.errors import BundleError, FlowsiftError, UnknownModelError
from flowsift.models.bundle import ARRAYS_FILE
from flowsift.models.store import PROMOTIONS_FILE, VERSION_TIME_FORMAT, ModelStore
from flowsift.scoring.detector import Detector
from tests.helpers.model_store import assert_store_consistent


def test_bentoml_lists_stored_models(tags):
    code = "import bentoml; print(bentoml.models.get('ids').tag, *(m.tag for m in bentoml.models.list()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [tags[-1], *tags]


def test_loading_does_not_import_bentoml(tags):
    code = "import flowsift, sys; print(flowsift.load('ids').tag, 'bentoml' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [tags[-1], "False"]


def test_name_resolves_to_promoted_or_newest_version(tags, bundle):
    assert ModelStore().resolve_model("ids").tag == tags[2]
    ModelStore().promote_model(tags[0])
    newest = ModelStore().save_model("ids", bundle)
    assert (ModelStore().resolve_model("ids").tag, ModelStore().resolve_model("ids:latest").tag) == (
        tags[0],
        newest,
    )


def test_saves_and_imports_keep_the_first_version_current(bundle, empty_store):
    first = ModelStore().save_model("ids", bundle)
    for version in (None, "20200101-000000-000", "20990101-000000-000"):
        ModelStore().save_model("ids", bundle, version)
        assert ModelStore().resolve_model("ids").tag == first
    assert ModelStore().get_promoted_version("ids") is None


def test_name_without_record_keeps_its_version_through_save_and_delete(tags, bundle):
    with pytest.raises(FlowsiftError, match="is in use"):
        ModelStore().delete_models(tags[0], tags[2])
    assert len(ModelStore().list_versions("ids")) == 3
    ModelStore().save_model("ids", bundle)
    assert ModelStore().resolve_model("ids").tag == tags[2]
    assert ModelStore().roll_back_promotion("ids").tag == tags[1]


def test_delete_resolves_every_tag_first(bundle, empty_store):
    first, second, third = (ModelStore().save_model("ids", bundle) for _ in range(3))
    assert [model.tag for model in ModelStore().delete_models("ids:latest", "ids:latest")] == [third]
    ModelStore().delete_models(first, second)
    assert not (empty_store / "models/ids").exists()


def test_promotion_replaces_corrupt_record(tags, bundle):
    (ModelStore().root / "models/ids" / PROMOTIONS_FILE).write_text("{")
    ModelStore().save_model("ids", bundle)
    ModelStore().promote_model(tags[0])
    assert ModelStore().resolve_model("ids").tag == tags[0]


def test_explicit_root_is_independent_of_the_environment(bundle, empty_store, tmp_path):
    other = ModelStore(tmp_path / "other")
    tag = other.save_model("ids", bundle)
    assert Detector.load("ids", other).tag == tag
    assert not empty_store.exists()


def test_versions_match_exactly(tags):
    for inexact_tag in (
        tags[0][:-1],
        tags[0] + "0",
        "ids:",
        "ids:*",
        "ids:..",
        "id",
        "*",
        "../models/ids",
        "a\0",
        "",
    ):
        with pytest.raises(UnknownModelError):
            ModelStore().resolve_model(inexact_tag)


@pytest.mark.parametrize("name", ["", "Upper", "a b", "../up", "a:b", "-a", "a.", "x" * 64, "a\n"])
def test_invalid_names_are_rejected(bundle, empty_store, name):
    with pytest.raises(FlowsiftError, match="cannot name a model"):
        ModelStore().save_model(name, bundle)
    assert not empty_store.exists()


def test_saved_version_is_newest_despite_clock_skew(tags, bundle):
    ModelStore().save_model(
        "ids", bundle, (datetime.now(UTC) + timedelta(days=1)).strftime(VERSION_TIME_FORMAT)[:-3]
    )
    assert ModelStore().save_model("ids", bundle) == ModelStore().resolve_model("ids:latest").tag


def test_rollback_reverses_promotions_and_skips_corrupt_versions(tags):
    for index in (0, 1, 2, 2):
        ModelStore().promote_model(tags[index])
    (ModelStore().resolve_model(tags[1]).path / ARRAYS_FILE).write_bytes(b"")
    assert ModelStore().roll_back_promotion("ids").tag == ModelStore().resolve_model("ids").tag == tags[0]


def test_rollback_rejects_versions_that_were_never_current(tags):
    assert ModelStore().roll_back_promotion("ids").tag == tags[1]
    with pytest.raises(FlowsiftError, match="no earlier version"):
        ModelStore().roll_back_promotion("ids")


def test_first_promotion_can_be_rolled_back(tags):
    ModelStore().promote_model("ids")
    assert ModelStore().roll_back_promotion("ids").tag == tags[1]


def test_corrupt_version_is_not_promoted(tags):
    ModelStore().promote_model(tags[0])
    (ModelStore().resolve_model(tags[2]).path / ARRAYS_FILE).write_bytes(b"")
    with pytest.raises(BundleError, match="damaged"):
        ModelStore().promote_model(tags[2])
    assert ModelStore().resolve_model("ids").tag == tags[0]


def test_promotion_fails_after_concurrent_promotion(tags):
    ModelStore().promote_model(tags[1])
    with pytest.raises(FlowsiftError, match="meanwhile"):
        ModelStore().promote_model(tags[2], replacing=ModelStore().resolve_model(tags[0]))


def test_missing_promoted_version_has_no_fallback(tags):
    ModelStore().promote_model(tags[0])
    shutil.rmtree(ModelStore().promote_model(tags[1]).path)
    with pytest.raises(UnknownModelError, match="rollback"):
        ModelStore().resolve_model("ids")
    assert ModelStore().roll_back_promotion("ids").tag == tags[0]
    for text, message in (("", "damaged"), ('{"format": 2, "history": []}', "newer")):
        (ModelStore().root / "models/ids" / PROMOTIONS_FILE).write_text(text)
        with pytest.raises(BundleError, match=message):
            ModelStore().resolve_model("ids")


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(["save", "promote", "rollback", "delete"]), st.integers(0, 9))))
def test_any_operation_sequence_keeps_a_current_version(bundle, tmp_path_factory, steps):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENTOML_HOME", str(tmp_path_factory.mktemp("store")))
        stored_tags, promoted_tag = [ModelStore().save_model("ids", bundle) for _ in range(2)], None
        for action, index in steps:
            tag = stored_tags[index % len(stored_tags)]
            if action == "save":
                stored_tags.append(ModelStore().save_model("ids", bundle))
            elif action == "promote":
                promoted_tag = ModelStore().promote_model(tag).tag
            elif action == "delete" and tag == promoted_tag:
                with pytest.raises(FlowsiftError, match="is promoted"):
                    ModelStore().delete_models(tag)
            elif action == "delete" and tag != (promoted_tag or stored_tags[0]):
                stored_tags.remove(ModelStore().delete_models(tag)[0].tag)
            elif action == "rollback":
                previous_tag = ModelStore().resolve_model("ids").tag
                try:
                    promoted_tag = ModelStore().roll_back_promotion("ids").tag
                    assert promoted_tag != previous_tag
                except FlowsiftError as error:
                    assert "no earlier version" in str(error)
            assert ModelStore().resolve_model("ids").tag == (promoted_tag or stored_tags[0])
        assert [model.tag for model in ModelStore().list_versions("ids")] == stored_tags
        assert_store_consistent()
