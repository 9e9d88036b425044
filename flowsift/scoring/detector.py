"""Load a stored model and score flow batches. The command line, the service and Python all use this."""

from collections.abc import Iterable, Mapping
from typing import Any, overload

import numpy as np

from flowsift.engine import Engine
from flowsift.errors import FlowsiftError
from flowsift.features.extraction import extract_features
from flowsift.layouts import canonical
from flowsift.models.bundle import Bundle
from flowsift.models.model_layout import restore_model_layout
from flowsift.models.store import ModelStore
from flowsift.schema.batch import FlowBatch
from flowsift.schema.class_names import UNKNOWN
from flowsift.scoring.batch_reader import ArrowStream, BatchReader
from flowsift.scoring.reasons import Explainer
from flowsift.scoring.serialization import to_verdict_records
from flowsift.scoring.verdicts import NO_VERDICT, VerdictBatch, classify_rows
lazy from flowsift.scoring.canonical_reader import CanonicalReader

type Record = Mapping[str, Any]

PARTIAL_CONNECTION_ERROR = (
    "the batch lacks one direction or the first record of this connection, so it is not scored as benign; "
    "send all of its records together, or use `flowsift score` on the files"
)


class Detector:
    """A stored model, ready to score. Thread-safe."""

    def __init__(self, bundle: Bundle, tag: str) -> None:
        self.bundle = bundle
        self.tag = tag
        self.manifest = bundle.manifest
        self.layout = restore_model_layout(self.manifest)
        self.encoder = self.manifest.encoder
        self.engine = Engine(bundle.ensemble)
        self.classes = (*self.manifest.classes, UNKNOWN)
        self.is_canonical = self.layout.name == canonical.LAYOUT.name
        self.reader = CanonicalReader(self.layout) if self.is_canonical else BatchReader(self.layout)
        self._explainer = Explainer(self.engine, self.encoder.names)

    @classmethod
    def load(cls, model: str, store: ModelStore | None = None) -> Detector:
        stored = (store or ModelStore()).resolve_model(model)
        return cls(stored.read_bundle(), stored.tag)

    def __reduce__(self) -> tuple[type, tuple[Bundle, str]]:
        """Pickle the bundle, so that cluster workers need no access to the store."""
        return Detector, (self.bundle, self.tag)

    @overload
    def score(self, flows: Record) -> dict[str, Any]: ...
    @overload
    def score(self, flows: ArrowStream | Iterable[Record]) -> list[dict[str, Any]]: ...
    def score(self, flows: Any) -> Any:
        """Return the verdict of a record, or the verdicts of an Arrow table, a data frame or records."""
        if isinstance(flows, Mapping):
            verdicts = to_verdict_records(self.score_batch(self.reader.read_records([flows])))
            if len(verdicts) != 1:
                raise FlowsiftError(f"flows is one record with {len(verdicts)} flows; pass it in a list")
            return verdicts[0]
        return to_verdict_records(self.score_batch(self.reader.read_object(flows)))

    def score_batch(self, flows: FlowBatch, threads: int | None = None) -> VerdictBatch:
        matrix, threshold = self.encoder.transform(extract_features(flows)), self.manifest.threshold
        refinement = self.manifest.refinement
        if flows.errors or flows.skipped:
            rows = flows.valid_rows
            label, score = np.full(len(flows), NO_VERDICT), np.full(len(flows), np.nan)
            label[rows], score[rows] = classify_rows(
                self.engine, matrix[rows], threshold, threads, refinement
            )
        else:
            label, score = classify_rows(self.engine, matrix, threshold, threads, refinement)
        if flows.is_partial is not None:
            is_undecided = flows.is_partial & (label == 0)
            flows.reject_rows(is_undecided, PARTIAL_CONNECTION_ERROR)
            label[is_undecided], score[is_undecided] = NO_VERDICT, np.nan
        return VerdictBatch(
            self.tag, self.classes, label, score, flows, matrix, self._explainer, self.manifest.calibration
        )


def load_detector(model: str) -> Detector:
    """Load `NAME` or `NAME:VERSION` from the model store. Exported as `flowsift.load`."""
    return Detector.load(model)
