"""Cross-validated search over a hyperparameter grid."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sklearn.model_selection import ParameterGrid

from flowsift.datasets.rows import DeduplicatedRows
from flowsift.errors import FlowsiftError
from flowsift.evaluation.metrics import ConfusionMatrix
from training.pipeline.fit import EstimatorConfig, fit_model
from training.pipeline.validation import can_fit_split
from training.splitting.rows import make_stratified_folds

logger = logging.getLogger(__name__)

TUNING_FOLDS = 3


def search_grid(
    grid: Mapping[str, Sequence[Any]], compute_score: Callable[[dict[str, Any]], float]
) -> dict[str, Any]:
    """Return the parameter combination with the highest score; the first one wins a tie."""
    return max(ParameterGrid(dict(grid)), key=compute_score)


def tune_hyperparameters(
    rows: DeduplicatedRows, config: EstimatorConfig, grid: dict[str, list[Any]]
) -> EstimatorConfig:
    """Return `config` with the parameters from `grid` that maximise cross-validated macro-F1 on `rows`."""
    if not grid:
        return config
    splits = [
        split
        for split in make_stratified_folds(rows, TUNING_FOLDS, config.seed)
        if can_fit_split(rows, split[0])
    ]
    if not splits:
        raise FlowsiftError(
            f"too few labels for a grid search: none of {TUNING_FOLDS} folds has both benign and attack "
            f"training rows; remove [{config.method}.grid]"
        )

    def compute_macro_f1(parameters: dict[str, Any]) -> float:
        confusion = ConfusionMatrix()
        for training_indices, test_indices in splits:
            model = fit_model(
                rows.take(training_indices), replace(config, parameters=config.parameters | parameters)
            )
            confusion.add(rows.labels[test_indices], model.classify_rows(rows.take(test_indices))[0])
        macro_f1 = confusion.compute_summary().macro_f1 or 0.0
        logger.info(f"  {parameters}: macro-F1 {macro_f1:.4f}")
        return macro_f1

    return replace(config, parameters=config.parameters | search_grid(grid, compute_macro_f1))
