"""How far a finding model may move a finding's built-in score.

The classifier's probability is the target. Only similar findings labelled benign permit a decrease, and only
similar findings labelled as attacks an increase. Stored models depend on every constant here.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from flowsift.layouts.finding import BUILTIN_SCORE

MAX_LOG_ODDS_CHANGE = 6.0  # n identical labelled findings permit n / (n + 1) of it
MIN_PROBABILITY = 1e-4  # the resolution of a finding's score
CHUNK_ROWS = 1024

# Each value is the difference that alone makes two findings unrelated. The scales are fixed, because the
# variance of a small sample is unreliable. Totals grow while a behaviour lasts, so they may differ widely.
IDENTITY_FEATURES = ("type", "direction")
LOG_ODDS_SCALE = 4.0
RATIO_SCALES = frozendict(
    interval=5, typical_bytes=10, destination_count=100, port_count=100, flow_count=1e3, src_bytes=1e4
)
DIFFERENCE_SCALES = frozendict(
    failed_share=1,
    has_large_session=1,
    port_rarity=1.5,
    regularity=1.5,
    size_regularity=2,
    is_unresolved=2,
    is_protocol_unrecognized=2,
    has_name=3,
)
OTHER_PORT_SQUARED_DISTANCE = 0.6
REFERENCE_FEATURES = (*IDENTITY_FEATURES, BUILTIN_SCORE, "dst_port", *RATIO_SCALES, *DIFFERENCE_SCALES)


class LabelSupport(NamedTuple):
    """Per finding, from the labelled findings of one side: benign or attack."""

    similar_count: np.ndarray
    max_change: np.ndarray  # in log-odds


class ScoreRefinement(msgspec.Struct, frozen=True):
    """The labelled findings, as encoded values of the REFERENCE_FEATURES that the model has."""

    columns: dict[str, int]  # feature name -> its index in the encoded matrix
    benign: list[list[float | None]]  # one value per entry of `columns`; None is missing
    attacks: list[list[float | None]]

    def check_consistency(self, feature_names: tuple[str, ...]) -> None:
        expected = locate_reference_features(feature_names)
        if self.columns != expected or BUILTIN_SCORE not in expected:
            raise ValueError(f"refinement.columns is {self.columns}; expected {expected}")
        if any(len(row) != len(expected) for row in (*self.benign, *self.attacks)):
            raise ValueError(f"a row of refinement has the wrong length; expected {len(expected)} values")

    def refine_scores(self, matrix: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Move the built-in scores in `matrix` towards the classifier's attack `probabilities`."""
        builtin_scores = matrix[:, self.columns[BUILTIN_SCORE]].astype(float)
        log_odds = to_log_odds(builtin_scores)
        benign, attack = self.measure_support(matrix)
        changes = (to_log_odds(probabilities) - log_odds).clip(-benign.max_change, attack.max_change)
        return np.where(changes == 0, builtin_scores, to_probability(log_odds + changes))

    def measure_support(self, matrix: np.ndarray) -> tuple[LabelSupport, LabelSupport]:
        """Return the support of the benign labels and of the attack labels for each row."""
        values = matrix[:, list(self.columns.values())].astype(float)
        return self._measure_side(values, self.benign), self._measure_side(values, self.attacks)

    def _measure_side(self, values: np.ndarray, labelled: list[list[float | None]]) -> LabelSupport:
        references = np.array(labelled, float).reshape(-1, len(self.columns))
        support = LabelSupport(np.zeros(len(values), int), np.zeros(len(values)))
        for start in range(0, len(values), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            similarities = self._compute_similarities(values[rows], references)
            nearest, total = similarities.max(axis=1, initial=0), similarities.sum(axis=1)
            support.similar_count[rows] = (similarities > 0).sum(axis=1)
            # The nearest label caps the change, so many remote labels do not add up to a close one.
            support.max_change[rows] = MAX_LOG_ODDS_CHANGE * nearest * total / (total + nearest + 1e-12)
        return support

    def _compute_similarities(self, values: np.ndarray, references: np.ndarray) -> np.ndarray:
        """Return a biweight kernel: 1 for equal findings, and exactly 0 for unrelated ones."""
        squared_distances = np.zeros((len(values), len(references)))
        for index, name in enumerate(self.columns):
            terms = _compute_squared_differences(name, values[:, [index]], references[:, index])
            squared_distances += np.nan_to_num(terms)
        return (1 - squared_distances).clip(0) ** 2


def _compute_squared_differences(name: str, values: np.ndarray, references: np.ndarray) -> np.ndarray:
    if name == BUILTIN_SCORE:
        return ((to_log_odds(values) - to_log_odds(references)) / LOG_ODDS_SCALE) ** 2
    if name in RATIO_SCALES:
        return ((np.log1p(values) - np.log1p(references)) / np.log(RATIO_SCALES[name])) ** 2
    if name in DIFFERENCE_SCALES:
        return ((values - references) / DIFFERENCE_SCALES[name]) ** 2
    is_different = np.nan_to_num(values, nan=-1) != np.nan_to_num(references, nan=-1)
    return is_different * (OTHER_PORT_SQUARED_DISTANCE if name == "dst_port" else 1.0)


def locate_reference_features(feature_names: tuple[str, ...]) -> dict[str, int]:
    return {name: feature_names.index(name) for name in REFERENCE_FEATURES if name in feature_names}


def to_log_odds(probabilities: np.ndarray) -> np.ndarray:
    clipped = probabilities.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return np.log(clipped / (1 - clipped))


def to_probability(log_odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-log_odds))
