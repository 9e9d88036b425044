"""Select one batch of queries: a mix of uncertain, representative and rare rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from flowsift.runtime.cpu_limits import get_cpu_limit
from flowsift.schema.class_indices import UNLABELLED_INDEX
from training.active_learning.committee import Committee
from training.active_learning.facility_location import (
    FacilityLocation,
    compute_nearest_distances,
    draw_priority_sample,
    iterate_distance_chunks,
)
from training.active_learning.near_duplicates import (
    NearDuplicateIndex,
    is_near_duplicate,
    merge_near_duplicates,
)
from training.preprocessing.sampling import DISTRIBUTION_SAMPLE_ROWS, sample_rows
from training.preprocessing.scaling import LogStandardScaler
from training.preprocessing.transforms import QuantileTransform

UNCERTAIN, VARIED, RARE = "uncertain", "varied", "rare"
RARE_FRACTION = 0.1
VARIED_FRACTION = 0.3  # of a batch that is much larger than the labelled set
UNCERTAINTY_EXPONENT = 4
CLASS_SIZE_EXPONENT = 0.3
CANDIDATES_PER_DRAW = 2_000
SELECTIONS_PER_DRAW = 250
MAX_REFERENCE_ROWS = 5_000  # labelled rows that distances are measured to
MAX_LANDMARKS = 1_000  # the same, for distances from every row of the pool
MAX_SCALED_VALUE = 5.0
SIMILARITY_RADIUS = 0.2  # standard deviations per feature, as a root mean square


@dataclass(frozen=True)
class QueryBatch:
    """One entry per selected row, by descending priority."""

    rows: np.ndarray  # indices into the matrix
    predicted_class: np.ndarray  # a value of y, or -1 until two classes have labels
    confidence: np.ndarray  # the predicted class's probability; NaN without a prediction
    reason: np.ndarray  # "uncertain", "varied" or "rare"
    similar_count: np.ndarray  # pool flows within SIMILARITY_RADIUS, including duplicates

    def __len__(self) -> int:
        return len(self.rows)


# Threads would reorder the sums in distances, and so change the choice.
@threadpool_limits.wrap(limits=1, user_api="blas")
def select_queries(
    X: np.ndarray,
    y: np.ndarray,
    count: int,
    *,
    categorical: Sequence[int],
    counts: np.ndarray | None = None,
    priorities: np.ndarray | None = None,
    seed: int,
    thread_count: int | None = None,
) -> QueryBatch:
    """Select up to `count` rows to label among those whose `y` is -1. `counts` holds duplicate counts.

    `priorities` scales the value of each row's label. Near-duplicates of labelled rows and of other selected
    rows are excluded.
    """
    X, y, rng = np.ascontiguousarray(X, np.float32), np.asarray(y), np.random.default_rng(seed)
    pool, labelled = np.flatnonzero(y == UNLABELLED_INDEX), y != UNLABELLED_INDEX
    if not len(pool) or count < 1:
        return QueryBatch(pool[:0], pool[:0], np.empty(0), np.empty(0, str), pool[:0])
    kept, flow_counts = merge_near_duplicates(
        X[pool], categorical, np.ones(len(pool)) if counts is None else counts[pool], rng
    )
    pool = pool[kept]
    selector, quantiles = _BatchSelector(X[pool], X[labelled], categorical, rng), QuantileTransform(X, rng)
    # Weight by the square root of the duplicate count, since one label covers all duplicates.
    weights = np.sqrt(flow_counts) * (1 if priorities is None else priorities[pool])
    rare_count = round(RARE_FRACTION * count)

    predicted_class, confidence = np.full(len(pool), UNLABELLED_INDEX), np.full(len(pool), np.nan)
    if len(np.unique(y[labelled])) > 1:
        committee = Committee(X[labelled], y[labelled], quantiles, rng, thread_count or get_cpu_limit())
        probabilities = committee.predict_probabilities(selector.pool)
        predicted_class, confidence = (
            committee.classes[probabilities.argmax(axis=1)],
            probabilities.max(axis=1),
        )
        # Uncertainty is less informative when the batch is large relative to the labelled set.
        relative_batch_size = (count / (count + labelled.sum())) ** 2
        uncertainty = _compute_margin_uncertainty(
            probabilities, UNCERTAINTY_EXPONENT * (1 - relative_batch_size / 2)
        )
        feature_deviations = (
            quantiles.to_coordinates(sample_rows(selector.pool, MAX_REFERENCE_ROWS, rng)).std(axis=0) + 0.05
        )
        feature_scales = (np.sqrt(committee.compute_feature_importance()) / feature_deviations).astype(
            np.float32
        )
        uncertain_count = count - rare_count - round(VARIED_FRACTION * relative_batch_size * count)
        selector.select_rows(
            UNCERTAIN,
            uncertain_count,
            weights * uncertainty,
            lambda rows: quantiles.to_coordinates(rows) * feature_scales,
        )
    selector.select_rows(VARIED, count - rare_count - len(selector.rows), weights, quantiles.to_coordinates)

    # Quantiles discard magnitude, so rarity and similarity are measured on a log scale.
    scaler = LogStandardScaler(
        sample_rows(selector.pool, DISTRIBUTION_SAMPLE_ROWS, rng), categorical, MAX_SCALED_VALUE
    )
    points = scaler.transform(selector.pool)
    if len(selector.rows) < count:
        nearest_distances = compute_nearest_distances(
            points, scaler.transform(sample_rows(selector.get_reference_rows(), MAX_LANDMARKS, rng))
        )
        selector.select_rows(
            RARE, count - len(selector.rows), nearest_distances.astype(float) ** 2 + 1e-9, scaler.transform
        )

    rows, reasons = selector.interleave_by_reason()
    similar_counts = _count_similar_flows(
        points[rows], points, flow_counts, SIMILARITY_RADIUS**2 * X.shape[1]
    )
    return QueryBatch(pool[rows], predicted_class[rows], confidence[rows], reasons, similar_counts)


def _compute_margin_uncertainty(probabilities: np.ndarray, exponent: float) -> np.ndarray:
    """Score rows by the margin between their two most probable classes, favouring small classes."""
    second, first = np.sort(probabilities)[:, -2:].T
    return (1.001 - first + second) ** exponent * (
        probabilities @ (probabilities.sum(axis=0) + 5) ** -CLASS_SIZE_EXPONENT
    )


class _BatchSelector:
    """Accumulates pool rows for each reason, excluding near-duplicates of labelled and selected rows."""

    def __init__(
        self, pool: np.ndarray, labelled: np.ndarray, categorical: Sequence[int], rng: np.random.Generator
    ) -> None:
        self.pool = pool
        self.rows: list[int] = []
        self._reasons: list[str] = []
        self._labelled = sample_rows(labelled, MAX_REFERENCE_ROWS, rng)
        self._duplicate_index = NearDuplicateIndex(labelled, categorical)
        self._is_available = np.ones(len(pool), bool)
        self._rng = rng

    def get_reference_rows(self) -> np.ndarray:
        return np.vstack([self._labelled, self.pool[self.rows]])

    def select_rows(
        self, reason: str, count: int, weights: np.ndarray, to_coordinates: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        target_count = len(self.rows) + count
        while len(self.rows) < target_count and self._is_available.any():
            rows, sample_weights = draw_priority_sample(
                weights * self._is_available, CANDIDATES_PER_DRAW, self._rng
            )
            is_duplicate = self._duplicate_index.contains_rows(self.pool[rows])
            self._is_available[rows[is_duplicate]] = False
            if not is_duplicate.all():
                rows, selection_count = (
                    rows[~is_duplicate],
                    min(target_count - len(self.rows), SELECTIONS_PER_DRAW),
                )
                coverage = FacilityLocation(
                    to_coordinates(self.pool[rows]),
                    sample_weights[~is_duplicate],
                    to_coordinates(self.get_reference_rows()),
                )
                self._select_by_gain(rows, coverage, selection_count)
        self._reasons += [reason] * (len(self.rows) - len(self._reasons))

    def interleave_by_reason(self) -> tuple[np.ndarray, np.ndarray]:
        """Return rows and reasons, ordered so that every prefix has the best rows for each reason."""
        reasons, progress = np.array(self._reasons, str), np.empty(len(self.rows))
        for reason in set(self._reasons):
            has_reason = reasons == reason
            progress[has_reason] = (np.arange(has_reason.sum()) + 0.5) / has_reason.sum()
        order = np.argsort(progress, kind="stable")
        return np.array(self.rows, int)[order], reasons[order]

    def _select_by_gain(self, rows: np.ndarray, coverage: FacilityLocation, selection_count: int) -> None:
        coordinates, selected = self._duplicate_index.to_coordinates(self.pool[rows]), list[int]()
        for candidate in coverage.iterate_by_gain():
            self._is_available[rows[candidate]] = False
            if not is_near_duplicate(coordinates[selected], coordinates[candidate]):
                coverage.select_point(candidate)
                selected.append(candidate)
                if len(selected) == selection_count:
                    break
        self.rows += rows[selected].tolist()
        self._duplicate_index.add(self.pool[rows[selected]])


def _count_similar_flows(
    selected_points: np.ndarray, points: np.ndarray, flow_counts: np.ndarray, max_squared_distance: float
) -> np.ndarray:
    totals, start = np.zeros(len(selected_points)), 0
    for distances in iterate_distance_chunks(points, selected_points):
        totals += flow_counts[start : start + len(distances)] @ (distances <= max_squared_distance)
        start += len(distances)
    return totals.round().astype(int)
