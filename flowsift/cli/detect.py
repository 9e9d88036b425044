"""`flowsift detect`."""

import signal
import sys
import threading
from pathlib import Path
from typing import Any

import click

from flowsift.cli import options
from flowsift.cli.database_options import add_detector_options, database_option, reject_options
from flowsift.cli.detection_options import add_detection_options
from flowsift.cli.finding_output import FindingOutput, add_output_options
from flowsift.readers.sources import list_files
lazy from flowsift.analysis.run import describe_run, detect_in_files
lazy from flowsift.analysis.settings import load_detection_settings
lazy from flowsift.continuous.delivery import read_output_settings
lazy from flowsift.continuous.loop import DetectorSettings, follow_inputs, run_detector_once

STATE_PARAMETERS = ("store_location", "retention_days", "retention_gib", "interval_seconds", "wait")
METRICS_PARAMETERS = ("metrics_host", "metrics_port")


@click.command()
@options.optional_files_argument
@add_detection_options
@add_output_options
@options.cluster_option
@database_option
@click.option(
    "--follow",
    is_flag=True,
    envvar="FLOWSIFT_FOLLOW",
    help="Keep reading as the files grow and rotate. Without --database, uses the default one.",
)
@add_detector_options
def command(
    files: tuple[str, ...],
    local_networks: tuple[str, ...],
    models: tuple[str, ...],
    indicators: tuple[Path, ...],
    allowlist: Path | None,
    cluster: str | None,
    database_url: str | None,
    follow: bool,
    interval_seconds: float,
    wait: bool,
    metrics_port: int | None,
    metrics_host: str,
    store_location: str | None,
    retention_days: float | None,
    retention_gib: float | None,
    **output_options: Any,
) -> None:
    """List scans, brute force, beacons, floods and other behaviour, most important first. Needs no labels.

    FILE may be a log, a capture, a directory, a URL, or - for standard input. Exits with 1, after reporting
    valid rows, if any row was rejected. With a database it reads only what is new, and FILE is optional.
    """
    output = FindingOutput(**output_options)
    if not follow:
        reject_options(METRICS_PARAMETERS, "needs --follow")
    if database_url or follow:
        if cluster:
            raise click.UsageError("--cluster cannot be combined with --database or --follow.")
        if follow:
            reject_options(list(output_options), "does not apply to --follow; use `flowsift findings`")
        output.check_targets(files)
        detector_settings = DetectorSettings(
            paths=files,
            database_url=database_url,
            store_location=store_location,
            retention_days=retention_days,
            retention_gib=retention_gib,
            local_networks=local_networks,
            models=models,
            indicators=indicators,
            allowlist=allowlist,
            outputs=read_output_settings(),
            interval_seconds=interval_seconds,
            wait=wait,
            metrics_host=metrics_host,
            metrics_port=metrics_port,
        )
        if follow:
            return _follow_until_signal(detector_settings)
        summary = run_detector_once(detector_settings)
        output.write_findings(summary.findings, summary.notes)
        sys.exit(0 if summary.is_complete else 1)
    reject_options(STATE_PARAMETERS, "needs --database or --follow")
    if not files:
        raise click.UsageError("Missing argument 'FILE...'.")
    output.check_targets([file.path for file in list_files(files)])
    settings = load_detection_settings(local_networks, models, indicators, allowlist)
    result, counts = detect_in_files(files, settings, cluster)
    output.write_findings(result.findings, describe_run(result, counts, settings))
    if counts.rejected_count:
        sys.exit(1)


def _follow_until_signal(settings: DetectorSettings) -> None:
    stop_event = threading.Event()

    def request_stop(signal_number: int, _frame: object) -> None:
        signal.signal(signal_number, signal.SIG_DFL)  # a second signal ends it at once, which is also safe
        # The interrupted thread may hold the event's lock.
        threading.Thread(target=stop_event.set).start()

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, request_stop)
    follow_inputs(settings, stop_event)
