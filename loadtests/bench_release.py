"""Time this checkout against a git revision on the same inputs: `python -m loadtests.bench_release DATA`.

The revision's environment and the generated inputs are kept under results/.
"""

import shutil
import statistics
from pathlib import Path

import click

from flowsift.runtime.cpu_limits import get_cpu_limit
from loadtests import release_scoring, release_training
from loadtests.release_trials import RELEASE, Case, Installation, get_median_usage, open_workspace
from loadtests.tables import describe_hardware, format_markdown_table

CASES = release_scoring.CASES | release_training.CASES


def run_case(case: Case, baseline: Installation, current: Installation, run_count: int) -> list[str]:
    for installation in (baseline, current):
        shutil.rmtree(installation.output_directory, ignore_errors=True)
        installation.output_directory.mkdir()
        case.warm_up(installation)
    runs = [(case.run(baseline), case.run(current)) for _ in range(min(run_count, case.max_runs))]
    ratios = [old.seconds / new.seconds for old, new in runs]
    spread = f" ({min(ratios):.1f} to {max(ratios):.1f})" if len(runs) > 1 else ""
    return [
        case.title,
        *(str(get_median_usage(usages)) for usages in zip(*runs, strict=True)),
        f"{statistics.median(ratios):.1f}x{spread}",
        case.compare(baseline, current),
    ]


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--revision", default=RELEASE, show_default=True)
@click.option("--case", "case_names", multiple=True, type=click.Choice(list(CASES)), help="Repeatable.")
@click.option("--runs", "run_count", default=3, show_default=True, type=click.IntRange(1), help="At most.")
@click.option("--scale", default=1.0, show_default=True, help="A factor of the row counts.")
def main(data: Path, revision: str, case_names: tuple[str, ...], run_count: int, scale: float) -> None:
    with open_workspace(data, revision, scale) as workspace:
        baseline, current = workspace.baseline, workspace.current
        rows = [
            run_case(CASES[name](workspace), baseline, current, run_count) for name in case_names or CASES
        ]
    click.echo(format_markdown_table(["case", revision, current.name, "speed-up", "results"], rows))
    click.echo(f"\n{get_cpu_limit()} cores of {describe_hardware('pyarrow', 'numba')}")


if __name__ == "__main__":
    main()
