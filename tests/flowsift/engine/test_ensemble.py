import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowsift.engine import Engine
from flowsift.engine.ensemble import Ensemble
from flowsift.errors import BundleError


def make_format_1_ensemble():
    """A literal format 1 ensemble, which every later release must load."""
    members = [{"kind": "trees", "link": "mean"}, {"kind": "additive"}]
    metadata = {
        "format": 1,
        "n_features": 2,
        "n_classes": 2,
        "voting": "soft",
        "weights": [1, 1],
        "members": members,
    }
    return metadata, {
        "member0.classes": np.int32([0, 1]),
        "member0.base": np.float32([0, 0]),
        "member0.root": np.int32([0]),
        "member0.output": np.int32([0]),
        "member0.feature": np.int32([0, -1, 1, -1, -1]),
        "member0.threshold": np.float32([1, 0, 5, 0, 0]),
        "member0.missing_left": np.bool_([0, 0, 1, 0, 0]),
        "member0.child": np.int32([1, 0, 3, 1, 2]),
        "member0.cover": np.float32([8, 4, 4, 2, 2]),
        "member0.values": np.float32([[1, 0], [0.5, 0.5], [0, 1]]),
        "member1.classes": np.int32([0, 1]),
        "member1.base": np.float64([0, 0]),
        "member1.slope_feature": np.int32([0]),
        "member1.fill": np.float64([0]),
        "member1.low": np.float64([0]),
        "member1.high": np.float64([2]),
        "member1.log": np.bool_([1]),
        "member1.centre": np.float64([0]),
        "member1.weights": np.float64([[0, 1]]),
        "member1.table_feature": np.int32([1]),
        "member1.edges": np.float32([5, np.inf, np.nan]),
        "member1.steps": np.log([[1, 1], [1, 3], [4, 1]]),
    }


def test_format_1_probabilities_match_expected_values():
    probabilities = Engine(Ensemble.from_arrays(*make_format_1_ensemble())).predict_proba(
        [[1, 5], [9, 6], [np.nan, np.nan]]
    )
    np.testing.assert_allclose(probabilities[:, 1], [(0 + 2 / 3) / 2, (1 + 9 / 10) / 2, (1 / 2 + 1 / 5) / 2])


def test_round_trip_through_json_and_plain_arrays(ensemble, matrix, tmp_path):
    metadata, arrays = ensemble.to_arrays()
    np.savez(tmp_path / "arrays.npz", allow_pickle=False, **arrays)
    with np.load(tmp_path / "arrays.npz") as stored:
        restored = Ensemble.from_arrays(json.loads(json.dumps(metadata)), stored)
    np.testing.assert_array_equal(
        Engine(restored).predict_proba(matrix), Engine(ensemble).predict_proba(matrix)
    )


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("member0.child", 2, 0),  # a cycle
        ("member0.child", 2, 1),  # two parents
        ("member0.child", 2, 4),
        ("member0.child", 1, 3),
        ("member0.child", 1, -1),
        ("member0.feature", 0, 2),
        ("member0.feature", 0, -2),
        ("member0.feature", 0, -1),
        ("member0.feature", 4, 0),
        ("member0.root", 0, 1),
        ("member0.output", 0, 1),
        ("member0.threshold", 0, np.nan),
        ("member0.cover", 0, -1),
        ("member0.values", 0, 0),
        ("member0.values", 0, np.nan),
        ("member0.classes", 1, 0),
        ("member0.classes", 1, 2),
        ("member1.slope_feature", 0, -1),
        ("member1.table_feature", 0, 2),
        ("member1.low", 0, 3),
        ("member1.weights", 0, np.inf),
        ("member1.edges", 0, np.nan),
        ("member1.edges", 1, 4),
        ("member1.edges", 2, 7),
    ],
)
def test_invalid_array_value_is_rejected(name, index, value):
    metadata, arrays = make_format_1_ensemble()
    arrays[name][index] = value
    with pytest.raises(BundleError, match="damaged"):
        Ensemble.from_arrays(metadata, arrays)


@pytest.mark.parametrize("name", make_format_1_ensemble()[1])
def test_missing_array_or_wrong_shape_or_dtype_is_rejected(name):
    metadata, arrays = make_format_1_ensemble()
    array = arrays.pop(name)
    swapped = array.astype(np.dtype("i2" if array.dtype == bool else array.dtype).newbyteorder())
    for replacement in (
        None,
        array[:-1],
        array[None],
        np.concatenate([array, array]),
        array.astype(object),
        swapped,
    ):
        if name == "member0.values" and np.shape(replacement) == (6, 2):
            continue  # unused rows of values are valid
        with pytest.raises(BundleError, match="damaged"):
            Ensemble.from_arrays(metadata, arrays if replacement is None else arrays | {name: replacement})


@pytest.mark.parametrize(
    "change",
    [
        {"format": None},
        {"format": 0},
        {"n_features": 1},
        {"n_features": 10**12},
        {"n_classes": "2"},
        {"voting": "loud"},
        {"weights": [1]},
        {"weights": [0, 0]},
        {"weights": [2, -1]},
        {"weights": [1, float("nan")]},
        {"members": [], "weights": []},
        {"members": [{"kind": "trees"}, {"kind": "additive"}]},
        {"members": [{"kind": "net"}, {}]},
        {"members": [[], []]},
    ],
    ids=str,
)
def test_invalid_metadata_is_rejected(change):
    metadata, arrays = make_format_1_ensemble()
    with pytest.raises(BundleError, match="damaged"):
        Ensemble.from_arrays(metadata | change, arrays)


def test_validation_error_names_the_array_and_its_expected_range():
    metadata, arrays = make_format_1_ensemble()
    arrays["member0.classes"][1] = 7
    with pytest.raises(BundleError, match=r"member0.classes ranges from 0 to 7; expected values in \[0, 2\)"):
        Ensemble.from_arrays(metadata, arrays)


def test_newer_format_error_requests_an_upgrade():
    with pytest.raises(BundleError, match="Upgrade"):
        Ensemble.from_arrays({"format": 3}, {})


@settings(max_examples=400)
@given(data=st.data())
def test_any_corrupted_byte_is_rejected_or_scores_safely(ensemble, matrix, data):
    metadata, arrays = data.draw(st.sampled_from([make_format_1_ensemble, ensemble.to_arrays]))()
    name = data.draw(st.sampled_from([name for name in arrays if arrays[name].size]))
    arrays[name] = arrays[name].copy()
    raw = arrays[name].reshape(-1).view(np.uint8)
    raw[data.draw(st.integers(0, len(raw) - 1))] = data.draw(st.integers(0, 255))
    try:
        engine = Engine(Ensemble.from_arrays(metadata, arrays))
    except BundleError:
        return
    X = matrix[:40, : metadata["n_features"]]
    probabilities = engine.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(probabilities[:9], engine.predict_proba(X[:9]))
    assert np.isfinite(engine.contributions(X, 1)).all()
