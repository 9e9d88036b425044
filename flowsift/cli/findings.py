"""`flowsift findings`."""

from datetime import UTC, datetime
from typing import Any

import click
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.cli.database_options import database_option
from flowsift.cli.finding_output import FindingOutput, add_output_options
from flowsift.detection.findings import SEVERITIES, Severity
from flowsift.errors import FlowsiftError
lazy from flowsift.triage.database import open_database
lazy from flowsift.triage.findings import read_findings
lazy from flowsift.triage.manifest import get_detector_status


@click.command()
@database_option
@click.option("--min-severity", type=click.Choice(SEVERITIES), default="info", help="Omit lower findings.")
@click.option("--type", "types", multiple=True, metavar="TYPE", help="Only this type. May repeat.")
@click.option("--host", metavar="ADDRESS", help="Only findings with this among their top hosts.")
@click.option("--since", type=click.DateTime(), metavar="TIME", help="Only those seen since this UTC time.")
@click.option("--include-closed", is_flag=True, help="Also the findings that have closed.")
@add_output_options
def command(
    database_url: str | None,
    min_severity: Severity,
    types: tuple[str, ...],
    host: str | None,
    since: datetime | None,
    include_closed: bool,
    **output_options: Any,
) -> None:
    """List or export the findings that `detect --database` or `detect --follow` has stored."""
    output = FindingOutput(**output_options)
    output.check_targets([])
    with open_database(database_url) as database, database.read() as connection:
        if not get_detector_status(connection):
            raise FlowsiftError(
                f"no detector has used database {database.display_url}; "
                "run `flowsift detect --database` or `flowsift detect --follow` first"
            )
        stored = read_findings(connection, include_closed=include_closed)
    findings = stored.filter(pc.field("severity").isin(SEVERITIES[SEVERITIES.index(min_severity) :]))
    if types:
        findings = findings.filter(pc.field("type").isin(types))
    if since:
        findings = findings.filter(pc.field("last_seen") >= since.replace(tzinfo=UTC))
    if host:
        hosts = (each["top_sources"] + each["top_destinations"] for each in findings["evidence"].to_pylist())
        findings = findings.filter(pa.array([host.lower() in each for each in hosts], pa.bool_()))
    output.write_findings(findings, [f"{len(findings):,} of {len(stored):,} stored findings match."])
