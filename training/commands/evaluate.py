"""`flowsift evaluate`."""

import json
import sys
from pathlib import Path

import click
import msgspec

from flowsift.cli import options
from flowsift.cli.output import print_message
from flowsift.evaluation.evaluate import evaluate_model
from flowsift.evaluation.formatting import format_evaluation
from flowsift.readers.layout_detection import LabelOptions
from flowsift.runtime.overwrite import check_replaceable
from flowsift.scoring.detector import Detector
lazy from training.report.evaluation import build_evaluation_page
lazy from training.report.render import is_report, write_report


@click.command()
@options.optional_files_argument
@options.model_option
@click.option("--json", "as_json", is_flag=True, help="Print the metrics as JSON.")
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.html",
    help="Also write a self-contained HTML report.",
)
@options.labels_option
@options.label_column_option
@options.benign_label_option
@options.cluster_option
def command(
    files: tuple[str, ...],
    model: str,
    as_json: bool,
    report: Path | None,
    labels: tuple[str, ...],
    label_column: str | None,
    benign_label: tuple[str, ...],
    cluster: str | None,
) -> None:
    """Measure a model on labelled flows. FILE may be a directory, a URL, or - for standard input.

    Exits with 1, after evaluating the valid rows, if any row was rejected.
    """
    if not files and not labels:
        raise click.UsageError("Missing argument FILE; expected flow files, --labels, or both.")
    if report:
        check_replaceable(report, is_report)
    evaluation = evaluate_model(
        Detector.load(model), files, LabelOptions(label_column, benign_label), cluster, labels
    )
    click.echo(json.dumps(msgspec.to_builtins(evaluation)) if as_json else format_evaluation(evaluation))
    if report:
        write_report(build_evaluation_page(evaluation), report)
        print_message(f"Wrote {report}.")
    if evaluation.rejected_count:
        print_message(f"{evaluation.rejected_count:,} rows were rejected; the metrics cover the other rows.")
        sys.exit(1)
