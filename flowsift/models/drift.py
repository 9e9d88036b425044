"""Drift from a model's training data, measured as a population stability index (PSI).

Training stores a histogram of each column. Counts over those bins are additive, so workers can count
independently and sum their results.
"""

from collections.abc import Collection

import msgspec
import numpy as np

REFERENCE_FORMAT = 1
_QUANTILES = np.linspace(0.1, 0.9, 9)
_SCORE_EDGES = (0.1, 0.3, 0.5, 0.7, 0.9)
_MIN_CATEGORY_FRACTION = 0.01
_MIN_BIN_FRACTION = 1e-4  # an empty bin would make the PSI infinite


class Histogram(msgspec.Struct, frozen=True):
    edges: list[float]  # inclusive upper bounds
    fractions: list[float] = msgspec.field(name="shares")  # one per edge, then overflow, then missing values


class DriftReference(msgspec.Struct, frozen=True):
    """The histograms that a manifest stores."""

    format: int
    features: list[Histogram]
    score: Histogram


def build_reference(
    matrix: np.ndarray, scores: np.ndarray, categorical: Collection[int], weights: np.ndarray | None = None
) -> DriftReference:
    """Summarise encoded rows and their scores. `weights` holds the number of flows per row."""
    weights = np.ones(len(matrix)) if weights is None else np.asarray(weights, np.float64)

    def build_histogram(values: np.ndarray, edges: np.ndarray) -> Histogram:
        return Histogram(
            edges.tolist(), _normalize_counts(_count_values(values, edges, weights)).round(6).tolist()
        )

    features = []
    for index, values in enumerate(matrix.T):
        compute_edges = _compute_category_edges if index in categorical else _compute_quantile_edges
        features.append(build_histogram(values, compute_edges(values, weights)))
    return DriftReference(REFERENCE_FORMAT, features, build_histogram(scores, np.array(_SCORE_EDGES)))


def read_reference(reference: DriftReference | None) -> ReferenceDistribution | None:
    """Return None if `reference` is absent or has another format. The model still scores."""
    return ReferenceDistribution(reference) if reference and reference.format == REFERENCE_FORMAT else None


class ReferenceDistribution:
    """Compare traffic with a DriftReference. The columns are the features, then the score."""

    def __init__(self, reference: DriftReference) -> None:
        histograms = [*reference.features, reference.score]
        self._edges = [np.array(histogram.edges, np.float64) for histogram in histograms]
        self._fractions = [np.array(histogram.fractions, np.float64) for histogram in histograms]

    def count_bins(
        self, matrix: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the flow count of each bin, concatenated over the columns."""
        columns = zip([*matrix.T, scores], self._edges, strict=True)
        return np.concatenate([_count_values(values, edges, weights) for values, edges in columns])

    def estimate_medians(self) -> list[float]:
        """Return each feature's median, rounded to a bin edge, or 0 if most values are missing."""
        return [
            float(np.append(edges, 0)[min(int(fractions.cumsum().searchsorted(0.5)), len(edges))])
            for edges, fractions in zip(self._edges[:-1], self._fractions, strict=False)
        ]

    def count_flows(self, counts: np.ndarray) -> float:
        return float(counts.sum()) / len(self._edges)

    def compute_drift(self, counts: np.ndarray) -> list[float]:
        """Return each column's PSI. By convention, under 0.1 is no change and over 0.25 a large one."""
        columns = np.split(counts, np.cumsum(list(map(len, self._fractions)))[:-1])
        return list(map(_compute_psi, map(_normalize_counts, columns), self._fractions, strict=True))


def _compute_quantile_edges(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    present = ~np.isnan(values)
    if not present.any():
        return np.empty(0)
    return np.unique(
        np.quantile(values[present], _QUANTILES, method="inverted_cdf", weights=weights[present])
    )


def _compute_category_edges(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give each frequent category its own bin. Rare and unseen categories share the bins in between."""
    fractions = _normalize_counts(np.bincount(codes.astype(np.intp), weights))
    frequent = np.flatnonzero(fractions >= _MIN_CATEGORY_FRACTION)
    return np.union1d(frequent - 1, frequent).astype(np.float64)


def _count_values(values: np.ndarray, edges: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    bins = np.searchsorted(edges, values)
    bins[np.isnan(values)] = len(edges) + 1
    return np.bincount(bins, weights, minlength=len(edges) + 2).astype(np.float64)


def _normalize_counts(counts: np.ndarray) -> np.ndarray:
    return counts / (counts.sum() or 1)


def _compute_psi(observed: np.ndarray, expected: np.ndarray) -> float:
    observed, expected = np.maximum(observed, _MIN_BIN_FRACTION), np.maximum(expected, _MIN_BIN_FRACTION)
    return float(np.sum((observed - expected) * np.log(observed / expected)))
