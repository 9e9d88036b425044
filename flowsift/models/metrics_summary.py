"""The metrics that a manifest stores. The serialised names are keys of format 1 and of `--json` output.

An undefined metric, such as a detection rate without attacks, is None and never NaN.
"""

import msgspec

type Interval = tuple[float, float]  # 95% confidence


class ClassMetrics(msgspec.Struct, frozen=True):
    flow_count: int = msgspec.field(name="flows")
    predicted_count: int = msgspec.field(name="predicted")
    precision: float | None
    recall: float | None
    f1: float | None
    alert_rate: float | None  # the fraction predicted as any attack class


class ConfusionCounts(msgspec.Struct, frozen=True):
    classes: list[str]  # benign first
    counts: list[list[int]]  # indexed by true class, then by predicted class


class MetricsSummary(msgspec.Struct, frozen=True, kw_only=True):
    flow_count: int = msgspec.field(name="flows")
    benign_count: int = msgspec.field(name="benign_flows")
    attack_count: int = msgspec.field(name="attack_flows")
    accuracy: float | None
    accuracy_interval: Interval | None
    binary_accuracy: float | None
    macro_f1: float | None
    mcc: float | None
    detection_rate: float | None
    detection_rate_interval: Interval | None
    false_alarm_rate: float | None
    false_alarm_rate_interval: Interval | None
    false_alarms_per_10000: float | None
    alert_precision: float | None
    per_class: dict[str, ClassMetrics]
    confusion: ConfusionCounts
    calibration_error: float | None = None  # of the calibrated probability, or else of the score
