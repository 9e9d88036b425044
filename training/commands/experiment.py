"""`flowsift experiment`."""

from pathlib import Path

import click

from flowsift.cli import options
from flowsift.cli.output import print_message
from flowsift.runtime.cpu_limits import get_cpu_limit
from flowsift.runtime.overwrite import check_replaceable
from flowsift.runtime.text import format_table
from training.experiments.registry import EXPERIMENTS
from training.report.page import ReportTable
lazy from training.experiments.output import build_experiment_page, is_experiment_json, write_json
lazy from training.experiments.runner import run_experiment
lazy from training.experiments.specification import ExperimentScale
lazy from training.report.render import is_report, write_report

NAME_WIDTH = max(map(len, EXPERIMENTS))
EPILOG = "\b\n" + "\n".join(f"{name:<{NAME_WIDTH}}  {entry.summary}" for name, entry in EXPERIMENTS.items())


@click.command(epilog=EPILOG)
@click.argument("name", type=click.Choice(list(EXPERIMENTS)), metavar="NAME")
@click.option(
    "--data",
    required=True,
    envvar="FLOWSIFT_DATA",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIRECTORY",
    help="The public data sets; a cluster's workers need them at the same path.",
)
@click.option(
    "--output",
    "-o",
    default="results",
    show_default=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIRECTORY",
    help="Where NAME.json, NAME.html and finished trials go.",
)
@click.option("--quick", is_flag=True, help="A few seconds on tiny samples. The metrics are not meaningful.")
@click.option("--uncapped", is_flag=True, help="Remove the row limits, which takes much longer.")
@click.option(
    "--seeds", "max_seeds", type=click.IntRange(2), help="Run at most this many seeds of each trial."
)
@click.option("--workers", type=click.IntRange(1), help="Concurrent trials; by default, one per CPU.")
@options.cluster_option
def command(
    name: str,
    data: Path,
    output: Path,
    quick: bool,
    uncapped: bool,
    max_seeds: int | None,
    workers: int | None,
    cluster: str | None,
) -> None:
    """Run an experiment, print its tables, and write JSON and an HTML report. It stores no model.

    After an interruption, the same command resumes after the last finished trial.
    """
    if quick and uncapped:
        raise click.UsageError("Give --quick or --uncapped, not both.")
    experiment = EXPERIMENTS[name].load_experiment()
    scale = (
        ExperimentScale.QUICK if quick else ExperimentScale.UNCAPPED if uncapped else ExperimentScale.USUAL
    )
    # Each scale has its own files, so a quick run cannot overwrite hours of work.
    stem = name if scale is ExperimentScale.USUAL else f"{name}-{scale}"
    check_replaceable(output / f"{stem}.json", is_experiment_json)
    check_replaceable(output / f"{stem}.html", is_report)
    results = run_experiment(
        experiment, data, scale, output / "trials" / name, workers or get_cpu_limit(), cluster, max_seeds
    )
    page = build_experiment_page(experiment, scale, results)
    write_json(output / f"{stem}.json", name, experiment, scale, results, page)
    write_report(page, output / f"{stem}.html")
    for section in page.sections:
        for table in (block for block in section.blocks if isinstance(block, ReportTable)):
            header, *rows = table.lines
            click.echo(f"{section.title}\n{format_table(header, rows, table.label_column_count)}\n")
    print_message(f"Wrote {output / stem}.json and {output / stem}.html.")
