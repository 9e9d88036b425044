"""The declaration of an experiment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from training.experiments.datasets import DatasetSpec
from training.experiments.results import TrialResult, TrialResultSet
from training.report.page import Section

# A functools.partial of a module-level function, called with the data directory. Its arguments hold every
# setting, including the seed, because they form the trial's checkpoint key.
Trial = Callable[[Path], Iterable[TrialResult]]


class ExperimentScale(StrEnum):
    QUICK = "quick"  # a smoke test on tiny samples
    USUAL = "usual"  # every step of the protocol, with rows capped to take minutes
    UNCAPPED = "uncapped"  # every row

    def select_value[T](self, quick: T, usual: T) -> T:
        return quick if self is ExperimentScale.QUICK else usual

    def select_row_limit(self, quick: int, usual: int) -> int | None:
        return None if self is ExperimentScale.UNCAPPED else self.select_value(quick, usual)


@dataclass(frozen=True)
class PublishedMetrics:
    """A paper's metrics for one result row, as fractions."""

    metrics: Mapping[str, float]
    labels: int | None = None


@dataclass(frozen=True)
class Experiment:
    title: str
    description: str
    sources: Sequence[DatasetSpec]  # every file that a trial reads
    generate_trials: Callable[[ExperimentScale], Iterable[Trial]]
    build_sections: Callable[[TrialResultSet], Iterable[Section]]
    list_deviations: Callable[[ExperimentScale], Sequence[str]] = lambda scale: ()
    # By (data set, setting, method).
    published: Mapping[tuple[str, str, str], PublishedMetrics] = field(default_factory=dict)


def format_row_limit_note(row_limit: int | None, subject: str) -> list[str]:
    """Describe a row limit as a deviation from the paper; empty if there is no limit."""
    return (
        []
        if row_limit is None
        else [f"To save time, {subject} is a random sample of at most {row_limit:,} rows."]
    )
