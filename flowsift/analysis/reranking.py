"""Re-rank findings with a model that was trained on labelled findings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.detection.findings import (
    FINDING_SCHEMA,
    MIN_REPORTED_LOG_ODDS,
    format_explanation,
    get_severity,
    rank_findings,
)
from flowsift.errors import FlowsiftError
from flowsift.features.extraction import get_display_value
from flowsift.models.refinement import to_log_odds
from flowsift.scoring.detector import Detector
from flowsift.scoring.reasons import MAX_REASONS
from flowsift.scoring.verdicts import VerdictBatch

MODEL_REASON_PREFIX = "the model "


def is_finding_model(detector: Detector) -> bool:
    return detector.manifest.refinement is not None


def rerank_findings(findings: pa.Table, detector: Detector) -> pa.Table:
    """Return `findings` with the model's scores, severities, reasons and order.

    The result derives from `evidence.builtin_score`, so it replaces any earlier re-ranking.
    """
    if not is_finding_model(detector):
        raise FlowsiftError(
            f"{detector.tag} was trained on {detector.layout.title} flows; expected a model of findings"
        )
    if not len(findings):
        return findings
    rows = findings.to_pylist()
    for row in rows:
        evidence = row["evidence"]
        row["score"] = evidence["builtin_score"]
        evidence["reasons"] = [
            entry for entry in evidence["reasons"] if not entry["reason"].startswith(MODEL_REASON_PREFIX)
        ]
    verdicts = detector.score_batch(detector.reader.read_table(findings))
    changes = to_log_odds(verdicts.score) - to_log_odds(np.array([row["score"] for row in rows]))
    indices = np.flatnonzero(np.abs(changes) >= MIN_REPORTED_LOG_ODDS)
    for index, reason in zip(indices, _describe_changes(detector, verdicts, indices, changes), strict=True):
        rows[index]["score"] = round(float(verdicts.score[index]), 4)
        rows[index]["evidence"]["reasons"].insert(0, reason)
    for row in rows:
        row["severity"] = get_severity(row["score"])
        row["evidence"]["explanation"] = format_explanation(row["evidence"]["reasons"])
    return rank_findings(pa.Table.from_pylist(rows, FINDING_SCHEMA))


def _describe_changes(
    detector: Detector, verdicts: VerdictBatch, indices: np.ndarray, changes: np.ndarray
) -> Iterator[dict[str, Any]]:
    refinement, matrix, names = detector.manifest.refinement, verdicts.matrix[indices], detector.encoder.names
    assert refinement
    benign, attack = refinement.measure_support(matrix)
    benign_contributions = detector.engine.contributions(matrix, 0)
    for position, index in enumerate(indices.tolist()):
        change = float(changes[index])
        verb, label, support = ("raised", "attack", attack) if change > 0 else ("lowered", "benign", benign)
        weights, count = -np.sign(change) * benign_contributions[position], support.similar_count[position]
        features = ", ".join(
            f"{names[column]} {_format_value(get_display_value(verdicts.flows, names[column], index))}"
            for column in np.argsort(-weights, kind="stable")[:MAX_REASONS]
            if weights[column] > 0
        )
        builtin_score = verdicts.matrix[index, names.index("builtin_score")]
        reason = (
            f"{MODEL_REASON_PREFIX}{detector.tag} {verb} the score from {builtin_score:.2f} to "
            f"{verdicts.score[index]:.2f}: it resembles {count:,} finding{'s' * int(count != 1)} "
            f"labelled {label}{features and f', and {features} weighed most'}"
        )
        yield {"reason": reason, "log_odds": round(change, 2)}


def _format_value(value: str | float | None) -> str:
    return f"{round(value, 2):.12g}" if isinstance(value, float) else value or "missing"
