"""The `score` cases of `bench_release`. Both versions use one default model that the baseline trained."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import numpy as np
import pyarrow.parquet

from flowsift.models.store import ModelStore
from loadtests.large_file_generator import ResourceUsage
from loadtests.release_trials import Case, CaseFactory, Installation, Workspace
from loadtests.zeek_log_generator import CAPTURES, write_zeek_log

MODEL_NAME = "zeek"
ROW_COUNT = 5_000_000
WARM_UP_ROWS = 100_000
SCORE_TOLERANCE = 2e-6  # scores have six decimals


def get_zeek_log(workspace: Workspace, row_count: int, is_json: bool) -> Path:
    name = f"conn-{row_count}.{'json' if is_json else 'log'}"
    return workspace.get_cached_file(name, partial(write_zeek_log, workspace.data, row_count, is_json))


def import_model(
    workspace: Workspace, name: str = MODEL_NAME, logs: Sequence[Path] = (), *options: str
) -> None:
    """Add a model to the store. Unless it is cached, the baseline trains it on `logs` or CAPTURES."""
    baseline = workspace.baseline

    def train_and_export(path: Path) -> None:
        sources = logs or [workspace.data / capture for capture in CAPTURES]
        baseline.run_command("train", *sources, "--name", name, *options)
        baseline.run_command("models", "export", name, path)

    archive = workspace.get_cached_file(f"{name}-{baseline.name}.bentomodel", train_and_export)
    if name not in ModelStore().list_names():
        baseline.run_command("models", "import", archive)


def compare_verdicts(expected_path: Path, actual_path: Path) -> str:
    expected, actual = map(pyarrow.parquet.read_table, (expected_path, actual_path))
    np.testing.assert_allclose(actual["score"], expected["score"], rtol=0, atol=SCORE_TOLERANCE)
    for name in set(expected.column_names) - {"score"}:
        if not actual[name].equals(expected[name]):
            raise click.ClickException(f"The column {name} of {actual_path} differs from {expected_path}'s.")
    return f"equal verdicts, {np.mean(actual['attack']):.0%} attacks"


def compare_alerts(expected_path: Path, actual_path: Path) -> str:
    """Alerts merge the flows of one block, so they are compared by flow count per source and class."""
    expected, actual = map(_count_alerted_flows, (expected_path, actual_path))
    if actual != expected:
        raise click.ClickException(f"{actual_path} alerts on other flows than {expected_path}.")
    return f"alerts on the same {actual.total():,} flows"


def _count_alerted_flows(path: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    for event in map(json.loads, path.read_bytes().splitlines()):
        counts[event["finding_info"]["title"]] += event["count"]
    return counts


@dataclass(frozen=True)
class ScoringCase:
    is_json: bool
    has_alerts: bool

    @property
    def output_name(self) -> str:
        return "alerts.jsonl" if self.has_alerts else "verdicts.parquet"

    @property
    def options(self) -> list[str]:
        return ["--alerts", "ocsf"] if self.has_alerts else []

    def format_title(self, row_count: int) -> str:
        command = "score --alerts" if self.has_alerts else "score"
        return f"`{command}`, {row_count:,} Zeek flows as {'JSON' if self.is_json else 'TSV'}"

    def compare_outputs(self, expected_path: Path, actual_path: Path) -> str:
        return (compare_alerts if self.has_alerts else compare_verdicts)(expected_path, actual_path)

    def create_case(self, workspace: Workspace) -> Case:
        row_count = round(ROW_COUNT * workspace.scale)
        import_model(workspace)

        def score_log(log: Path, installation: Installation) -> ResourceUsage:
            (output := installation.output_directory / self.output_name).unlink(missing_ok=True)
            return installation.run_command(
                "score", log, "--model", MODEL_NAME, "--output", output, *self.options
            )

        return Case(
            self.format_title(row_count),
            partial(score_log, get_zeek_log(workspace, row_count, self.is_json)),
            lambda *both: self.compare_outputs(*(each.output_directory / self.output_name for each in both)),
            partial(score_log, get_zeek_log(workspace, WARM_UP_ROWS, self.is_json)),
            max_runs=1 if self.has_alerts else 2,
        )


CASES_BY_NAME = frozendict(
    {
        "score-tsv": ScoringCase(is_json=False, has_alerts=False),
        "score-json": ScoringCase(is_json=True, has_alerts=False),
        "alerts-tsv": ScoringCase(is_json=False, has_alerts=True),
        "alerts-json": ScoringCase(is_json=True, has_alerts=True),
    }
)
CASES: frozendict[str, CaseFactory] = frozendict(
    {name: case.create_case for name, case in CASES_BY_NAME.items()}
)
