"""Stratification by label alone. Unlike `rows`, it does not keep equal rows together."""

import numpy as np

from flowsift.schema.parsing import factorize_column


def compute_stratified_order(labels: np.ndarray, seed: int) -> np.ndarray:
    """Return a random permutation that starts with one row per class and whose prefixes are stratified."""
    order = np.random.default_rng(seed).permutation(len(labels))
    names, codes = factorize_column(labels[order])
    position = np.zeros(len(labels))
    for code in range(len(names)):
        class_rows = np.flatnonzero(codes == code)
        position[class_rows[1:]] = (np.arange(1, len(class_rows)) + 0.5) / len(class_rows)
    return order[position.argsort(kind="stable")]


def make_shuffled_folds(
    labels: np.ndarray, fold_count: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Make stratified folds as the papers do: duplicates and synthetic rows can fall on both sides."""
    order = np.random.default_rng(seed).permutation(len(labels))
    order = order[np.argsort(labels[order].astype(str), kind="stable")]
    row_folds = np.argsort(order) % fold_count
    return [
        (np.flatnonzero(row_folds != fold), np.flatnonzero(row_folds == fold)) for fold in range(fold_count)
    ]
