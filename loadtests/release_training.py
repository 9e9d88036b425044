"""The `train` cases of `bench_release`. With the same seed, both versions hold out the same rows."""

from functools import partial
from pathlib import Path

import click

from flowsift.models.bundle import read_manifest
from flowsift.models.metrics_summary import MetricsSummary
from flowsift.models.store import ModelStore
from loadtests.large_file_generator import ResourceUsage, generate_jittered_tables, write_csv
from loadtests.release_trials import Case, CaseFactory, Installation, Workspace

UNSW = "unsw-nb15/UNSW_NB15_testing-set.csv.gz"
NSL_KDD = "nsl-kdd/KDDTrain+.txt.gz"
LARGE_ROW_COUNT = 1_000_000
WARM_UP_ROWS = 13_000  # enough to compile the kernels for large training sets


def get_jittered_file(workspace: Workspace, source: str, row_count: int) -> Path:
    def write_rows(path: Path) -> None:
        write_csv(generate_jittered_tables([workspace.data / source], row_count), path)

    return workspace.get_cached_file(f"{Path(source).parent}-{row_count}.csv", write_rows)


def get_model_name(installation: Installation) -> str:
    return f"train-{installation.output_directory.name}"


def train_model(path: Path, installation: Installation) -> ResourceUsage:
    return installation.run_command("train", path, "--name", get_model_name(installation))


def read_metrics(installation: Installation) -> MetricsSummary:
    metrics = read_manifest(ModelStore().resolve_model(f"{get_model_name(installation)}:latest").path).metrics
    assert metrics  # every case has a label column
    return metrics


def compare_metrics(baseline: Installation, current: Installation) -> str:
    """Format both versions' held-out metrics. Raise if accuracy is below the baseline's 95% interval."""
    old, new = read_metrics(baseline), read_metrics(current)
    if old.accuracy_interval and (new.accuracy or 0) < old.accuracy_interval[0]:
        raise click.ClickException(
            f"accuracy is {new.accuracy}; expected at least {old.accuracy_interval[0]}."
        )
    return (
        f"accuracy {old.accuracy:.2%} → {new.accuracy:.2%}, "
        f"macro-F1 {old.macro_f1:.3f} → {new.macro_f1:.3f}, "
        f"detection {old.detection_rate:.2%} → {new.detection_rate:.2%}, "
        f"false alarms {old.false_alarm_rate:.2%} → {new.false_alarm_rate:.2%}"
    )


def create_case(title: str, path: Path, workspace: Workspace, max_runs: int) -> Case:
    warm_up = partial(train_model, get_jittered_file(workspace, NSL_KDD, WARM_UP_ROWS))
    return Case(f"`train`, {title}", partial(train_model, path), compare_metrics, warm_up, max_runs)


def create_unsw_case(workspace: Workspace) -> Case:
    return create_case("UNSW-NB15", workspace.data / UNSW, workspace, max_runs=3)


def create_large_case(title: str, source: str, workspace: Workspace) -> Case:
    row_count = round(LARGE_ROW_COUNT * workspace.scale)
    path = get_jittered_file(workspace, source, row_count)
    return create_case(f"{row_count:,} rows of {title}", path, workspace, max_runs=1)


CASES: dict[str, CaseFactory] = {
    "train-unsw": create_unsw_case,
    "train-large-kdd": partial(create_large_case, "NSL-KDD", NSL_KDD),
    "train-large-unsw": partial(create_large_case, "UNSW-NB15", UNSW),
}
