"""Compare `score --cluster` on two one-core workers with one: `python -m loadtests.bench_cluster DATA`.

Each worker is bound to a core. The client and the scheduler share those cores with the workers.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import distributed
import psutil

from loadtests.release_scoring import (
    CASES_BY_NAME,
    MODEL_NAME,
    ROW_COUNT,
    WARM_UP_ROWS,
    get_zeek_log,
    import_model,
)
from loadtests.release_trials import Workspace, open_workspace
from loadtests.tables import describe_hardware, format_markdown_table

START_TIMEOUT_SECONDS = 120
# The servers' own profilers and monitors would otherwise take a share of the cores.
DASK_SETTINGS = frozendict(
    DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED="False",
    DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED="False",
)


@contextmanager
def start_cluster(cores: Sequence[int]) -> Iterator[tuple[str, list[psutil.Popen]]]:
    """Yield the scheduler's address on loopback, and the processes."""
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        scheduler_file = str(Path(directory, "scheduler.json"))

        def start_dask(*arguments: str) -> psutil.Popen:
            options = ["--host", "127.0.0.1", "--scheduler-file", scheduler_file]
            options += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            process = psutil.Popen(
                [sys.executable, "-m", "dask", *arguments, *options],
                cwd=directory,
                stderr=subprocess.DEVNULL,
                env={**os.environ, **DASK_SETTINGS},
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        processes = [start_dask("scheduler", "--port", "0")]
        for core in cores:
            processes.append(start_dask("worker", "--nthreads", "1", "--no-nanny"))
            processes[-1].cpu_affinity([core])
        with distributed.Client(scheduler_file=scheduler_file, timeout=START_TIMEOUT_SECONDS) as client:
            client.wait_for_workers(len(cores), START_TIMEOUT_SECONDS)
            address = client.scheduler.address
        yield address, processes


def run_job(
    workspace: Workspace, cluster: tuple[str, list[psutil.Popen]], log: Path, output: Path, options: list[str]
) -> tuple[float, float]:
    """Return the wall time, and the client's CPU time. The cluster is suspended between its jobs."""
    address, processes = cluster
    output.unlink(missing_ok=True)
    for process in processes:
        process.resume()
    start_time = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    arguments = ["score", log, "--model", MODEL_NAME, "--output", output, "--cluster", address, *options]
    usage = workspace.current.run_command(*arguments)
    for process in processes:
        process.suspend()
    return usage.seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_time


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--case",
    "case_names",
    multiple=True,
    default=("score-tsv", "alerts-json"),
    type=click.Choice(list(CASES_BY_NAME)),
)
@click.option("--rows", "row_count", default=ROW_COUNT, show_default=True)
@click.option("--runs", "run_count", default=2, show_default=True, type=click.IntRange(1))
def main(data: Path, case_names: tuple[str, ...], row_count: int, run_count: int) -> None:
    cores, rows = sorted(os.sched_getaffinity(0))[:2], []
    if len(cores) < 2:
        raise click.ClickException("This process may use 1 core; expected at least 2.")
    with open_workspace(data) as workspace, start_cluster(cores[:1]) as one, start_cluster(cores) as two:
        import_model(workspace)
        for case in map(CASES_BY_NAME.__getitem__, case_names):
            outputs = [workspace.current.output_directory / f"{count}-{case.output_name}" for count in (1, 2)]
            results = [
                [
                    run_job(
                        workspace, cluster, get_zeek_log(workspace, size, case.is_json), output, case.options
                    )
                    for cluster, output in zip((one, two), outputs, strict=True)
                ]
                for size in (WARM_UP_ROWS, *[row_count] * run_count)
            ][1:]
            single, double = (statistics.median(run[index][0] for run in results) for index in (0, 1))
            client_seconds = statistics.median(run[1][1] for run in results)
            times = [
                f"{single:.1f} s",
                f"{double:.1f} s",
                f"{single / double:.2f}x",
                f"{client_seconds:.1f} s",
            ]
            rows.append([case.format_title(row_count), *times, case.compare_outputs(*outputs)])
    header = ["case", "one worker", "two workers", "speed-up", "client's CPU time", "results"]
    click.echo(format_markdown_table(header, rows))
    click.echo(f"\n2 cores of {describe_hardware('pyarrow', 'distributed')}")


if __name__ == "__main__":
    main()
