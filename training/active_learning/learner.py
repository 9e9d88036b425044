"""Select batches of queries from a candidate pool, using all labels given so far."""

from collections.abc import Mapping

import numpy as np

from flowsift.features.encoder import FeatureEncoder
from flowsift.labels.queue import QueueRow
from flowsift.layouts import finding
from flowsift.schema.class_indices import UNLABELLED_INDEX
from flowsift.schema.label_words import UNLABELLED
from training.active_learning.export import build_queue_rows
from training.active_learning.near_duplicates import NearDuplicateIndex
from training.active_learning.pool import CandidatePool
from training.active_learning.query_strategy import QueryBatch, select_queries
from training.methods import registry

MIN_PRIORITY = 0.01


class ActiveLearner:
    def __init__(self, pool: CandidatePool, method: str, seed: int) -> None:
        self.pool, self.method, self.seed = pool, method, seed
        encoder = FeatureEncoder.fit(pool.candidates.features)
        self._matrix, self._categorical = encoder.transform(pool.candidates.features), encoder.categorical
        # A label is most informative where it can change the top of a ranking.
        self._priorities = (
            self._matrix[:, encoder.names.index(finding.BUILTIN_SCORE)].clip(MIN_PRIORITY)
            if pool.candidates.layout.name == finding.LAYOUT.name and finding.BUILTIN_SCORE in encoder.names
            else np.ones(len(self._matrix))
        )

    def select_next_batch(self, count: int, answers: Mapping[int, str]) -> list[QueueRow]:
        """`answers` maps fingerprints to labels given since the pool was read; "" marks a skipped flow."""
        candidates = self.pool.candidates
        labels, is_asked, fingerprints = (
            candidates["label"],
            candidates["asked"].copy(),
            candidates["fingerprint"],
        )
        for fingerprint, label in answers.items():
            labels[fingerprints == fingerprint], is_asked[fingerprints == fingerprint] = label, True
        is_labelled = labels != UNLABELLED
        class_names, y = np.unique(labels[is_labelled]), np.full(len(labels), UNLABELLED_INDEX)
        y[is_labelled] = class_names.searchsorted(labels[is_labelled])
        by_entropy = self.method == "entropy-dt" and len(class_names) > 1
        # `select_queries` itself excludes near-duplicates of labelled rows.
        indices = np.flatnonzero(
            is_labelled
            | ~self._find_near_duplicates(is_asked | is_labelled if by_entropy else is_asked & ~is_labelled)
        )
        X, y, weights = self._matrix[indices], y[indices], self.pool.weights[indices]
        if by_entropy:
            queries = self._select_by_entropy(X, y, weights, count)
        else:
            seed = self.seed + int((is_asked | is_labelled).sum())
            queries = select_queries(
                X,
                y,
                count,
                categorical=self._categorical,
                counts=weights,
                priorities=self._priorities[indices],
                seed=seed,
            )
        suggestion_columns = {
            "guess": np.append(class_names, "")[queries.predicted_class].tolist(),
            "confidence": queries.confidence.astype(float).round(2).tolist(),
            "why": queries.reason.tolist(),
            "similar": queries.similar_count.tolist(),
        }
        return build_queue_rows(candidates.take(indices[queries.rows]), suggestion_columns)

    def _find_near_duplicates(self, mask: np.ndarray) -> np.ndarray:
        return (
            NearDuplicateIndex(self._matrix[mask], self._categorical).contains_rows(self._matrix)
            if mask.any()
            else mask
        )

    def _select_by_entropy(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, count: int) -> QueryBatch:
        # Request twice `count`, because near-duplicates are dropped.
        parameters = {"questions": 2 * count, "categorical": self._categorical, "random_state": self.seed}
        tree = registry.make_estimator("entropy-dt", **parameters).fit(X, y)
        duplicate_index, selected = NearDuplicateIndex(X[:0], self._categorical), list[int]()
        for row in tree.questions_:
            if len(selected) < count and not duplicate_index.contains_rows(X[[row]])[0]:
                selected.append(row)
                duplicate_index = NearDuplicateIndex(X[selected], self._categorical)
        indices = np.array(selected, int)
        probabilities = tree.predict_proba(X[indices]) if selected else np.empty((0, 2))
        reasons, similar_counts = np.full(len(indices), "uncertain"), weights[indices].round().astype(int)
        return QueryBatch(
            indices,
            tree.classes_[probabilities.argmax(axis=1)],
            probabilities.max(axis=1),
            reasons,
            similar_counts,
        )
