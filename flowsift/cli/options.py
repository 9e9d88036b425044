"""Options that several commands share."""

from typing import get_args

import click

from flowsift.schema.class_names import ClassMode

files_argument = click.argument("files", nargs=-1, required=True, metavar="FILE...")
optional_files_argument = click.argument("files", nargs=-1, metavar="[FILE]...")
model_option = click.option(
    "--model", required=True, envvar="FLOWSIFT_MODEL", metavar="NAME[:VERSION]", help="The stored model."
)
classes_option = click.option(
    "--classes",
    type=click.Choice(get_args(ClassMode)),
    default="family",
    show_default=True,
    envvar="FLOWSIFT_CLASSES",
    help="Attack families, single attacks, or only benign and attack.",
)
label_column_option = click.option(
    "--label-column",
    envvar="FLOWSIFT_LABEL_COLUMN",
    metavar="COLUMN",
    help="The column that contains the labels.",
)
benign_label_option = click.option(
    "--benign-label",
    multiple=True,
    metavar="LABEL",
    help="An additional label value that means benign. Repeatable.",
)
labels_option = click.option(
    "--labels", multiple=True, metavar="FILE", help="A labelled queue or an incident list. May repeat."
)
seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    show_default=True,
    envvar="FLOWSIFT_SEED",
    help="The same seed gives the same result.",
)
cluster_option = click.option(
    "--cluster",
    envvar="FLOWSIFT_CLUSTER",
    metavar="ADDRESS",
    help="A Dask scheduler that runs the work.",
)
