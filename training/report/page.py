"""The data model of a report. Every string is plain text, never markup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SummaryMetrics:
    """Headline numbers, each as (name, value, remark)."""

    metrics: Sequence[tuple[str, str, str]]


@dataclass(frozen=True)
class ReportTable:
    """The first `label_column_count` columns identify a row. `groups` are (title, width) column groups."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    label_column_count: int = 1
    groups: Sequence[tuple[str, int]] = ()

    @property
    def lines(self) -> list[Sequence[str]]:
        """Every line as plain cells, with each group's title over each of its columns."""
        group_titles = [title for title, width in self.groups for _ in range(width)]
        return [*([group_titles] if group_titles else []), self.header, *self.rows]


@dataclass(frozen=True)
class Notes:
    items: Sequence[str]


@dataclass(frozen=True)
class LineSeries:
    """Lines of one `family` share a colour. `spread` is drawn as a band to either side."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    spread: Sequence[float] | None = None
    family: str = ""
    dashed: bool = False


@dataclass(frozen=True)
class LearningCurves:
    """A fraction, such as accuracy, against a number of rows."""

    title: str
    lines: Sequence[LineSeries]
    x_label: str = "labels"
    y_label: str = "accuracy"


@dataclass(frozen=True)
class RocCurves:
    """`curves` maps names to ScoreHistogram.compute_roc(); `operating_point` marks the model's threshold."""

    title: str
    curves: Mapping[str, Mapping[str, Any]]
    operating_point: tuple[float, float] | None = None


@dataclass(frozen=True)
class ConfusionMatrixBlock:
    title: str
    classes: Sequence[str]
    counts: Sequence[Sequence[int]]


ReportBlock = SummaryMetrics | ReportTable | Notes | LearningCurves | RocCurves | ConfusionMatrixBlock


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[ReportBlock]
    text: str = ""


@dataclass(frozen=True)
class Page:
    title: str
    text: str
    sections: Sequence[Section]
