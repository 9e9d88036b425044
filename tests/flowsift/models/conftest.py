import pytest

from flowsift.models.store import PROMOTIONS_FILE, ModelStore


@pytest.fixture(scope="module")
def bundle(zeek_model):
    return ModelStore().resolve_model(zeek_model).read_bundle()


@pytest.fixture
def tags(bundle, empty_store):
    """Three versions and no promotion record, as written by release 0.1.0."""
    saved = [ModelStore().save_model("ids", bundle) for _ in range(3)]
    (empty_store / "models/ids" / PROMOTIONS_FILE).unlink()
    return saved
