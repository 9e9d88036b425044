"""Leak-free splits of deduplicated rows: rows with equal features are never in both sets."""

from dataclasses import replace

import numpy as np

from flowsift.datasets.rows import DeduplicatedRows
from flowsift.schema.label_words import UNLABELLED
from flowsift.schema.parsing import factorize_column


def split_holdout(
    rows: DeduplicatedRows,
    test_fraction: float = 0.2,
    seed: int = 0,
    by_time: bool = False,
    among: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return training and test indices, holding out `test_fraction` of each class: the latest if `by_time`.

    Only labelled rows in the mask `among` are tested on. Every class keeps at least one training row. Other
    rows whose features equal a test row's are in neither set.
    """
    candidates = rows.labelled if among is None else rows.labelled & among
    test_hashes = np.concatenate(
        [
            rows.row_hashes[:0],
            *(
                hashes[len(hashes) - min(round(test_fraction * len(hashes)), len(hashes) - 1) :]
                for hashes in _group_hashes_by_class(rows, candidates, seed, by_time)
            ),
        ]
    )
    return _split_by_hash(rows, candidates, _exclude_required_hashes(rows, test_hashes, by_time))


def make_stratified_folds(
    rows: DeduplicatedRows, fold_count: int, seed: int = 0, among: np.ndarray | None = None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return (training, test) indices per fold. Each labelled row in the mask `among` is in one test set."""
    candidates = rows.labelled if among is None else rows.labelled & among
    hashes = np.concatenate(_group_hashes_by_class(rows, candidates, seed, by_time=False))
    return [
        _split_by_hash(rows, candidates, hashes[fold::fold_count])
        for fold in range(min(fold_count, len(hashes)))
    ]


def hide_labels(rows: DeduplicatedRows, fraction: float, seed: int = 0) -> DeduplicatedRows:
    """Keep the labels of `fraction` of each class, and at least one."""
    rng, labels = np.random.default_rng(seed), rows.labels.copy()
    for name in sorted(set(labels) - {UNLABELLED}):
        class_rows = rng.permutation(np.flatnonzero(rows.labels == name))
        labels[class_rows[max(round(fraction * len(class_rows)), 1) :]] = UNLABELLED
    return replace(rows, labels=labels)


def _group_hashes_by_class(
    rows: DeduplicatedRows, candidates: np.ndarray, seed: int, by_time: bool
) -> list[np.ndarray]:
    """Return each class's row hashes, shuffled or oldest first. A hash is listed under one label only."""
    indices = np.flatnonzero(candidates)
    rng = np.random.default_rng(seed)
    # Sort first, so that the result is independent of the row order.
    indices = rng.permutation(
        indices[np.lexsort((rows.labels[indices].astype(str), rows.row_hashes[indices]))]
    )
    _, first_rows, group = np.unique(rows.row_hashes[indices], return_index=True, return_inverse=True)
    first_seen = np.full(len(first_rows), np.inf)
    np.minimum.at(first_seen, group, np.nan_to_num(rows.times[indices]) if by_time else 0)
    indices = indices[first_rows[np.lexsort((rng.random(len(first_rows)), first_seen))]]
    names, codes = factorize_column(rows.labels[indices])
    return [rows.row_hashes[indices[codes == code]] for code in np.argsort(names)]


def _exclude_required_hashes(rows: DeduplicatedRows, test_hashes: np.ndarray, by_time: bool) -> np.ndarray:
    """Remove from `test_hashes` one hash of each class that would have no training row.

    A hash with several labels is stratified under one of them, so it can hold another class's only rows.
    """
    is_test = np.isin(rows.row_hashes, test_hashes)
    for name in sorted(set(rows.labels[is_test]) - set(rows.labels[~is_test]) - {UNLABELLED}):
        in_class = rows.labels == name
        hashes = rows.row_hashes[in_class]
        if np.isin(hashes, test_hashes).all():
            required_hash = hashes[np.lexsort((hashes, rows.times[in_class]))[0]] if by_time else hashes.min()
            test_hashes = test_hashes[test_hashes != required_hash]
    return test_hashes


def _split_by_hash(
    rows: DeduplicatedRows, candidates: np.ndarray, test_hashes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    is_test = np.isin(rows.row_hashes, test_hashes)
    return np.flatnonzero(~is_test), np.flatnonzero(is_test & candidates)
