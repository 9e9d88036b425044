"""Fit one model, and write it for the peer engines of `peer_engines`."""

import json
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np

# Optional dependencies
lazy import tl2cgen
lazy import treelite

from flowsift.datasets.loading import load_dataset
from flowsift.engine.ensemble import Ensemble
from flowsift.features.encoder import FeatureEncoder
from flowsift.models.bundle import Bundle
from flowsift.models.drift import build_reference
from flowsift.models.manifest import Manifest, StoredLayout
from flowsift.models.store import ModelStore
from flowsift.runtime.hashing import hash_category
from flowsift.schema.label_words import BENIGN
from flowsift.schema.layout import Layout
from loadtests.model_conversion import convert_to_onnx, convert_to_sklearn
from loadtests.peer_engines import build_soft_vote
from loadtests.timing import PredictFunction
from training.methods.auto.estimator import Auto
from training.methods.drx import DRX
from training.splitting.rows import split_holdout

METHODS = frozendict(auto=Auto, drx=DRX)


@dataclass
class BaselineModel:
    method: str
    model: Auto | DRX
    ensemble: Ensemble
    layout: Layout
    encoder: FeatureEncoder
    classes: list[str]
    train_matrix: np.ndarray
    train_classes: np.ndarray
    test_matrix: np.ndarray  # encoded, distinct and shuffled


def fit_baseline(paths: Sequence[Path], method: str, **parameters: Any) -> BaselineModel:
    """Fit `METHODS[method](**parameters)` on 80% of the distinct rows."""
    dataset = load_dataset(paths)
    rows = dataset.rows
    train, test = split_holdout(rows)
    train = train[rows.labelled[train]]  # an unlabelled row is not a class
    encoder = FeatureEncoder.fit(rows.features.take(train))
    X = encoder.transform(rows.features)
    classes = [BENIGN, *sorted(set(rows.labels[train]) - {BENIGN})]
    y = np.array([classes.index(label) for label in rows.labels[train]])
    model = METHODS[method](categorical=encoder.categorical, random_state=0, **parameters).fit(X[train], y)
    test_matrix = X[np.random.default_rng(0).permutation(test)]
    return BaselineModel(
        method, model, model.to_ensemble(), dataset.layout, encoder, classes, X[train], y, test_matrix
    )


def write_peer_files(baseline: BaselineModel, output_directory: Path) -> None:
    """Write the files that `peer_engines` loads."""
    ensemble = baseline.ensemble
    joblib.dump(convert_to_sklearn(ensemble), output_directory / "model.joblib")
    (output_directory / "model.onnx").write_bytes(convert_to_onnx(ensemble))
    np.savez(output_directory / "training.npz", X=baseline.train_matrix, y=baseline.train_classes)
    if novelty := ensemble.novelty:
        np.savez(output_directory / "novelty.npz", allow_pickle=False, **novelty.to_arrays())


def save_baseline(
    baseline: BaselineModel,
    name: str,
    output_directory: Path,
    list_categories: Callable[[str], Iterable[str]],
    **extra_fields: Any,
) -> None:
    """Store the model as `name`, and write the peers' files and encoding.json to `output_directory`.

    The encoder stores only category hashes, so `list_categories(column)` supplies the names.
    """
    encoder, classes = baseline.encoder, tuple(baseline.classes)
    # Include drift statistics, so that the benchmark covers the service's drift monitoring.
    drift = build_reference(
        baseline.test_matrix,
        1 - baseline.model.predict_proba(baseline.test_matrix)[:, 0],
        encoder.categorical,
    )
    layout = StoredLayout.from_layout(baseline.layout)
    manifest = Manifest(method=baseline.method, layout=layout, classes=classes, encoder=encoder, drift=drift)
    ModelStore().save_model(name, Bundle(manifest, baseline.ensemble))
    write_peer_files(baseline, output_directory)
    categories = {}
    for column, ranked in zip(encoder.text_names, encoder.ranked, strict=True):
        names_by_hash = {hash_category(category.lower()): category for category in list_categories(column)}
        categories[column] = {
            names_by_hash.get(category_hash, str(category_hash)): code
            for code, category_hash in enumerate(ranked)
        }
    encoding = {"numbers": encoder.numeric_names, "categories": categories, "classes": classes}
    (output_directory / "encoding.json").write_text(json.dumps(encoding | extra_fields))


def create_tl2cgen_predictor(ensemble: Ensemble) -> PredictFunction:
    """Compile the forests and the boosted trees with gcc, which takes minutes."""

    def compile_member(member: Any) -> PredictFunction:
        if hasattr(member, "tree_"):
            return partial(member.predict_proba, check_input=False)
        if hasattr(member, "get_booster"):
            source = treelite.frontend.from_xgboost(member.get_booster())
        else:
            source = treelite.sklearn.import_model(member)
        with tempfile.TemporaryDirectory() as build_directory:
            tl2cgen.export_lib(source, "gcc", f"{build_directory}/model.so", params={"parallel_comp": 16})
            predictor = tl2cgen.Predictor(f"{build_directory}/model.so", nthread=1)

        def predict(X: np.ndarray) -> np.ndarray:
            scores = predictor.predict(tl2cgen.DMatrix(X.astype(predictor.threshold_type, copy=False)))[:, 0]
            return scores if scores.shape[1] > 1 else np.hstack([1 - scores, scores])

        return predict

    return build_soft_vote(convert_to_sklearn(ensemble), compile_member)
