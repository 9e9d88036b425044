"""The model manifest. Its serialised field names are keys of the stored format."""

from dataclasses import replace
from typing import Annotated, Any

import msgspec

from flowsift.features.encoder import FeatureEncoder
from flowsift.layouts import generic
from flowsift.layouts.registry import LAYOUTS
from flowsift.models.drift import DriftReference
from flowsift.models.metrics_summary import MetricsSummary
from flowsift.models.refinement import ScoreRefinement
from flowsift.models.score_calibration import ScoreCalibration
from flowsift.models.training_sketch import TrainingSketch
from flowsift.schema.class_names import ClassMode
from flowsift.schema.fields import Field
from flowsift.schema.layout import Layout

BUNDLE_FORMAT = 3  # the latest that this release reads


class StoredLayout(msgspec.Struct, frozen=True):
    """A known layout's name and the fields that the model needs. For a generic table, the whole layout."""

    name: str
    fields: tuple[Field, ...]
    identifiers: tuple[Field, ...]
    labels: tuple[Field, ...]
    benign: tuple[str, ...]
    roles: dict[str, Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]]
    sparse: bool
    meter: str = ""

    @classmethod
    def from_layout(cls, layout: Layout) -> StoredLayout:
        return cls(*(getattr(layout, name) for name in cls.__struct_fields__))

    def to_layout(self) -> Layout:
        if self.name == generic.LAYOUT_NAME:
            return Layout(
                title="table", rules=generic.infer_rules(self.fields), **msgspec.structs.asdict(self)
            )
        # Use the current declaration, so that a stored model accepts column aliases added later.
        known = LAYOUTS[self.name]
        fields = tuple(known.column_index.fields_by_name[field.name] for field in self.fields)
        return replace(known, fields=fields, labels=self.labels, benign=self.benign, meter=self.meter)


class Provenance(msgspec.Struct, kw_only=True):
    files: list[str] = []
    flow_count: int = msgspec.field(default=0, name="flows")  # valid flows read
    rejected_count: int = msgspec.field(default=0, name="rejected")
    row_count: int = msgspec.field(default=0, name="rows_used")  # distinct rows within the memory budget
    # The distinct rows that the stored model was fitted on.
    label_counts: dict[str, int] = msgspec.field(default_factory=dict, name="labels")  # by class
    unlabelled_count: int = msgspec.field(default=0, name="unlabelled")
    excluded_columns: dict[str, str] = msgspec.field(default_factory=dict, name="left_out")  # with reasons
    seed: int = 0
    parameters: dict[str, Any] = {}
    validation: str = ""  # how `metrics` was measured, or why it was not
    pool_alert_share: float | None = None
    max_false_alarms: float | None = None
    notes: list[str] = []
    versions: dict[str, str] = {}


class Manifest(msgspec.Struct, kw_only=True):
    format: int = 1  # the earliest format that can hold the model
    method: str
    description: str = ""
    layout: StoredLayout
    classes: tuple[str, ...]  # benign first
    class_mode: ClassMode = "family"
    threshold: Annotated[float, msgspec.Meta(ge=0)] = 0.5
    encoder: FeatureEncoder
    metrics: MetricsSummary | None = None  # None: not estimated
    provenance: Provenance = msgspec.field(default_factory=Provenance)
    drift: DriftReference | None = None
    training_sketch: TrainingSketch | None = None  # None in models of release 0.1.0
    refinement: ScoreRefinement | None = None  # in a model of findings; needs format 2
    # Verdicts do not depend on it, so a release that ignores it reads the model correctly.
    calibration: ScoreCalibration | None = None
    ensemble: dict[str, Any] = {}
    arrays_sha256: str = ""
