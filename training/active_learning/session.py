"""The entry point of active learning: read the logs and labels once, then select flows in rounds."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from flowsift.labels.generic_queues import resolve_label_options
from flowsift.labels.label_set import read_labels
from flowsift.labels.queue import QueueRow
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.row_errors import RowErrorReporter
from flowsift.runtime.progress import track_progress
from flowsift.schema.class_names import ClassMode, resolve_class_name
from flowsift.schema.label_words import BENIGN, UNLABELLED
from training.active_learning.candidates import CandidateBatch, CandidateReader
from training.active_learning.export import build_queue_rows
from training.active_learning.pool import CandidatePool, build_candidate_pool, draw_audit_sample

# Lazy, so that audits and invalid input do not import scikit-learn.
lazy from training.active_learning.learner import ActiveLearner

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LabellingRequest:
    files: Sequence[str]  # the candidate flows; their label columns are never read
    labelled_files: Sequence[str] = ()  # flows whose label columns are used
    label_files: Sequence[str] = ()  # earlier queues and incident lists
    label_options: LabelOptions = field(default_factory=LabelOptions)
    class_mode: ClassMode = "family"
    method: str = "auto"  # or "entropy-dt"
    audit_size: int = 0  # if positive, sample this many flows at random, without predictions
    seed: int = 0
    cluster: str | None = None  # the address of a Dask scheduler


class LabellingSession:
    """Holds a bounded sample of the request's flows. `class_names` lists the labels used so far."""

    def __init__(self, request: LabellingRequest) -> None:
        self._request = request
        self._assigner = read_labels(request.label_files).create_assigner(request.class_mode)
        self._learner: ActiveLearner | None = None
        self._audit_rows: list[QueueRow] = []
        logger.info("Reading flows")
        if request.audit_size:
            label_set = self._assigner.label_set
            sample = draw_audit_sample(self._read_batches(), label_set, request.audit_size, request.seed)
            self._audit_rows = build_queue_rows(sample, {}, audit=True)
            labels = {rule.label for rule in label_set.rules}
        else:
            pool = build_candidate_pool(self._read_batches(), request.seed)
            self._learner = ActiveLearner(pool, request.method, request.seed)
            labels = set(pool.candidates["label"])
            _log_pool(pool)
        self.class_names = sorted(labels - {UNLABELLED})
        for warning in self._assigner.list_warnings():
            logger.warning(warning)

    def select_queries(self, count: int, answers: Mapping[int, str] = frozendict()) -> list[QueueRow]:
        """Return up to `count` flows to label. `answers` maps fingerprints to this session's labels."""
        if not self._learner:
            queries, self._audit_rows = self._audit_rows[:count], self._audit_rows[count:]
            return queries
        layout, class_mode = self._learner.pool.candidates.layout, self._request.class_mode
        labels = {key: resolve_class_name(label, layout, class_mode) for key, label in answers.items()}
        with track_progress("Selecting flows"):
            return self._learner.select_next_batch(count, labels)

    def _read_batches(self) -> Iterator[CandidateBatch]:
        request = self._request
        labelled_files = () if request.audit_size else request.labelled_files
        reader = CandidateReader(
            request.files,
            labelled_files,
            resolve_label_options(request.label_options, request.files, self._assigner.label_set.rules, None),
            cluster=request.cluster,
            include_embedded=not request.audit_size,
        )
        with track_progress("Reading flows"):
            yield from reader.read_batches(self._assigner, RowErrorReporter())


def format_label_counts(labels: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in Counter(labels).most_common() if name)


def _log_pool(pool: CandidatePool) -> None:
    labels = pool.candidates["label"]
    logger.info(
        f"Flows: {pool.flow_count:,}. Distinct labelled flows: {format_label_counts(labels) or 'none'}."
    )
    if len(class_names := set(labels) - {UNLABELLED}) == 1:
        missing_class = "an attack" if BENIGN in class_names else "a benign flow"
        logger.info(
            f"Predictions start once {missing_class} is labelled; until then, flows are selected for "
            "diversity."
        )
