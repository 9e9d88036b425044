"""`flowsift score`."""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import click

from flowsift.cli import options
from flowsift.cli.output import print_message
from flowsift.readers.sources import list_files
from flowsift.runtime.filesystem import get_file_id
from flowsift.runtime.output_formats import infer_output_format
from flowsift.runtime.overwrite import check_not_input, open_output
from flowsift.runtime.progress import show_progress
from flowsift.scoring.batch_job import ScoringJob
from flowsift.scoring.detector import Detector
from flowsift.scoring.output_detection import is_score_output
from flowsift.scoring.writers import WRITERS
lazy from flowsift.alerts.allowlist import Allowlist
lazy from flowsift.alerts.events import collect_events, write_alerts


@click.command()
@options.files_argument
@options.model_option
@click.option("--output", "-o", default="-", metavar="FILE", help="Write here instead of standard output.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(list(WRITERS)),
    help="Default: the extension of --output, or jsonl.",
)
@click.option("--alerts", type=click.Choice(["ocsf", "ecs"]), help="Write SIEM alerts instead of verdicts.")
@click.option(
    "--allowlist",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="With --alerts: flows that raise none.",
)
@options.cluster_option
def command(
    files: tuple[str, ...],
    model: str,
    output: str,
    output_format: str | None,
    alerts: str | None,
    allowlist: Path | None,
    cluster: str | None,
) -> None:
    """Write a verdict for each flow, in input order. FILE may be a directory, a URL, or - for standard input.

    Exits with 1, after scoring the valid rows, if any row was rejected.
    """
    output_format = output_format or infer_output_format(output)
    if alerts and output_format != "jsonl":
        raise click.UsageError("--alerts requires JSON Lines output.")
    if allowlist and not alerts:
        raise click.UsageError("--allowlist requires --alerts.")
    paths = [path for path, _ in list_files(files)]
    check_not_input(output, [*paths, str(allowlist)] if allowlist else paths)
    job = ScoringJob(Detector.load(model), files)
    with (
        # A bar would overwrite the verdicts on a terminal, whether they go there directly or through a pipe.
        show_progress(output != "-" or get_file_id("/dev/stdout") is not None),
        nullcontext(sys.stdout.buffer) if output == "-" else open_output(output, is_score_output) as stream,
    ):
        if alerts:
            collect = partial(collect_events, allowlist=Allowlist(allowlist) if allowlist else None)
            written = write_alerts(job.map_verdicts(collect, cluster), stream, alerts)
            print_message(
                f"Alerts: {written.alerts:,}. Attacks that the allowlist silenced: {written.allowlisted:,}."
            )
        else:
            WRITERS[output_format](job.iterate_tables(cluster, include_file_column=len(paths) > 1), stream)
    print_message(_format_summary(job))
    if job.error_reporter.count:
        sys.exit(1)


def _format_summary(job: ScoringJob) -> str:
    counts = job.counts
    return (
        f"Scored {counts['scored']:,} flows with {job.detector.tag}: {counts['attacks']:,} attacks, "
        f"{job.error_reporter.count:,} rows rejected, {counts['skipped']:,} other events skipped."
    )
