"""The models in use, and how far the stored flows or findings have drifted from their training data."""

import time
from functools import lru_cache

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel, Field

from flowsift.connections.conversion import build_canonical_batch
from flowsift.errors import FlowsiftError
from flowsift.features.extraction import extract_features
from flowsift.flow_store.queries import FlowReader
from flowsift.layouts import canonical
from flowsift.models.bundle import read_manifest
from flowsift.models.drift import read_reference
from flowsift.models.manifest import Manifest
from flowsift.models.model_layout import restore_model_layout
from flowsift.models.store import ModelStore
from flowsift.readers.arrow import read_table
from flowsift.triage.database import Database
from flowsift.triage.findings import build_finding_table
from flowsift.triage.manifest import get_detector_status
from flowsift.triage.tables import finding_documents, findings

MIN_ROW_COUNT = 200  # with fewer rows, sampling noise alone gives a large index
MAX_FINDING_COUNT = 2000
MAX_FLOW_COUNT = 50_000
MAX_FEATURE_COUNT = 3
MODERATE_DRIFT_INDEX, LARGE_DRIFT_INDEX = 0.1, 0.25
CACHE_SECONDS = 60  # the Status page polls


class Drift(BaseModel):
    row_count: int
    features: dict[str, float] = Field(
        description="The largest population stability indices. Empty if there are too few rows."
    )

    @property
    def level(self) -> str:
        index = max(self.features.values(), default=0)
        return "large" if index > LARGE_DRIFT_INDEX else "some" if index >= MODERATE_DRIFT_INDEX else "no"


class ModelInUse(BaseModel):
    tag: str
    drift: Drift | None = None
    error: str | None = None


def list_tags_in_use(database: Database) -> list[str]:
    with database.read() as connection:
        status = get_detector_status(connection)
    return ((status and status.details) or {}).get("models", [])


def describe_model(tag: str, database: Database, reader: FlowReader) -> ModelInUse:
    try:
        drift = _measure_cached_drift(tag, database, reader, time.monotonic() // CACHE_SECONDS)
    except FlowsiftError as error:
        return ModelInUse(tag=tag, error=str(error))
    return ModelInUse(tag=tag, drift=drift)


@lru_cache(16)
def _measure_cached_drift(tag: str, database: Database, reader: FlowReader, _period: float) -> Drift | None:
    return _measure_drift(read_manifest(ModelStore().resolve_model(tag).path), database, reader)


def _measure_drift(manifest: Manifest, database: Database, reader: FlowReader) -> Drift | None:
    """Return None for a model of a source's own features, which the flow store does not keep."""
    layout, reference = restore_model_layout(manifest), read_reference(manifest.drift)
    if not reference or not (manifest.refinement or layout.name == canonical.LAYOUT.name):
        return None
    if manifest.refinement:
        query = sa.select(finding_documents.c.document).join_from(findings, finding_documents)
        query = query.where(findings.c.is_open).order_by(findings.c.id)  # ids are hashes: a random sample
        with database.read() as connection:
            table = build_finding_table(connection.scalars(query.limit(MAX_FINDING_COUNT)).all())
    else:
        table = reader.read_latest_flows(MAX_FLOW_COUNT)
    if len(table) < MIN_ROW_COUNT:
        return Drift(row_count=len(table), features={})
    if manifest.refinement:
        batch = read_table(table, layout)
    else:
        batch = build_canonical_batch(table.combine_chunks().to_batches()[0], layout, {}, {})
    matrix = manifest.encoder.transform(extract_features(batch))[batch.valid_rows]
    *indices, _ = reference.compute_drift(reference.count_bins(matrix, np.zeros(len(matrix))))
    ranked = sorted(zip(manifest.encoder.names, indices, strict=True), key=lambda item: -item[1])
    return Drift(row_count=len(matrix), features=dict(ranked[:MAX_FEATURE_COUNT]))
