"""The severity of an attack verdict: how probable the attack is, and whether its destination answered."""

import numpy as np

from flowsift.schema.batch import FlowBatch
from flowsift.schema.layout_rules import match_values
from flowsift.scoring.verdicts import VerdictBatch

SEVERITY_NAMES = ("Low", "Medium", "High")
MIN_MEDIUM_PROBABILITY = 0.7
MIN_HIGH_PROBABILITY = 0.9


def compute_severity_levels(verdicts: VerdictBatch, rows: np.ndarray) -> np.ndarray:
    """Return an index into SEVERITY_NAMES for each of `rows`, which must have attack verdicts.

    Scans and floods are most of the confident verdicts, so confidence alone would make nearly all of them
    high. High also requires a known attack class and a destination that answered.
    """
    probabilities = verdicts.compute_probabilities(rows)
    is_high = (probabilities >= MIN_HIGH_PROBABILITY) & (verdicts.label[rows] < len(verdicts.classes) - 1)
    is_high &= ~_find_unanswered_flows(verdicts.flows)[rows]
    return (probabilities >= MIN_MEDIUM_PROBABILITY).astype(np.intp) + is_high


def _find_unanswered_flows(flows: FlowBatch) -> np.ndarray:
    """Return a mask of the flows that were rejected or got no reply. A missing value is no evidence."""
    numbers, texts = flows.get_field_values()
    is_unanswered = np.zeros(len(flows), bool)
    for name in flows.layout.reply_counters:
        is_unanswered |= numbers[name] == 0
    for name, states in flows.layout.unanswered_states.items():
        is_unanswered |= match_values(texts[name], *states)
    return is_unanswered
