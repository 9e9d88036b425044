"""Select the rows on which a model's accuracy is estimated."""

from dataclasses import dataclass

import numpy as np

from flowsift.datasets.rows import DeduplicatedRows, LabelSource
from flowsift.schema.label_words import BENIGN
from flowsift.schema.parsing import factorize_column
from training.splitting.rows import make_stratified_folds, split_holdout

HOLDOUT_FRACTION = 0.2
AUDIT_FOLDS = 5
MIN_TEST_ROWS = 5


@dataclass(frozen=True)
class ValidationPlan:
    splits: list[tuple[np.ndarray, np.ndarray]]  # (training indices, test indices)
    description: str
    by_row: bool = False  # whether rows are sampled with all their duplicates; an audit samples flows
    recurring_indices: np.ndarray | None = None  # audited rows that test the final model; see `_plan_audit`

    @property
    def is_audit(self) -> bool:
        return self.recurring_indices is not None


def plan_validation(rows: DeduplicatedRows, seed: int) -> ValidationPlan:
    """Test on audited rows or on a holdout. Chosen labels are a biased sample, so they are training-only."""
    is_audited = rows.labelled & (rows.label_sources == LabelSource.AUDIT)
    has_column_label = rows.labelled & (rows.label_sources == LabelSource.COLUMN)
    if is_audited.sum() > HOLDOUT_FRACTION * has_column_label.sum():
        plan, test_count = _plan_audit(rows, is_audited, seed), rows.counts[is_audited].sum()
    elif has_column_label.any():
        split = split_holdout(rows, HOLDOUT_FRACTION, seed, rows.has_timestamps, among=has_column_label)
        selection = "the latest" if rows.has_timestamps else "a random"
        description = (
            f"{selection} {HOLDOUT_FRACTION:.0%} of each class's distinct rows, "
            "held out with all their copies"
        )
        plan, test_count = ValidationPlan([split], description, by_row=True), len(split[1])
    else:
        return ValidationPlan(
            [],
            "not estimated: chosen labels are a biased sample. "
            "For an estimate, label a random queue from `flowsift suggest --audit`",
        )
    if test_count < MIN_TEST_ROWS or not all(can_fit_split(rows, training) for training, _ in plan.splits):
        return ValidationPlan([], "not estimated: there are too few labels to hold any out")
    return plan


def _plan_audit(rows: DeduplicatedRows, is_audited: np.ndarray, seed: int) -> ValidationPlan:
    """Hold out single flows, as the audit sampled them, since future flows also duplicate training rows.

    A method sees each distinct row once. Holding out one draw of a row that is labelled more than once
    therefore yields the final model itself, and only rows labelled once need folds.
    """
    _, group = np.unique(
        np.c_[rows.row_hashes, factorize_column(rows.labels)[1].astype(np.uint64)],
        axis=0,
        return_inverse=True,
    )
    is_recurring = is_audited & (np.bincount(group, rows.counts)[group] > 1)
    is_single = is_audited & ~is_recurring
    test_folds = (
        [test for _, test in make_stratified_folds(rows, AUDIT_FOLDS, seed, among=is_single)]
        if is_single.any()
        else []
    )
    return ValidationPlan(
        [(np.delete(np.arange(len(rows)), test), test) for test in test_folds],
        f"the audited flows, each scored by a model fitted without it ({AUDIT_FOLDS} folds)",
        recurring_indices=np.flatnonzero(is_recurring),
    )


def can_fit_split(rows: DeduplicatedRows, indices: np.ndarray) -> bool:
    """Whether the rows at `indices` have a benign label and, if `rows` has any attack label, one of those."""
    is_benign = rows.labels == BENIGN
    is_attack = rows.labelled & ~is_benign
    return bool(is_benign[indices].any() and is_attack[indices].any() == is_attack.any())
