"""What a peer server does with a request: features in NumPy, a peer engine, and the decision rule.

This module runs in the peers' environments, without flowsift.
"""

import json
import zlib
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from loadtests.peer_engines import LOADERS, load_novelty_predictor

ENGINE_TITLES = {"sklearn": "scikit-learn", "onnx": "ONNX Runtime", "onedal": "oneDAL"}
ZEEK_NUMBERS = (
    "id.resp_p orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes duration orig_bytes resp_bytes missed_bytes"
)
ZEEK_HISTORY_EVENTS = ("S", "h", "A", "D", "d", "F", "f", "R", "r", "Tt", "CcIiQqWwGg")


class CategoryCodes(dict):
    """Maps a category to its code, and computes each only once."""

    def __init__(self, name: str, hashes: list[int], spare_count: int) -> None:
        self._name, self._hashes, self._spare_count = name, hashes, spare_count

    def __missing__(self, category: Any) -> int:
        category_hash = zlib.crc32(self._normalize_category(category).encode())
        is_known = category_hash in self._hashes
        spare_code = len(self._hashes) + category_hash % self._spare_count
        return self.setdefault(category, self._hashes.index(category_hash) if is_known else spare_code)

    def _normalize_category(self, category: Any) -> str:
        if self._name == "port_group":
            return str(category) if category < 1024 else "registered" if category < 49152 else "dynamic"
        return category[:64] if self._name == "history" else ",".join(sorted(category.lower().split(",")))


@cache
def count_history_events(history: str) -> list[int]:
    return [sum(map(history[:64].count, letters)) for letters in ZEEK_HISTORY_EVENTS]


def compute_zeek_numbers(records: list[dict[str, Any]]) -> np.ndarray:
    fields = np.array([[record.get(name, 0) for record in records] for name in ZEEK_NUMBERS.split()], float)
    _, sent_packets, sent, received_packets, received, duration, sent_payload, received_payload, _ = fields
    packets, size = sent_packets + received_packets, sent + received
    numerators = np.array(
        [sent, received, sent_packets, sent, duration, size, sent_payload, received_payload]
    )
    denominators = np.array(
        [sent_packets, received_packets, packets, size, packets, duration, sent, received]
    )
    ratios = np.divide(numerators, denominators, out=np.zeros_like(numerators), where=denominators != 0)
    events = np.array([count_history_events(record.get("history", "")) for record in records])
    return np.hstack([fields.T, ratios.T, events], dtype=np.float32)


class PeerModel:
    def __init__(self, directory: Path, engine: str) -> None:
        self._encoding = encoding = json.loads((directory / "encoding.json").read_text())
        self._predict = LOADERS[engine](directory)
        self._predict_novelty = (directory / "novelty.npz").exists() and load_novelty_predictor(directory)
        self._get_numbers = itemgetter(*encoding["numbers"])
        self._codes = [
            ("id.resp_p" if name == "port_group" else name, CategoryCodes(name, hashes, spare_count))
            for name, hashes, spare_count in encoding["hashed_categories"]
        ]
        self._classes = [*encoding["classes"], "unknown"]

    def score_matrix(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the class indices and the scores."""
        probabilities = self._predict(X)
        scores = 1 - probabilities[:, 0].astype(float)
        labels = (probabilities[:, 1:].argmax(axis=1) + 1) * (scores >= 0.5)
        if self._predict_novelty:
            scores, novelty = scores.round(6), self._predict_novelty(X)
            interaction = self._encoding["novelty_interaction"]
            scores = 1 - (1 - scores) * (1 - novelty) / (1 + (interaction - 1) * scores * novelty)
            labels[(labels == 0) & (scores >= 0.5)] = len(self._classes) - 1
        return labels, scores.round(6)

    def score_records(self, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if self._encoding["layout"] == "zeek":
            numbers = compute_zeek_numbers(records)
        else:
            numbers = np.array(list(map(self._get_numbers, records)), np.float32)
        codes = [[codes[record.get(key, "")] for record in records] for key, codes in self._codes]
        labels, scores = self.score_matrix(np.hstack([numbers, np.array(codes, np.float32).T]))
        return [
            {"label": self._classes[label], "attack": label > 0, "score": score}
            for label, score in zip(labels.tolist(), scores.tolist(), strict=True)
        ]


load_peer_model = cache(PeerModel)
