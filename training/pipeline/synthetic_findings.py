"""Synthetic rows that let every method train on a few labelled findings, even of one class."""

from dataclasses import replace

import numpy as np

from flowsift.datasets.rows import DeduplicatedRows
from flowsift.layouts.finding import BUILTIN_SCORE
from flowsift.models.refinement import MAX_LOG_ODDS_CHANGE, RATIO_SCALES, to_log_odds, to_probability
from flowsift.schema.label_words import ATTACK, BENIGN

MIN_SIDE_ROWS = 40  # with fewer, a tree's minimum leaf size prevents splits
# Standard deviations of the logarithm of a measurement.
SIMILAR_NOISE, CONTRAST_NOISE = 0.3, 2.0


def synthesize_findings(rows: DeduplicatedRows, seed: int) -> DeduplicatedRows:
    """Return rows that bring the benign side and the attack side up to MIN_SIDE_ROWS labels each.

    A side with few labels gets perturbed copies of them. A side with none gets strongly perturbed copies of
    the other side, with the built-in score moved in its direction. Unlabelled findings never get a label.
    """
    rng, parts = np.random.default_rng(seed), []
    benign = np.flatnonzero(rows.labels == BENIGN)
    attacks = np.flatnonzero(rows.labelled & (rows.labels != BENIGN))
    for label, sign, indices, other_indices in ((BENIGN, -1, benign, attacks), (ATTACK, 1, attacks, benign)):
        count = max(MIN_SIDE_ROWS - len(indices), 0)
        copies = rows.take(np.resize(rng.permutation(indices if len(indices) else other_indices), count))
        if len(indices):
            parts.append(_perturb_rows(copies, SIMILAR_NOISE, rng.normal(0, SIMILAR_NOISE, count), rng))
        else:
            shifts = sign * MAX_LOG_ODDS_CHANGE * rng.uniform(0.5, 1, count)
            contrast = replace(copies, labels=np.full(count, label, object))
            parts.append(_perturb_rows(contrast, CONTRAST_NOISE, shifts, rng))
    return DeduplicatedRows.concat(parts)


def _perturb_rows(
    rows: DeduplicatedRows, noise: float, log_odds_shifts: np.ndarray, rng: np.random.Generator
) -> DeduplicatedRows:
    names, numbers = rows.features.numeric_names, rows.features.numbers
    # Other features stay constant, so that no classifier can separate the classes by an artefact in them.
    deviations = [noise * (name in RATIO_SCALES) for name in names]
    perturbed = numbers * rng.lognormal(0, deviations, numbers.shape)
    is_count = [name.endswith("_count") for name in names]
    perturbed[:, is_count] = np.maximum(perturbed[:, is_count].round(), numbers[:, is_count] > 0)
    score_index = names.index(BUILTIN_SCORE)
    perturbed[:, score_index] = to_probability(to_log_odds(numbers[:, score_index]) + log_odds_shifts)
    features = replace(rows.features, numbers=perturbed.astype(np.float32))
    return replace(
        rows, features=features, row_hashes=features.compute_row_hashes(), counts=np.ones_like(rows.counts)
    )
