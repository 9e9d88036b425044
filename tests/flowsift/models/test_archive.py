import io
import json
import lzma
import tarfile

import pytest
from bentoml._internal.models import Model

from flowsift.errors import FlowsiftError
from flowsift.models import archive as model_archive
from flowsift.models.bundle import ARRAYS_FILE, MANIFEST_FILE
from flowsift.models.store import ModelStore


@pytest.fixture
def archive(cli, bundle, empty_store, tmp_path):
    """An exported model that the store no longer has."""
    tag = ModelStore().save_model("ids", bundle)
    assert cli("models", "export", "ids", tmp_path).exit_code == 0
    ModelStore().delete_models(tag)
    [path] = tmp_path.glob("*.bentomodel")
    return path


def test_export_and_import_keep_the_model_and_overwrite_nothing(cli, bundle, archive):
    assert cli("models", "import", archive).exit_code == 0
    model = ModelStore().resolve_model("ids")
    assert archive.stem == f"ids-{model.version}" and model.read_bundle().manifest == bundle.manifest
    assert "already in the store" in cli("models", "import", archive).stderr
    before = archive.read_bytes()
    ModelStore().save_model("ids", bundle)
    assert "already exists" in cli("models", "export", "ids", archive).stderr
    assert archive.read_bytes() == before


def test_archives_round_trip_through_bentoml(cli, archive, tmp_path):
    bentoml_model = Model.import_from(str(archive))
    assert (
        cli("models", "import", bentoml_model.export(str(tmp_path / "exported"))).stdout
        == f"Imported {bentoml_model.tag}\n"
    )


def repack_archive(path, files, kind=tarfile.REGTYPE):
    """Add or replace entries."""
    with tarfile.open(path) as old:
        entries = {member.name: old.extractfile(member).read() for member in old}
    with tarfile.open(path, "w:xz", preset=0) as new:
        for name, content in (entries | files).items():
            member = tarfile.TarInfo(name)
            member.size, member.type = len(content), kind if name in files else tarfile.REGTYPE
            new.addfile(member, io.BytesIO(content))


def make_metadata(name, version):
    return {"model.yaml": json.dumps({"name": name, "version": version}).encode()}


ARCHIVE_CORRUPTIONS = {
    "parent": (lambda path: repack_archive(path, {"../out": b"x"}), "not a plain file"),
    "absolute": (lambda path: repack_archive(path, {str(path.parent / "out"): b"x"}), "not a plain file"),
    "link": (lambda path: repack_archive(path, {"link": b""}, tarfile.SYMTYPE), "not a plain file"),
    "too many files": (
        lambda path: repack_archive(path, {f"f{n}": b"" for n in range(99)}),
        "more than 16 files",
    ),
    "oversized": (lambda path: repack_archive(path, {"zeros": bytes(9 << 20)}), "more than 8 MB"),
    "arrays": (lambda path: repack_archive(path, {ARRAYS_FILE: b"x"}), "checksum"),
    "newer": (lambda path: repack_archive(path, {MANIFEST_FILE: b'{"format": 99}'}), "upgrade flowsift"),
    "name": (
        lambda path: repack_archive(path, make_metadata("../out", "20250101-000000-000")),
        "cannot name a model",
    ),
    "version": (lambda path: repack_archive(path, make_metadata("ids", "../../out")), "not the version"),
    "date": (lambda path: repack_archive(path, make_metadata("ids", "20259999-000000-000")), "Cannot import"),
    "yaml": (lambda path: repack_archive(path, {"model.yaml": b"[" * 5000}), "Cannot import"),
    "truncated": (lambda path: path.write_bytes(path.read_bytes()[:-100]), "Cannot import"),
    "empty": (lambda path: path.write_bytes(b""), "Cannot import"),
    "no tar": (lambda path: path.write_bytes(lzma.compress(b"text")), "Cannot import"),
}


@pytest.mark.parametrize("corruption", ARCHIVE_CORRUPTIONS)
def test_invalid_archive_is_rejected_and_not_stored(archive, monkeypatch, corruption):
    monkeypatch.setattr(model_archive, "MAX_ARCHIVE_BYTES", 8 << 20)
    corrupt_archive, message = ARCHIVE_CORRUPTIONS[corruption]
    corrupt_archive(archive)
    with pytest.raises(FlowsiftError, match=message):
        model_archive.import_model(ModelStore(), archive)
    assert not ModelStore().list_names() and not list(archive.parent.rglob("out"))


def test_import_keeps_only_the_bundle(archive):
    repack_archive(archive, {"custom_objects.pkl": b"BentoML would unpickle this"})
    stored = ModelStore().resolve_model(model_archive.import_model(ModelStore(), archive))
    assert {path.name for path in stored.path.iterdir()} == {ARRAYS_FILE, MANIFEST_FILE, "model.yaml"}
