from dataclasses import replace

import msgspec
from bentoml._internal.models import ModelStore as BentoModelStore

from flowsift.models.store import ModelStore


def replace_manifest(bundle, **fields):
    return replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, **fields))


def assert_store_consistent():
    """Assert that every version is readable, and that BentoML lists the same versions."""
    stored_models = [
        model for name in ModelStore().list_names() for model in ModelStore().list_versions(name)
    ]
    for model in stored_models:
        model.read_bundle()
    bentoml_models = BentoModelStore(ModelStore().root / "models").list()
    assert [str(model.tag) for model in bentoml_models] == [model.tag for model in stored_models]
