import pytest

from flowsift.models.store import ModelStore
from tests.helpers.environment import REPOSITORY_ROOT


@pytest.fixture(scope="module")
def bundle(zeek_model):
    return ModelStore().resolve_model(zeek_model).read_bundle()


@pytest.fixture(autouse=True)
def _isolated_model_store(bundle, empty_store):
    pass


def test_image_validates_arguments_before_building(cli, bundle, tmp_path):
    old, new = (ModelStore().save_model("ids", bundle) for _ in range(2))
    for arguments, message in (
        (["--source", tmp_path], "no bentofile.yaml"),
        (["--source", REPOSITORY_ROOT, "--model", "other"], "no model 'other'"),
        (["--source", REPOSITORY_ROOT, "--model", old, "--model", new], "one version of ids"),
        (["--training", "--model", "ids"], "holds no models"),
    ):
        assert message in cli("image", "tag", *arguments).stderr
