"""A model as plain data: a JSON manifest and NumPy arrays. Nothing in it is ever executed."""

import hashlib
import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from flowsift.engine.ensemble import Ensemble
from flowsift.errors import BundleError
from flowsift.features.extraction import extract_features
from flowsift.models.manifest import BUNDLE_FORMAT, Manifest
from flowsift.readers.records import RecordReader
from flowsift.schema.label_words import BENIGN

MANIFEST_FILE = "manifest.json"
ARRAYS_FILE = "arrays.npz"


class _FormatHeader(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    ensemble: Ensemble

    def write(self, directory: Path) -> None:
        description, arrays = self.ensemble.to_arrays()
        np.savez(directory / ARRAYS_FILE, allow_pickle=False, **arrays)
        digest = hashlib.sha256((directory / ARRAYS_FILE).read_bytes()).hexdigest()
        manifest = msgspec.structs.replace(self.manifest, ensemble=description, arrays_sha256=digest)
        (directory / MANIFEST_FILE).write_bytes(msgspec.json.encode(manifest))

    @classmethod
    def read(cls, directory: Path) -> Bundle:
        manifest = read_manifest(directory)
        try:
            data = (directory / ARRAYS_FILE).read_bytes()
            if hashlib.sha256(data).hexdigest() != manifest.arrays_sha256:
                raise ValueError(f"{ARRAYS_FILE} does not match its checksum")
            if any(entry.compress_type for entry in zipfile.ZipFile(io.BytesIO(data)).infolist()):
                raise ValueError(f"{ARRAYS_FILE} is compressed, so its size is unbounded")
            bundle = cls(manifest, Ensemble.from_arrays(manifest.ensemble, dict(np.load(io.BytesIO(data)))))
            bundle._check_consistency()
        except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, BundleError) as error:
            raise _make_damaged_error(directory, error) from error
        return bundle

    def _check_consistency(self) -> None:
        classes, encoder = self.manifest.classes, self.manifest.encoder
        if len(classes) != self.ensemble.n_classes:
            raise ValueError(
                f"manifest.classes has {len(classes)} entries, "
                f"but ensemble.n_classes is {self.ensemble.n_classes}"
            )
        min_class_count = 1 if self.ensemble.novelty else 2
        if len(set(classes)) < max(len(classes), min_class_count) or classes[0] != BENIGN:
            raise ValueError(
                f"manifest.classes is {classes}; "
                f"expected {min_class_count} or more distinct names, {BENIGN} first"
            )
        if (feature_count := len(set(encoder.names))) != self.ensemble.n_features:
            raise ValueError(
                f"manifest.encoder has {feature_count} features, "
                f"but ensemble.n_features is {self.ensemble.n_features}"
            )
        if refinement := self.manifest.refinement:
            refinement.check_consistency(encoder.names)
        try:
            features = extract_features(RecordReader(self.manifest.layout.to_layout()).read([{}]))
        except KeyError as error:
            raise ValueError(f"this release has no layout or field {error}") from error
        if features.select(encoder.names).numeric_names != encoder.numeric_names:
            raise ValueError("manifest.encoder.numeric_names differs from the layout's numeric features")


def read_manifest(directory: Path) -> Manifest:
    try:
        text = (directory / MANIFEST_FILE).read_bytes()
        format_version = msgspec.json.decode(text, type=_FormatHeader).format
        if format_version > BUNDLE_FORMAT:
            raise BundleError(
                f"the model in {directory} has format {format_version}, "
                f"but this release reads up to {BUNDLE_FORMAT}; upgrade flowsift"
            )
        return msgspec.json.decode(text, type=Manifest)
    except (OSError, ValueError, RecursionError) as error:
        raise _make_damaged_error(directory, error) from error


def _make_damaged_error(directory: Path, cause: Exception) -> BundleError:
    return BundleError(
        f"the model in {directory} is damaged ({cause}); import it again, roll back or retrain"
    )
