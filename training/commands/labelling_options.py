"""Options and messages shared by `suggest` and `label`."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from flowsift.cli import options
from flowsift.readers.layout_detection import LabelOptions
from flowsift.schema.class_names import ClassMode
from training.active_learning.session import LabellingRequest

_OPTIONS = [
    click.option(
        "--labels", multiple=True, metavar="FILE", help="An earlier queue or an incident list. May repeat."
    ),
    click.option(
        "--labeled", multiple=True, metavar="FILE", help="Flows whose label column is to be used. May repeat."
    ),
    click.option("--audit", is_flag=True, help="Sample flows at random, to estimate a model's accuracy."),
    click.option(
        "--method",
        type=click.Choice(["auto", "entropy-dt"]),
        default="auto",
        show_default=True,
        help="The query strategy.",
    ),
    options.label_column_option,
    options.benign_label_option,
    options.classes_option,
    options.seed_option,
    options.cluster_option,
]


def add_labelling_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def build_labelling_request(
    files: Sequence[str],
    audit_size: int,
    *,
    labels: Sequence[str],
    labeled: Sequence[str],
    audit: bool,
    method: str,
    label_column: str | None,
    benign_label: tuple[str, ...],
    classes: ClassMode,
    seed: int,
    cluster: str | None,
) -> LabellingRequest:
    """The keyword parameters are the options of `add_labelling_options`."""
    return LabellingRequest(
        files=files,
        labelled_files=labeled,
        label_files=labels,
        label_options=LabelOptions(label_column, benign_label),
        class_mode=classes,
        method=method,
        audit_size=audit_size if audit else 0,
        seed=seed,
        cluster=cluster,
    )


def format_train_command(request: LabellingRequest, queue_path: str) -> str:
    """Return the `flowsift train` command for the flows and labels of `request`, plus the new queue."""
    files = request.files
    if request.labelled_files:
        files = [*request.labelled_files, *_repeat_option("--unlabeled", files)]
    label_files = [*request.label_files, queue_path]
    label_paths = set(map(Path, label_files))
    arguments = _repeat_option(
        "--labels", [path for path in label_files if Path(path).parent not in label_paths]
    )
    if request.label_options.column:
        arguments += ["--label-column", request.label_options.column]
    arguments += _repeat_option("--benign-label", request.label_options.benign)
    if request.class_mode != "family":
        arguments += ["--classes", request.class_mode]
    file_arguments = shlex.join(files) if 0 < len(files) <= 6 else "FILE..."
    return f"flowsift train {file_arguments} {shlex.join(arguments)} --name NAME --promote"


def _repeat_option(option: str, values: Sequence[str]) -> list[str]:
    return [argument for value in values for argument in (option, value)]
