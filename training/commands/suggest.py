"""`flowsift suggest`."""

import shlex
from dataclasses import replace
from typing import Any

import click

from flowsift.cli import options
from flowsift.cli.decision_options import Subject, add_decision_options, export_decisions
from flowsift.cli.output import print_message
from flowsift.errors import FlowsiftError
from flowsift.labels.queue import check_queue_path_unused, write_queue
from training.active_learning.session import LabellingSession
from training.commands.labelling_options import (
    add_labelling_options,
    build_labelling_request,
    format_train_command,
)

MAX_QUERY_COUNT = 100_000


@click.command()
@options.optional_files_argument
@click.option(
    "--count",
    type=click.IntRange(1, MAX_QUERY_COUNT),
    default=50,
    show_default=True,
    help="The number of flows. Several small rounds give a better model than one large round.",
)
@click.option("--output", required=True, metavar="QUEUE.csv", help="A new file, or - for standard output.")
@add_decision_options
@add_labelling_options
def command(
    files: tuple[str, ...],
    count: int,
    output: str,
    database_url: str | None,
    subject: Subject | None,
    **labelling_options: Any,
) -> None:
    """Write a queue of the most informative flows to label.

    Fill in its label column with benign or an attack's name, then pass it as --labels to the next
    round and to `flowsift train`. FILE may be a directory, a URL, or - for standard input; its label
    column is never read.
    """
    if not (files or database_url or subject):
        raise click.UsageError("Missing argument 'FILE...'; expected flow files or --database.")
    check_queue_path_unused(output)
    request = build_labelling_request(files, audit_size=count, **labelling_options)
    next_step = format_train_command(request, output)
    if database_url or subject:
        subject, exported = export_decisions(database_url, subject)
        if not (files or exported.unlabelled):
            raise FlowsiftError(f"database {exported.source_name} has no undecided {subject}")
        request = replace(
            request,
            files=[*files, *exported.unlabelled],
            labelled_files=[*request.labelled_files, *exported.labelled],
            label_files=[*request.label_files, *exported.label_files],
        )
        next_step = "import it on the Questions page of `flowsift console`"
    queries = LabellingSession(request).select_queries(count)
    if not queries:
        raise FlowsiftError(
            "every flow, or a near-duplicate of it, is labelled or queued already; add new logs"
        )
    write_queue(output, queries)
    if len(queries) < count:
        cause = "No other flows remain" if request.audit_size else "The other flows are near-duplicates"
        print_message(f"{cause}, so the queue has fewer than {count:,} rows.")
    if output != "-":
        print_message(f"Wrote {len(queries):,} {'random ' if request.audit_size else ''}flows to {output}.")
        print_message("Fill in the label column with benign or an attack's name; leave it blank if unsure.")
        print_message(f"  In the terminal: flowsift label {shlex.quote(output)}")
        print_message(f"  Then: {next_step}")
