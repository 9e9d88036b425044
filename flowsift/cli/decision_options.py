"""Options of the commands that can take their input from a findings database."""

import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, get_args

import click

lazy from flowsift.flow_store.decision_export import DecisionFiles, export_findings, export_flows
lazy from flowsift.flow_store.queries import FlowReader
lazy from flowsift.triage.database import open_database
lazy from flowsift.triage.decisions import list_effective_decisions

Subject = Literal["findings", "flows"]

# It has no `envvar`: FLOWSIFT_DATABASE alone must not change what a command on files reads.
decision_database_option = click.option(
    "--database", "database_url", metavar="URL", help="Read the console's decisions, findings and flows."
)


def add_decision_options(command: Callable[..., Any]) -> Callable[..., Any]:
    subject_option = click.option(
        "--decisions",
        "subject",
        type=click.Choice(get_args(Subject)),
        help="Which decisions to read. Without --database, from FLOWSIFT_DATABASE or the default database.",
    )
    return decision_database_option(subject_option(command))


def export_decisions(
    database_url: str | None, subject: Subject | None, *, label_by_findings: bool = False
) -> tuple[Subject, DecisionFiles]:
    """The files are private, and last until the command ends. The default subject is findings."""
    context = click.get_current_context()
    directory = Path(context.with_resource(TemporaryDirectory(prefix="flowsift-")))
    with open_database(database_url or os.environ.get("FLOWSIFT_DATABASE"), create=False) as database:
        if not subject:
            with database.read() as connection:
                has_flows = list_effective_decisions(connection, "flow")
                subject = "flows" if has_flows and not list_effective_decisions(connection) else "findings"
        if subject == "findings":
            return subject, export_findings(database, directory)
        reader = FlowReader(database, os.environ.get("FLOWSIFT_FLOW_STORE"))
        return subject, export_flows(database, reader, directory, label_by_findings=label_by_findings)
