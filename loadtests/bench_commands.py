"""Time the commands on a small and a large input: `python -m loadtests.bench_commands DATA`.

Models use CIC-DDoS2019's flows, and detection uses real Zeek flows. Sizes and durations are randomly scaled.
"""

import os
import shlex
import tempfile
from collections.abc import Iterable
from contextlib import chdir
from pathlib import Path

import click

from flowsift.runtime.cpu_limits import get_cpu_limit
from loadtests.large_file_generator import (
    FLOWSIFT_COMMAND,
    generate_jittered_tables,
    measure_command,
    write_csv,
)
from loadtests.tables import describe_hardware, format_markdown_table
from loadtests.zeek_log_generator import write_zeek_log
from training.methods.registry import METHODS

WARM_UP_ROWS = 5_000
TRAIN_COMMAND = "train flows.csv --label-fraction 0.01"
WARM_UP_COMMANDS = (
    f"{TRAIN_COMMAND} --name warm --method all",
    "suggest flows.csv --count 1 --output queue.csv",
    "score flows.csv --model warm-auto --alerts ocsf",
    "detect conn.log --database flowsift.db",
)
# These run in order, once per input size, in a directory with its own model store.
INPUT_COMMANDS = (
    *(f"{TRAIN_COMMAND} --name {method} --method {method}" for method in METHODS),
    "inspect flows.csv",
    "score flows.csv --model auto",
    "score flows.csv --model auto --format csv",
    "score flows.csv --model auto --format parquet",
    "score flows.csv --model auto --alerts ocsf",
    "evaluate flows.csv --model auto",
    "evaluate flows.csv --model auto --report evaluation.html",
    "suggest flows.csv --count 100 --output queue.csv",
    "models diff drx auto flows.csv",
    "inspect conn.log",
    "convert conn.log --output flows.parquet",
    "convert conn.log --output flows.jsonl",
    "detect conn.log",
    "detect conn.log --report findings.html",
    "detect conn.log --alerts ocsf",
    "detect conn.log --database flowsift.db",
    "findings --database flowsift.db",
)
# These run once, on the last size's store and database.
STORE_COMMANDS = (
    "models list",
    "models show auto",
    "models export drx drx.bentomodel",
    "models promote drx",
    "users list --database flowsift.db",
    "--help",
)


def write_inputs(data: Path, row_count: int, directory: Path) -> None:
    directory.mkdir()
    sources = sorted(data.glob("cic-ddos2019/parquet/*-training.parquet"))
    write_csv(generate_jittered_tables(sources, row_count), directory / "flows.csv")
    write_zeek_log(data, row_count, False, directory / "conn.log")


def time_commands(commands: Iterable[str], directory: Path) -> list[str]:
    """Return the wall and CPU seconds of each command, as table cells."""
    os.environ["BENTOML_HOME"] = str(directory / "store")
    cells = []
    with chdir(directory):
        for command in commands:
            start = os.times()
            usage = measure_command(*FLOWSIFT_COMMAND, *shlex.split(command))
            end = os.times()
            cpu_seconds = (
                end.children_user + end.children_system - start.children_user - start.children_system
            )
            cells.append(f"{usage.seconds:.2f} ({cpu_seconds:.2f})")
    return cells


def format_title(command: str) -> str:
    return f"`train --method {command.split()[-1]}`" if command.startswith("train") else f"`{command}`"


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option(
    "--rows",
    "row_counts",
    type=click.IntRange(WARM_UP_ROWS),
    multiple=True,
    default=(5_000, 100_000),
    show_default=True,
)
def main(data: Path, row_counts: tuple[int, ...]) -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installation has bytecode
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "warm-up")  # fills the Numba and bytecode caches
        write_inputs(data, WARM_UP_ROWS, directory)
        time_commands(WARM_UP_COMMANDS, directory)
        columns = []
        for index, row_count in enumerate(row_counts):
            directory = Path(temporary_directory, str(index))
            write_inputs(data, row_count, directory)
            columns.append(time_commands(INPUT_COMMANDS, directory))
        store_cells = time_commands(STORE_COMMANDS, directory)
    rows = list(zip(map(format_title, INPUT_COMMANDS), *columns, strict=True))
    padding = [""] * (len(row_counts) - 1)
    rows += [
        (format_title(command), cell, *padding)
        for command, cell in zip(STORE_COMMANDS, store_cells, strict=True)
    ]
    header = ["wall (CPU) seconds, by rows", *(f"{row_count:,}" for row_count in row_counts)]
    click.echo(format_markdown_table(header, rows))
    click.echo(f"\n{get_cpu_limit()} cores of {describe_hardware('numba', 'pyarrow')}")


if __name__ == "__main__":
    main()
