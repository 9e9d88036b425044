"""Fit a model of findings: a classifier, and the labelled findings that bound its effect."""

from collections import Counter
from dataclasses import replace

import numpy as np

from flowsift.datasets.rows import DeduplicatedRows
from flowsift.errors import FlowsiftError
from flowsift.layouts.finding import BUILTIN_SCORE
from flowsift.models.refinement import (
    IDENTITY_FEATURES,
    MAX_LOG_ODDS_CHANGE,
    ScoreRefinement,
    locate_reference_features,
)
from flowsift.schema.label_words import BENIGN
from training.pipeline.fit import LABELLING_INSTRUCTIONS, EstimatorConfig, FittedModel, fit_model
from training.pipeline.synthetic_findings import synthesize_findings
from training.preprocessing.sampling import sample_rows

MAX_REFERENCE_ROWS = 2_000  # of benign findings, and of attacks


def check_finding_rows(rows: DeduplicatedRows) -> None:
    if not rows.labelled.any():
        raise FlowsiftError(f"no finding has a label. Add a label column, or run {LABELLING_INSTRUCTIONS}")
    for name in (BUILTIN_SCORE, *IDENTITY_FEATURES):
        if name not in rows.features.names:
            raise FlowsiftError(f"the feature {name} is missing or ignored; a model of findings needs it")


def fit_finding_model(
    rows: DeduplicatedRows, config: EstimatorConfig, oracle_labels: np.ndarray | None = None
) -> FittedModel:
    """Like `fit_model`, but accepts labels of a single class."""
    if config.max_false_alarms is not None:
        raise FlowsiftError(
            f"--max-false-alarms is {config.max_false_alarms}, but findings have fixed severity thresholds; "
            "omit it"
        )
    synthetic = synthesize_findings(rows, config.seed)
    if oracle_labels is not None:
        oracle_labels = np.concatenate([oracle_labels, synthetic.labels])
    model = fit_model(DeduplicatedRows.concat([rows, synthetic]), config, oracle_labels)

    columns, rng = locate_reference_features(model.encoder.names), np.random.default_rng(config.seed)
    values = model.encoder.transform(rows.features)[:, list(columns.values())]
    benign, attacks = (
        sample_rows(values[mask], MAX_REFERENCE_ROWS, rng).tolist()
        for mask in (rows.labels == BENIGN, rows.labelled & (rows.labels != BENIGN))
    )
    synthetic_counts = Counter(synthetic.labels)
    notes = [
        f"It changes a finding's built-in score by at most {MAX_LOG_ODDS_CHANGE:g} in log-odds, "
        "and only if the finding resembles a labelled one."
    ]
    if len(synthetic):
        notes.append(
            f"The classifier also saw {len(synthetic)} synthetic, model-labelled rows, derived from the "
            "labelled findings. They are not counted as labels."
        )
    return replace(
        model,
        description=f"Refines the built-in score of findings with a classifier ({config.method}).",
        refinement=ScoreRefinement(columns, benign, attacks),
        label_counts={name: count - synthetic_counts[name] for name, count in model.label_counts.items()},
        notes=notes,
    )
