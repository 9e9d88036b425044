"""An experiment's results as a report, and as JSON."""

import re
from pathlib import Path
from typing import BinaryIO

import msgspec

from flowsift.runtime.overwrite import open_output
from training.experiments.report_sections import ROW_KEY_FIELDS
from training.experiments.results import TrialResultSet
from training.experiments.runner import get_library_versions
from training.experiments.specification import Experiment, ExperimentScale
from training.report.page import Notes, Page, ReportTable, Section

QUICK_RUN_NOTICE = "This was a quick run on tiny samples: its figures mean nothing. "
TERM_DEFINITIONS = (
    "± is the standard deviation over seeds or folds.",
    "Leak-free: identifiers are not features, exact duplicates are dropped, rows with equal features stay on "
    "one side of a split, and whatever is fitted sees training rows only.",
    "Labels are those that a method saw, an oracle's answers included.",
)


def build_experiment_page(experiment: Experiment, scale: ExperimentScale, results: TrialResultSet) -> Page:
    sections = list(experiment.build_sections(results))
    if deviations := experiment.list_deviations(scale):
        sections.append(Section("Choices and deviations", [Notes(deviations)]))
    software = ", ".join(f"{name} {version}" for name, version in get_library_versions().items())
    sections.append(Section("Terms", [Notes([*TERM_DEFINITIONS, f"Software: {software}."])]))
    return Page(
        experiment.title,
        (QUICK_RUN_NOTICE if scale is ExperimentScale.QUICK else "") + experiment.description,
        sections,
    )


def is_experiment_json(file: BinaryIO) -> bool:
    return re.match(rb'\{"experiment":"[^"]+","scale":', file.read(200)) is not None


def write_json(
    path: Path, name: str, experiment: Experiment, scale: ExperimentScale, results: TrialResultSet, page: Page
) -> None:
    document = {
        "experiment": name,
        "scale": scale,
        "versions": get_library_versions(),
        "deviations": experiment.list_deviations(scale),
        "published": [
            {**dict(zip(ROW_KEY_FIELDS, key, strict=True)), "labels": paper.labels, "metrics": paper.metrics}
            for key, paper in experiment.published.items()
        ],
        "tables": [
            {"title": section.title, "lines": block.lines}
            for section in page.sections
            for block in section.blocks
            if isinstance(block, ReportTable)
        ],
        "results": results.items,
    }
    with open_output(path, is_experiment_json) as file:
        file.write(msgspec.json.encode(document))
