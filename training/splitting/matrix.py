"""Cross-validation folds of a matrix, with equal rows in one fold and every class in every training set."""

from collections.abc import Iterator

import numpy as np

FOLD_COUNT = 4
TRAINING_ONLY = -1


def group_equal_rows(X: np.ndarray) -> np.ndarray:
    """Return a group index per row; equal rows have the same index."""
    rows = np.ascontiguousarray(X)
    return np.unique(rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel(), return_inverse=True)[1]


def make_fold_masks(
    X: np.ndarray, y: np.ndarray, rng: np.random.Generator, times: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """Yield the test mask of each stratified fold: random, or contiguous in `times`, latest first."""
    groups = group_equal_rows(X)
    first_rows = np.unique(groups, return_index=True)[1]
    order = rng.permutation(len(first_rows))
    if times is not None:
        order = order[np.argsort(times[first_rows][order], kind="stable")[::-1]]
    group_fold = np.empty(len(first_rows), int)
    for label in np.unique(y):
        class_groups = order[y[first_rows][order] == label]
        group_fold[class_groups] = np.arange(len(class_groups)) * FOLD_COUNT // max(len(class_groups), 1)
    for label in np.unique(y):
        class_groups = groups[y == label]
        if np.ptp(group_fold[class_groups]) == 0:
            group_fold[class_groups] = TRAINING_ONLY
    for fold in range(FOLD_COUNT):
        if (is_test := group_fold[groups] == fold).any():
            yield is_test
