"""`flowsift models diff`."""

import click
import msgspec

from flowsift.cli import options
from flowsift.cli.decision_options import Subject, add_decision_options, export_decisions
from flowsift.errors import FlowsiftError
from flowsift.readers.layout_detection import LabelOptions, is_queue_file
lazy from flowsift.evaluation.model_diff import NO_MODEL, compare_models
lazy from flowsift.evaluation.model_diff_text import format_model_diff
lazy from flowsift.scoring.detector import load_detector


@click.command("diff")
@click.argument("before")
@click.argument("after")
@options.optional_files_argument
@add_decision_options
@options.labels_option
@options.label_column_option
@options.benign_label_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    before: str,
    after: str,
    files: tuple[str, ...],
    database_url: str | None,
    subject: Subject | None,
    labels: tuple[str, ...],
    label_column: str | None,
    benign_label: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show which verdicts change, lost attacks first.

    BEFORE and AFTER are NAME[:VERSION]. BEFORE may be @builtin, which means no model.
    """
    if not (files or labels or database_url or subject):
        raise click.UsageError("Missing argument FILE; expected flow files, --labels or --database.")
    baseline, candidate = None if before == NO_MODEL else load_detector(before), load_detector(after)
    queues = list(filter(is_queue_file, files))
    paths, label_files = [path for path in files if path not in queues], [*labels, *queues]
    if database_url or subject:
        for detector in filter(None, (baseline, candidate)):
            if not (detector.is_canonical or detector.manifest.refinement):
                raise FlowsiftError(
                    f"{detector.tag} scores {detector.layout.title} records, but a database holds canonical "
                    "flows; compare it on log files"
                )
        subject = subject or ("flows" if candidate.is_canonical else "findings")
        _, exported = export_decisions(database_url, subject, label_by_findings=True)
        paths += [*exported.labelled, *exported.unlabelled]
        label_files += exported.label_files
    diff = compare_models(baseline, candidate, paths, LabelOptions(label_column, benign_label), label_files)
    click.echo(msgspec.json.format(msgspec.json.encode(diff)) if as_json else format_model_diff(diff))
