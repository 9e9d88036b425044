"""Where and how a command writes findings."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce

import click
import pyarrow as pa

from flowsift.alerts.finding_alert import FindingAlert
from flowsift.cli.output import print_message
from flowsift.reports.finding_files import FINDING_ENCODERS, is_findings_output
from flowsift.runtime.output_formats import infer_output_format
from flowsift.runtime.overwrite import check_not_input, check_replaceable, open_output
lazy from flowsift.alerts.finding_events import encode_finding_event
lazy from flowsift.reports.html_report import is_findings_report, render_report
lazy from flowsift.reports.terminal import describe_severities, print_findings

DEFAULT_ROW_LIMIT = 20

_OPTIONS = (
    click.option(
        "--output", "-o", metavar="FILE", help="Write every finding here, or to - for standard output."
    ),
    click.option(
        "--format",
        "output_format",
        type=click.Choice(list(FINDING_ENCODERS)),
        help="Default: the extension of --output, or jsonl.",
    ),
    click.option(
        "--alerts", type=click.Choice(["ocsf", "ecs"]), help="Write SIEM events instead of findings."
    ),
    click.option("--report", metavar="FILE.html", help="Also write a self-contained report with charts."),
    click.option(
        "--limit",
        "row_limit",
        type=click.IntRange(0),
        default=DEFAULT_ROW_LIMIT,
        show_default=True,
        help="How many findings the table shows.",
    ),
)


def add_output_options[Command: Callable[..., object]](command: Command) -> Command:
    """The options' values are the fields of `FindingOutput`."""
    return reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), command)


@dataclass(frozen=True)
class FindingOutput:
    output: str | None
    output_format: str | None
    alerts: str | None
    report: str | None
    row_limit: int

    def check_targets(self, input_paths: Sequence[str]) -> None:
        """Fail before the work starts, if the result could not be written."""
        if self.alerts and self._get_format() != "jsonl":
            raise click.UsageError(f"--alerts writes JSON Lines, but the format is {self._get_format()}.")
        if self.report and self.report == self.output:
            raise click.UsageError(f"--report and --output are both {self.report}; expected two files.")
        check_not_input(self.output or "-", input_paths)
        if self.output and self.output != "-":
            self._get_format()
            check_replaceable(self.output, is_findings_output)
        if self.report:
            check_not_input(self.report, input_paths)
            check_replaceable(self.report, is_findings_report)

    def write_findings(self, findings: pa.Table, notes: list[str]) -> None:
        """`notes` describe the input and the assumed settings."""
        target = self.output or ("-" if self.alerts or self.output_format else None)
        if target:
            with (
                nullcontext(sys.stdout.buffer)
                if target == "-"
                else open_output(target, is_findings_output) as stream
            ):
                stream.write(self._encode(findings))
        if self.report:
            with open_output(self.report, is_findings_report) as stream:
                stream.write(render_report(findings, notes))
        summary = f"{describe_severities(findings)}."
        if target != "-":
            print_findings(findings, self.row_limit)
            sys.stdout.flush()
            if len(findings) > self.row_limit:
                summary += f" The table shows the first {self.row_limit}; --output and --limit give more."
        for message in (*notes, summary):
            print_message(message)

    def _get_format(self) -> str:
        return self.output_format or (infer_output_format(self.output) if self.output else "jsonl")

    def _encode(self, findings: pa.Table) -> bytes:
        if not self.alerts:
            return FINDING_ENCODERS[self._get_format()](findings)
        now_ms = time.time_ns() // 1_000_000
        alerts = (FindingAlert(finding, now_ms) for finding in findings.to_pylist())
        return b"".join(encode_finding_event(alert, self.alerts).json + b"\n" for alert in alerts)
