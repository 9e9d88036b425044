"""The result of evaluating a model. The serialised names are keys of `flowsift evaluate --json`."""

import msgspec

from flowsift.models.metrics_summary import MetricsSummary
from flowsift.schema.class_names import ClassMode


class RocCurve(msgspec.Struct, frozen=True):
    auc: float
    false_alarm_rate: list[float]
    detection_rate: list[float]


class ClassAlertRate(msgspec.Struct, frozen=True):
    flow_count: int = msgspec.field(name="flows")
    alert_rate: float | None


class SeverityMetrics(msgspec.Struct, frozen=True):
    flow_count: int = msgspec.field(name="flows")
    precision: float | None  # the fraction that are attacks


class Evaluation(MetricsSummary, frozen=True, kw_only=True):
    model: str
    threshold: float
    files: list[str]
    trained_on: list[str]  # the files that contain training flows
    compared_as: ClassMode
    roc: RocCurve | None
    alert_rate_by_class: dict[str, ClassAlertRate]  # before a binary comparison merges the attack classes
    by_severity: dict[str, SeverityMetrics] = msgspec.field(default_factory=dict)  # of the flows that alerted
    unseen_classes: list[str]
    unlabelled_count: int = msgspec.field(name="unlabelled")
    skipped_count: int = msgspec.field(name="skipped")
    rejected_count: int = msgspec.field(name="rejected")
