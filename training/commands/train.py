"""`flowsift train`: convert the options to a TrainingRequest, run it, and print the results."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from flowsift.cli import options
from flowsift.cli.decision_options import Subject, add_decision_options, export_decisions
from flowsift.connections.feature_sets import FeatureSet
from flowsift.datasets.loading import DEFAULT_MEMORY_BYTES
from flowsift.errors import FlowsiftError
from flowsift.models.bundle import read_manifest
from flowsift.models.store import ModelStore
from flowsift.readers.layout_detection import LabelOptions
from flowsift.schema.class_names import ClassMode
from training.methods.registry import METHODS
from training.pipeline.config import read_config
from training.pipeline.request import TrainingOptions, TrainingRequest

# Lazy, so that --help and usage errors do not import scikit-learn.
lazy from training.commands.train_output import format_comparison, format_result, report_stored_model
lazy from training.pipeline.run import TrainingFailure, run_training

logger = logging.getLogger(__name__)


class NonNanFloatRange(click.FloatRange):
    """A FloatRange that also rejects NaN."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if np.isnan(number := super().convert(value, param, ctx)):
            self.fail("nan is not a number.", param, ctx)
        return number


FRACTION = NonNanFloatRange(0, 1, min_open=True)


@click.command()
@options.optional_files_argument
@click.option("--name", required=True, envvar="FLOWSIFT_NAME", help="The model's name in the store.")
@click.option(
    "--promote",
    is_flag=True,
    envvar="FLOWSIFT_PROMOTE",
    help="Make the new version current, also for running services. A first version is always current.",
)
@click.option(
    "--method",
    type=click.Choice([*METHODS, "all"]),
    default="auto",
    show_default=True,
    envvar="FLOWSIFT_METHOD",
    help="`all` stores NAME-METHOD for each method, and compares them.",
)
@click.option(
    "--features",
    type=click.Choice(["native", "canonical"]),
    envvar="FLOWSIFT_FEATURES",
    help="A canonical model scores any source. Default: native if the files are one source that has them.",
)
@click.option(
    "--unlabeled", multiple=True, metavar="FILE", help="More flows; their labels are not read. May repeat."
)
@click.option(
    "--assume-benign",
    is_flag=True,
    help="The logs are mostly clean: treat every unlabelled flow as benign. Needs no labels.",
)
@options.labels_option
@add_decision_options
@options.label_column_option
@options.benign_label_option
@click.option(
    "--label-fraction", type=FRACTION, metavar="F", help="Hide all but this fraction of the labels."
)
@options.classes_option
@click.option(
    "--max-false-alarms",
    type=NonNanFloatRange(0, 1, min_open=True, max_open=True),
    envvar="FLOWSIFT_MAX_FALSE_ALARMS",
    metavar="F",
    help="The maximum false-alarm rate, such as 0.01.",
)
@click.option("--ignore", multiple=True, metavar="COLUMN", help="Exclude a column. May repeat.")
@click.option(
    "--keep", multiple=True, metavar="COLUMN", help="Use a column that alone predicts the label. May repeat."
)
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="FLOWSIFT_CONFIG",
    help="A TOML file of hyperparameters, or grids to search.",
)
@click.option(
    "--memory",
    type=NonNanFloatRange(0.01, 4096),
    default=DEFAULT_MEMORY_BYTES >> 30,
    show_default=True,
    envvar="FLOWSIFT_MEMORY",
    metavar="GB",
    help="The memory limit for rows and models. Large classes are sampled to fit it.",
)
@options.seed_option
@options.cluster_option
def command(
    files: tuple[str, ...],
    name: str,
    promote: bool,
    method: str,
    features: FeatureSet | None,
    unlabeled: tuple[str, ...],
    assume_benign: bool,
    labels: tuple[str, ...],
    database_url: str | None,
    subject: Subject | None,
    label_column: str | None,
    benign_label: tuple[str, ...],
    label_fraction: float | None,
    classes: ClassMode,
    max_false_alarms: float | None,
    ignore: tuple[str, ...],
    keep: tuple[str, ...],
    config: Path | None,
    memory: float,
    seed: int,
    cluster: str | None,
) -> None:
    """Train a model on flow files, evaluate it on held-out rows, and store it as a new version of NAME.

    Rows with an empty label are unlabelled. With benign labels alone, the model flags unusual flows.
    FILE may be a directory, a URL, or - for standard input.
    """
    if not (files or labels or database_url or subject):
        raise click.UsageError("Missing argument FILE; expected flow files, --labels or --database.")
    is_comparison = method == "all"
    request = TrainingRequest(
        files=files,
        model_names={key: f"{name}-{key}" for key in METHODS} if is_comparison else {method: name},
        unlabelled_files=unlabeled,
        label_files=labels,
        label_options=LabelOptions(label_column, benign_label),
        features=features,
        ignored_columns=ignore,
        kept_columns=keep,
        memory_bytes=int(memory * 2**30),
        options=TrainingOptions(
            class_mode=classes,
            seed=seed,
            label_fraction=label_fraction,
            max_false_alarms=max_false_alarms,
            method_configs=read_config(config) if config else {},
            with_baseline=is_comparison,
            assume_benign=assume_benign,
        ),
        promote=promote,
        cluster=cluster,
    )
    store, successes = ModelStore(), []
    if database_url or subject:
        request = _add_decisions(request, database_url, subject or _get_model_subject(store, name))
    for outcome in run_training(request, store):
        if not isinstance(outcome, TrainingFailure):
            successes.append(outcome)
            report_stored_model(outcome, request, store)
        elif is_comparison:
            logger.warning(f"{outcome.model_name} is not stored. {outcome.error}")
        else:
            raise outcome.error
    if successes:
        click.echo(format_comparison(successes) if is_comparison else format_result(successes[0]))
    if failure_count := len(request.model_names) - len(successes):
        raise FlowsiftError(f"{failure_count} of the {len(request.model_names)} methods failed; see above")


def _get_model_subject(store: ModelStore, name: str) -> Subject | None:
    if not store.list_versions(name):
        return None
    return "findings" if read_manifest(store.resolve_model(name).path).refinement else "flows"


def _add_decisions(
    request: TrainingRequest, database_url: str | None, subject: Subject | None
) -> TrainingRequest:
    subject, exported = export_decisions(database_url, subject)
    if not (exported.label_count or request.files or request.label_files):
        raise FlowsiftError(
            f"database {exported.source_name} has no {subject} decided as malicious or benign; "
            "decide some in `flowsift console` first"
        )
    # Label files apply to unlabelled files too, but the first of `files` decides the layout.
    files = [*request.files, *exported.labelled]
    return replace(
        request,
        files=files or exported.unlabelled,
        unlabelled_files=[*request.unlabelled_files, *(exported.unlabelled if files else ())],
        label_files=[*request.label_files, *exported.label_files],
        features="canonical" if subject == "flows" else request.features,
        source_name=None if request.files else exported.source_name,
    )
