"""Explain verdicts by their largest feature contributions."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TypedDict

import numpy as np

from flowsift.engine import Engine
from flowsift.features.extraction import list_display_values
from flowsift.schema.batch import FlowBatch

MAX_REASONS = 3


class Reason(TypedDict):
    feature: str
    value: str | float | None
    weight: float


@dataclass(frozen=True)
class Explainer:
    engine: Engine
    feature_names: tuple[str, ...]  # of the engine's input columns

    def __call__(
        self, flows: FlowBatch, rows: np.ndarray, matrix: np.ndarray, labels: np.ndarray
    ) -> list[list[Reason]]:
        """Return the reasons for `rows` of `flows`. `matrix` and `labels` hold those rows only."""
        contributions = self.engine.contributions(matrix, labels)
        top_columns, top_weights = _select_largest(contributions)
        indices, ranks = np.nonzero(top_weights > 0)
        columns, names = top_columns[indices, ranks], self.feature_names
        values = list_display_values(flows, names, columns, rows[indices])
        reasons: list[Reason] = [
            {"feature": names[column], "value": value, "weight": weight}
            for column, value, weight in zip(
                columns.tolist(), values, top_weights[indices, ranks].tolist(), strict=True
            )
        ]
        bounds = indices.searchsorted(np.arange(len(rows) + 1)).tolist()
        return [reasons[start:end] for start, end in pairwise(bounds)]


def _select_largest(contributions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and rounded values of each row's MAX_REASONS largest, which are overwritten."""
    rows = np.arange(len(contributions))
    columns, weights = np.empty((len(rows), MAX_REASONS), np.intp), np.empty((len(rows), MAX_REASONS))
    for rank in range(MAX_REASONS):
        columns[:, rank] = contributions.argmax(axis=1)
        weights[:, rank] = contributions[rows, columns[:, rank]]
        contributions[rows, columns[:, rank]] = 0
    return columns, weights.round(4)
