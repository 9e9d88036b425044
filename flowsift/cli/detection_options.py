"""The options of every command that detects. Their values are `load_detection_settings`' arguments."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path

import click

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OPTIONS = (
    click.option(
        "--local-network",
        "local_networks",
        multiple=True,
        envvar="FLOWSIFT_LOCAL_NETWORK",
        metavar="CIDR",
        help="Your own addresses. Default: the sensor's flags and private ranges. May repeat.",
    ),
    click.option(
        "--model",
        "models",
        multiple=True,
        metavar="NAME[:VERSION]",
        help="A finding model to rank with, or a flow model whose verdicts to add. May repeat.",
    ),
    click.option(
        "--indicators",
        multiple=True,
        type=_EXISTING_FILE,
        help="A list of malicious addresses, networks and domains. May repeat.",
    ),
    click.option("--allowlist", type=_EXISTING_FILE, help="A TOML file of traffic that raises no finding."),
)


def add_detection_options[Command: Callable[..., object]](command: Command) -> Command:
    return reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), command)
