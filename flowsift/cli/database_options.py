"""The options of the commands that use the database, the flow store and the continuous detector."""

from collections.abc import Callable, Collection
from functools import reduce

import click
from click.core import ParameterSource

database_option = click.option(
    "--database",
    "database_url",
    envvar="FLOWSIFT_DATABASE",
    metavar="URL",
    help="The database of findings: a SQLite file's path, or postgresql://USER@HOST/NAME.",
)
_STORE_OPTIONS = (
    click.option(
        "--flow-store",
        "store_location",
        envvar="FLOWSIFT_FLOW_STORE",
        metavar="LOCATION",
        help="The directory or bucket URL for flows. Default: the last one used, or beside the database.",
    ),
    click.option(
        "--retention-days",
        type=click.FloatRange(0, 36500, min_open=True),
        envvar="FLOWSIFT_RETENTION_DAYS",
        metavar="DAYS",
        help="How long flows are stored. Default: the last value given, or 7.",
    ),
    click.option(
        "--retention-gib",
        type=click.FloatRange(0, 2**30, min_open=True),
        envvar="FLOWSIFT_RETENTION_GIB",
        metavar="GIB",
        help="The flow store's size limit. Default: the last value given, or 5.",
    ),
)
_LOOP_OPTIONS = (
    click.option(
        "--interval",
        "interval_seconds",
        type=click.FloatRange(0, 86400, min_open=True),
        default=5,
        show_default=True,
        envvar="FLOWSIFT_INTERVAL",
        metavar="SECONDS",
        help="The time from one update's start to the next, while following.",
    ),
    click.option(
        "--wait", is_flag=True, envvar="FLOWSIFT_WAIT", help="Stand by while another detector runs."
    ),
    click.option(
        "--metrics-port",
        type=click.IntRange(1, 65535),
        envvar="FLOWSIFT_METRICS_PORT",
        metavar="PORT",
        help="Serve Prometheus metrics, while following.",
    ),
    click.option(
        "--metrics-host",
        default="127.0.0.1",
        show_default=True,
        envvar="FLOWSIFT_METRICS_HOST",
        metavar="ADDRESS",
        help="The metrics' listen address. They need no token.",
    ),
)


def add_detector_options[Command: Callable[..., object]](command: Command) -> Command:
    """The parameters are named as the fields of DetectorSettings."""
    options = reversed((*_LOOP_OPTIONS, *_STORE_OPTIONS))
    return reduce(lambda decorated, option: option(decorated), options, command)


def reject_options(names: Collection[str], reason: str) -> None:
    """Fail if a parameter in `names` is on the command line. Environment variables may be shared."""
    context = click.get_current_context()
    for parameter in context.command.params:
        if (
            parameter.name in names
            and context.get_parameter_source(parameter.name) is ParameterSource.COMMANDLINE
        ):
            raise click.UsageError(f"{parameter.opts[0]} {reason}.")
