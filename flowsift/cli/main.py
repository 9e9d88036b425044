"""The `flowsift` command. A subcommand is imported only when it runs, to minimise start-up time."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import click

from flowsift.errors import FlowsiftError
from flowsift.runtime.logs import log_to_stderr
from flowsift.runtime.optional_imports import disable_arrow_pandas_detection
from flowsift.runtime.progress import show_progress
from flowsift.runtime.text import sanitize_for_display

# Each module has a click command named `command`.
COMMANDS = frozendict(
    {
        "demo": ("flowsift.cli.demo", "Label, train and serve on simulated traffic."),
        "detect": ("flowsift.cli.detect", "Rank scans, beacons and other findings, with no labels."),
        "findings": ("flowsift.cli.findings", "List and export the findings in the database."),
        "inspect": ("flowsift.cli.inspect", "Summarise flow files."),
        "convert": ("flowsift.cli.convert", "Write any sensor's flows in one schema."),
        "suggest": ("training.commands.suggest", "Select the most informative flows to label."),
        "label": ("training.commands.label", "Label flows in the terminal, one key each."),
        "train": ("training.commands.train", "Train a model and store it."),
        "evaluate": ("training.commands.evaluate", "Measure a model on labelled flows."),
        "score": ("flowsift.cli.score", "Give each flow a verdict."),
        "serve": ("service.command", "Serve models over HTTP and gRPC."),
        "console": ("service.console.command", "Triage findings in a browser."),
        "users": ("service.console.users_command", "Manage the console's accounts."),
        "models": ("flowsift.cli.models", "List, promote and move stored models."),
        "image": ("flowsift.cli.image", "Build a container image from the store."),
        "experiment": ("training.commands.experiment", "Reproduce a published experiment."),
    }
)
PANDAS_FREE_COMMANDS = frozenset({"inspect", "convert", "evaluate", "score", "detect", "findings"})


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(COMMANDS[cmd_name][0]).command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits silently when the pipe's reader has closed it
        except (FlowsiftError, OSError) as error:
            raise click.ClickException(
                "\n".join(map(sanitize_for_display, str(error).split("\n")))
            ) from error


@contextmanager
def _isolate_child_imports() -> Iterator[None]:
    """Keep the working directory off sys.path in child interpreters: process pools and service workers."""
    previous = os.environ.get("PYTHONSAFEPATH")
    os.environ["PYTHONSAFEPATH"] = previous or "1"
    try:
        yield
    finally:
        if not previous:
            del os.environ["PYTHONSAFEPATH"]


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="flowsift")
@click.pass_context
def main(context: click.Context) -> None:
    """Network intrusion detection that learns from few labels."""
    os.environ.setdefault("BENTOML_DO_NOT_TRACK", "true")
    # XGBoost's threads otherwise busy-wait, which is many times slower on a shared machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Skips the final garbage collection, which takes a sixth of a short command's run time.
    atexit.register(gc.freeze)
    # A program that calls `main` with other arguments than its own may use pandas afterwards.
    if context.invoked_subcommand in PANDAS_FREE_COMMANDS.intersection(sys.argv[1:2]):
        disable_arrow_pandas_detection()
    context.with_resource(_isolate_child_imports())
    if context.invoked_subcommand != "serve":  # the service has its own handler, with timestamps
        context.with_resource(log_to_stderr())
        context.with_resource(show_progress())
