"""`flowsift models`."""

import json
from pathlib import Path
from typing import Any

import click
import msgspec

from flowsift.cli import models_diff, options
from flowsift.cli.output import print_message
from flowsift.errors import BundleError, FlowsiftError
from flowsift.evaluation.formatting import format_decimal, format_percent
from flowsift.evaluation.model_card import build_model_card
from flowsift.evaluation.model_card_text import format_model_card
from flowsift.models import archive
from flowsift.models.bundle import read_manifest
from flowsift.models.store import ModelStore, StoredModel, validate_model_name
from flowsift.models.tag import LATEST, ModelTag, is_triage_model_name
from flowsift.readers.layout_detection import LabelOptions, is_queue_file
from flowsift.runtime.text import format_table
lazy from flowsift.evaluation.promotion import compute_alert_mcc, promote_unless_worse

model_argument = click.argument("model", metavar="NAME[:VERSION]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group()
@click.pass_context
def command(context: click.Context) -> None:
    """List, promote and move stored models.

    A bare NAME is its first version, until another is promoted. The store is BENTOML_HOME.
    """
    context.obj = ModelStore()


command.add_command(models_diff.command)


@command.command("list")
@click.argument("name", required=False)
@json_option
@click.pass_obj
def list_models(store: ModelStore, name: str | None, as_json: bool) -> None:
    """List every version, oldest first."""
    names = (
        [store.resolve_model(ModelTag(validate_model_name(name), LATEST)).name]
        if name
        else store.list_names()
    )
    entries = [entry for each in names for entry in _list_entries(store, each)]
    if as_json:
        click.echo(json.dumps(entries, indent=2))
    elif entries:
        header = ["model", "in use", "method", "layout", "labels", "detected", "false alarms"]
        click.echo(format_table(header, map(_format_entry, entries), left=4))
    else:
        print_message(f"The store at {store.root} is empty. Train a model with `flowsift train`.")


@command.command()
@model_argument
@json_option
@click.pass_obj
def show(store: ModelStore, model: str, as_json: bool) -> None:
    """Print the model card."""
    card = build_model_card(store, store.resolve_model(model))
    click.echo(json.dumps(msgspec.to_builtins(card), indent=2) if as_json else format_model_card(card))


@command.command()
@model_argument
@click.option("--compare", multiple=True, metavar="FILE...", help="Fail if it scores worse on these flows.")
@click.argument("more_files", nargs=-1, metavar="")
@options.labels_option
@options.label_column_option
@options.benign_label_option
@click.pass_obj
def promote(
    store: ModelStore,
    model: str,
    compare: tuple[str, ...],
    more_files: tuple[str, ...],
    labels: tuple[str, ...],
    label_column: str | None,
    benign_label: tuple[str, ...],
) -> None:
    """Make NAME mean this version, or its newest. Running services switch to it."""
    if more_files and not compare:
        raise click.UsageError("Promote one model at a time. Files to compare on follow --compare.")
    if (labels or label_column or benign_label) and not compare:
        raise click.UsageError(
            "--labels, --label-column and --benign-label need --compare FILE. Nothing was promoted."
        )
    candidate = store.resolve_model(ModelTag.parse(model, LATEST))
    if compare:
        # A queue contains its flows, so it can replace a log.
        queues = [path for path in (*compare, *more_files) if is_queue_file(path)]
        logs = [path for path in (*compare, *more_files) if path not in queues]
        _compare_and_promote(
            store, candidate, logs, LabelOptions(label_column, benign_label), [*labels, *queues]
        )
    else:
        store.promote_model(candidate.tag)
    click.echo(f"Promoted {candidate.tag}")


@command.command()
@click.argument("name")
@click.pass_obj
def rollback(store: ModelStore, name: str) -> None:
    """Go back to the version that was in use before."""
    click.echo(f"Rolled back to {store.roll_back_promotion(name).tag}")


@command.command()
@click.argument("tags", nargs=-1, required=True, metavar="NAME:VERSION...")
@click.pass_obj
def delete(store: ModelStore, tags: tuple[str, ...]) -> None:
    """Delete versions permanently. The one in use must be replaced first."""
    for model in store.delete_models(*tags):
        click.echo(f"Deleted {model.tag}")


@command.command()
@model_argument
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.pass_obj
def export(store: ModelStore, model: str, file: Path | None) -> None:
    """Write one version to FILE, by default NAME-VERSION.bentomodel."""
    stored = store.resolve_model(model)
    if file is None or file.is_dir():
        file = (file or Path()) / f"{stored.name}-{stored.version}.bentomodel"
    archive.export_model(stored, file)
    click.echo(f"Exported {stored.tag} to {file}")


@command.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.pass_obj
def import_(store: ModelStore, file: Path) -> None:
    """Add an exported version, under its own name and version."""
    tag = archive.import_model(store, file)
    click.echo(f"Imported {tag}")
    print_message(store.describe_current_version(tag))


def _list_entries(store: ModelStore, name: str) -> list[dict[str, Any]]:
    versions, promoted, entries = store.list_versions(name), store.get_promoted_version(name), []
    # The detector loads a triage model only while it is promoted.
    current_version = promoted if is_triage_model_name(name) else store.get_current_version(name)
    for model in versions:
        entry: dict[str, Any] = {
            "model": model.tag,
            "promoted": model.version == promoted,
            "in_use": model.version == current_version,
        }
        try:
            manifest = read_manifest(model.path)
        except BundleError as error:
            entry["error"] = str(error)
        else:
            entry |= {"method": manifest.method, "layout": manifest.layout.name}
            entry["labels"] = sum(manifest.provenance.label_counts.values())
            entry |= {
                key: getattr(manifest.metrics, key, None) for key in ("detection_rate", "false_alarm_rate")
            }
        entries.append(entry)
    return entries


def _format_entry(entry: dict[str, Any]) -> list[str]:
    state = [entry["model"], "promoted" if entry["promoted"] else "default" if entry["in_use"] else ""]
    if "error" in entry:
        return [*state, "unreadable", "", "", "", ""]
    rates = format_percent(entry["detection_rate"]), format_percent(entry["false_alarm_rate"])
    return [*state, entry["method"], entry["layout"], f"{entry['labels']:,}", *rates]


def _compare_and_promote(
    store: ModelStore, candidate: StoredModel, files: list[str], labels: LabelOptions, label_files: list[str]
) -> None:
    comparison = promote_unless_worse(store, candidate, files, labels, label_files)
    rows = [
        [
            result.model,
            f"{result.flow_count:,}",
            *(format_percent(rate) for rate in (result.detection_rate, result.false_alarm_rate)),
            format_decimal(compute_alert_mcc(result)),
            format_decimal(result.macro_f1),
        ]
        for result in comparison.results
    ]
    click.echo(format_table(["model", "flows", "detected", "false alarms", "alert MCC", "macro-F1"], rows))
    if training_files := comparison.results[0].trained_on:
        print_message(
            f"{comparison.results[0].model} was trained on flows in {training_files[0]}, which favours it."
        )
    if comparison.regressions:
        advice = "To overrule, promote without --compare."
        if store.resolve_model(candidate.name) == candidate:
            advice = f"To stop using it: flowsift models rollback {candidate.name}"
        raise FlowsiftError(
            f"{candidate.tag} is rejected: {'; '.join(comparison.regressions)}.\n"
            f"{candidate.name} still means {store.resolve_model(candidate.name).tag}. {advice}"
        )
