import json
import shutil

import pytest

from flowsift.errors import BundleError
from flowsift.models.bundle import ARRAYS_FILE, MANIFEST_FILE, Bundle
from flowsift.models.store import ModelStore


@pytest.fixture
def bundle_directory(tmp_path, zeek_model):
    return shutil.copytree(ModelStore().resolve_model(zeek_model).path, tmp_path / "model")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format=99, classes=None), "upgrade flowsift"),
        (lambda manifest: manifest["classes"].pop(), "but ensemble.n_classes is"),
        (lambda manifest: manifest["classes"].reverse(), "benign first"),
        (lambda manifest: manifest["encoder"]["numeric_names"].pop(), "but ensemble.n_features is"),
        (lambda manifest: manifest["encoder"]["numeric_names"].__setitem__(0, "x"), "damaged"),
        (lambda manifest: manifest["encoder"]["spare_codes"].__setitem__(0, 999), "spare_codes is 999"),
        (lambda manifest: manifest["layout"].update(name="other"), "no layout"),
        (lambda manifest: manifest.update(threshold="high"), "threshold"),
    ],
)
def test_inconsistent_manifest_is_rejected(bundle_directory, change, message):
    manifest = json.loads((bundle_directory / MANIFEST_FILE).read_text())
    change(manifest)
    (bundle_directory / MANIFEST_FILE).write_text(json.dumps(manifest))
    with pytest.raises(BundleError, match=message):
        Bundle.read(bundle_directory)


@pytest.mark.parametrize("name", [ARRAYS_FILE, MANIFEST_FILE])
def test_truncated_or_missing_file_is_rejected(bundle_directory, name):
    (bundle_directory / name).write_bytes((bundle_directory / name).read_bytes()[:-9])
    with pytest.raises(BundleError, match="damaged"):
        Bundle.read(bundle_directory)
    (bundle_directory / name).unlink()
    with pytest.raises(BundleError, match="damaged"):
        Bundle.read(bundle_directory)
