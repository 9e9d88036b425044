"""`flowsift demo`: from unlabelled logs to findings and a served model, by running the real commands."""

import csv
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
import httpx

from flowsift.errors import FlowsiftError
from flowsift.runtime.progress import track_progress
from flowsift.runtime.text import format_table
from flowsift.simulation.office_day import simulate_office_day
from flowsift.simulation.zeek_traffic import ZeekRecord, simulate_zeek_flows

NEW_FLOW_COUNT, QUERIES_PER_ROUND = 2_000, 40
QUEUE_COLUMNS = "row label guess similar source destination destination_port service".split()
STARTUP_TIMEOUT_SECONDS = 300  # the first start on a machine compiles the engine
STOP_TIMEOUT_SECONDS = 20
NEXT_STEPS = """\
  flowsift detect LOGS                                 # Zeek, Suricata, NetFlow, cloud flow logs or a pcap
  flowsift console LOGS                                # triage the findings in a browser
  flowsift label LOGS --output labels.csv              # teach a flow model: one key per flow
  flowsift train LOGS --labels labels.csv --name mine --promote
  flowsift serve --model mine"""


@click.command()
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIRECTORY",
    help="Leave the log, the queues and the model in this new directory.",
)
def command(keep: Path | None) -> None:
    """Detect, label, train and serve on simulated traffic. Needs no network, and has its own store."""
    if keep and keep.exists():
        raise FlowsiftError(f"{keep} already exists; name a new directory")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that SIGTERM also cleans up
    try:
        with tempfile.TemporaryDirectory(prefix="flowsift-demo-") as temporary_directory:
            directory = (keep or Path(temporary_directory)).resolve()
            directory.mkdir(parents=True, exist_ok=True)
            _run_demo(CommandRunner(directory))
    finally:
        signal.signal(signal.SIGTERM, previous)
    _print_heading("Now with your own logs")
    click.echo(NEXT_STEPS)
    _print_heading("To open the console on this simulated day")
    click.echo(textwrap.indent("\n".join(list_console_commands(keep)), "  "))


def list_console_commands(kept_directory: Path | None) -> list[str]:
    """Return commands that run as printed, also from an environment that is not on PATH."""
    program = "flowsift" if shutil.which("flowsift") else str(Path(sys.executable).with_name("flowsift"))
    directory = kept_directory or Path("demo")
    commands = [] if kept_directory else [[program, "demo", "--keep", str(directory)]]
    commands.append(
        [program, "console", str(directory / "conn.log"), "--database", str(directory / "flowsift.db")]
    )
    return list(map(shlex.join, commands))


def _run_demo(runner: CommandRunner) -> None:
    flows = simulate_office_day()
    _print_heading(f"1. Detect: a simulated day of an office's Zeek log, {len(flows):,} flows with no labels")
    true_labels = [flow.pop("label") for flow in flows]
    (runner.directory / "conn.log").write_text("".join(json.dumps(flow) + "\n" for flow in flows))
    click.echo("  Among web traffic and periodic services: a beacon, a port scan and password guessing.")
    click.echo("\n" + textwrap.indent(runner.run_command("detect", "conn.log"), "    "), nl=False)

    labels: list[str] = []
    titles = "flows of every kind", "flows that the first answers leave open"
    for round_number, title in enumerate(titles, 1):
        _print_heading(f"{round_number + 1}. flowsift asks about {QUERIES_PER_ROUND} {title}")
        queue = f"queue{round_number}.csv"
        runner.run_command(
            "suggest", "conn.log", *labels, "--count", str(QUERIES_PER_ROUND), "--output", queue
        )
        _label_queue(runner.directory / queue, true_labels)
        labels += ["--labels", queue]

    _print_heading(f"4. Train on those {2 * QUERIES_PER_ROUND} answers")
    result = runner.run_command("train", "conn.log", *labels, "--name", "demo").strip()
    click.echo("\n".join(_wrap_text(line) for line in result.splitlines()))

    _print_heading(f"5. Serve the model, and post {NEW_FLOW_COUNT:,} flows that it has not seen")
    flows = simulate_zeek_flows(NEW_FLOW_COUNT, seed=1)
    true_labels = [flow.pop("label") for flow in flows]
    with runner.serve_model("demo") as url:
        click.secho(f"  POST {url}/v1/models/demo/score", fg="cyan")
        response = httpx.post(
            f"{url}/v1/models/demo/score", json=flows, timeout=STARTUP_TIMEOUT_SECONDS, trust_env=False
        )
        verdicts = response.raise_for_status().json()
    _print_verdicts(flows, true_labels, verdicts)


def _label_queue(queue: Path, true_labels: list[str]) -> None:
    with queue.open(newline="") as file:
        rows = [row | {"label": true_labels[int(row["row"]) - 1]} for row in csv.DictReader(file)]
    with queue.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    _print_table(QUEUE_COLUMNS, [[row[name] for name in QUEUE_COLUMNS] for row in rows[:5]])
    label_counts = Counter(row["label"] for row in rows)
    answers = ", ".join(f"{count} {label}" for label, count in label_counts.most_common())
    click.echo(_wrap_text(f"You would fill in the label column. Here the simulation did: {answers}."))


def _print_verdicts(flows: list[ZeekRecord], true_labels: list[str], verdicts: list[dict[str, Any]]) -> None:
    rows = []
    for kind, count in Counter(true_labels).most_common():
        flow, verdict = flows[true_labels.index(kind)], verdicts[true_labels.index(kind)]
        alerts = sum(
            each["attack"] for each, label in zip(verdicts, true_labels, strict=True) if label == kind
        )
        endpoints = f"{flow['id.orig_h']} -> {flow['id.resp_h']}:{flow['id.resp_p']}"
        rows.append([kind, f"{alerts} of {count:,}", endpoints, verdict["label"], f"{verdict['score']:.2f}"])
    _print_table(["simulated as", "alerts", "the first of them", "verdict", "score"], rows)
    click.echo("  Simulated traffic is easy: these counts do not predict results on a real network.")


class CommandRunner:
    """Runs flowsift in the demo's directory, with a store of its own and none of the user's settings."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("FLOWSIFT_")},
            "BENTOML_HOME": str(directory / "store"),
        }

    def run_command(self, *arguments: str) -> str:
        with self._start_command(*arguments) as process, track_progress(arguments[0]):
            output, _ = process.communicate()
            if process.returncode:
                raise self._build_error(f"`flowsift {arguments[0]}` failed")
        return output

    @contextmanager
    def serve_model(self, model: str) -> Iterator[str]:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + STARTUP_TIMEOUT_SECONDS
        options = "--port", str(port), "--grpc-port", "0", "--workers", "1"
        with (
            self._start_command("serve", "--model", model, *options) as process,
            httpx.Client(trust_env=False) as client,
        ):
            while not _is_ready(client, url):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise self._build_error("the service did not start")
                time.sleep(0.1)
            yield url

    @contextmanager
    def _start_command(self, *arguments: str) -> Iterator[subprocess.Popen[str]]:
        click.secho(f"  $ flowsift {' '.join(arguments)}", fg="cyan")
        with (
            (self.directory / "messages.txt").open("w") as messages,
            subprocess.Popen(
                [sys.executable, "-m", "flowsift", *arguments],
                cwd=self.directory,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=messages,
                text=True,
            ) as process,
        ):
            try:
                yield process
            finally:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(STOP_TIMEOUT_SECONDS)
                process.kill()
                process.wait()

    def _build_error(self, summary: str) -> FlowsiftError:
        return FlowsiftError(f"{summary}:\n{(self.directory / 'messages.txt').read_text()[-2000:].strip()}")


def _is_ready(client: httpx.Client, url: str) -> bool:
    try:
        return client.get(f"{url}/readyz").is_success
    except httpx.TransportError:
        return False


def _print_heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _wrap_text(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="  ")


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    click.echo("\n" + textwrap.indent(format_table(header, rows, left=len(header)), "    ") + "\n")
