"""Compute the features of a flow batch."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flowsift.features.matrix import MAX_FEATURE_VALUE, FeatureMatrix
from flowsift.runtime.hashing import hash_category
from flowsift.schema.batch import FlowBatch, cache_per_batch
from flowsift.schema.parsing import TextColumns


def extract_features(flows: FlowBatch) -> FeatureMatrix:
    """Return the features of every row, valid or not. They are computed once per batch."""
    return _derive_features(flows)[0]


def get_display_value(flows: FlowBatch, feature: str, row: int) -> str | float | None:
    return list_display_values(flows, [feature], np.zeros(1, np.intp), np.array([row]))[0]


def list_display_values(
    flows: FlowBatch, names: Sequence[str], name_indices: np.ndarray, rows: np.ndarray
) -> list[str | float | None]:
    """Return, for each i, the feature `names[name_indices[i]]` of `rows[i]` as explanations show it.

    That is unhashed text, a number, or None if it is missing.
    """
    features, texts = _derive_features(flows)
    numbers, values = np.full(len(rows), np.nan, np.float32), np.full(len(rows), None)
    for index in np.flatnonzero(np.bincount(name_indices)).tolist():
        is_selected = name_indices == index
        if text := texts.get(names[index]):
            values[is_selected] = [
                text.values[code] or None for code in text.codes[rows[is_selected]].tolist()
            ]
        else:
            numbers[is_selected] = features.numbers[
                rows[is_selected], features.numeric_names.index(names[index])
            ]
    is_number = ~np.isnan(numbers)
    distinct, indices = np.unique(numbers[is_number], return_inverse=True)
    # The text is float32's shortest decimal form.
    values[is_number] = pa.array(distinct).cast(pa.string()).cast(pa.float64()).to_numpy()[indices]
    return values.tolist()


@cache_per_batch
def _derive_features(flows: FlowBatch) -> tuple[FeatureMatrix, TextColumns]:
    names, matrix, texts = flows.layout.numeric_names, flows.numbers, flows.texts
    with np.errstate(all="ignore"):
        if flows.layout.derive:
            numbers, texts = flows.get_field_values()
            flows.layout.derive(numbers, texts)
            names, values = tuple(numbers), np.array(list(numbers.values()), np.float32)
        else:
            values = matrix.astype(np.float32)
    # Equal rows must have equal bits, so use one representation each of zero and NaN.
    values.clip(-MAX_FEATURE_VALUE, MAX_FEATURE_VALUE, out=values)
    values += 0
    np.copyto(values, np.nan, where=np.isnan(values))
    hashes = np.empty((len(texts), len(flows)), np.uint32)
    for index, text in enumerate(texts.values()):
        hashes[index] = text.map_to_array(hash_category, np.uint32)
    return FeatureMatrix(names, tuple(texts), values.T, hashes.T), dict(texts)
