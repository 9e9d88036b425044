"""Compare the CPU time of building alerts with a release's: `python -m loadtests.bench_alerts DATA`."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

import flowsift
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from loadtests.release_scoring import MODEL_NAME, WARM_UP_ROWS, get_zeek_log, import_model
from loadtests.release_trials import RELEASE, Workspace, open_workspace
from loadtests.tables import describe_hardware, format_markdown_table

TIMER_SCRIPT = Path(__file__).with_name("alert_timer.py")
ATTACK_COUNT = 1000
ROUND_COUNT = 5
# Creation times and the product's version, and the fields whose definition changed after 0.1.0.
IGNORED_KEYS = frozenset({"created_time", "logged_time", "product", "severity", "severity_id"})


def generate_requests(workspace: Workspace, directory: Path) -> Iterator[tuple[str, str, list[Any]]]:
    """Yield each request's title, model and records. The release trains both models."""
    (log := directory / "conn.json").write_text("\n".join(map(json.dumps, simulate_zeek_flows(2000))))
    import_model(workspace, "drx", [log], "--method", "drx")
    import_model(workspace)
    with get_zeek_log(workspace, WARM_UP_ROWS, is_json=True).open() as file:
        captured_flows = list(map(json.loads, file.readlines(4 << 20)))
    for title, model, flows in [
        ("DRX, simulated flows", "drx", simulate_zeek_flows(8000, seed=1)),
        ("default model, flows of `bench-release`", MODEL_NAME, captured_flows),
    ]:
        verdicts = flowsift.load(model).score(flows)
        attacks = [flow for flow, verdict in zip(flows, verdicts, strict=True) if verdict["attack"]]
        attacks = attacks[:ATTACK_COUNT]
        yield f"{title}: 1 attack", model, attacks[:1]
        yield f"{len(attacks):,} attacks from few sources", model, attacks
        spoofed = [
            flow | {"id.orig_h": f"10.1.{index // 256}.{index % 256}"} for index, flow in enumerate(attacks)
        ]
        yield f"{len(attacks):,} attacks, each from its own source", model, spoofed


def call_timer(timer: Any, model: str, path: Path) -> dict[str, Any]:
    print(model, path, file=timer.stdin, flush=True)
    return json.loads(
        timer.stdout.readline(),
        object_pairs_hook=lambda pairs: {key: value for key, value in pairs if key not in IGNORED_KEYS},
    )


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    os.environ["FLOWSIFT_THREADS"] = "1"
    rows = []
    with open_workspace(data) as workspace, tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        timers = [
            stack.enter_context(
                subprocess.Popen([each.environment / "bin" / "python", "-P", TIMER_SCRIPT], **pipes)
            )
            for each in (workspace.baseline, workspace.current)
        ]
        for title, model, records in generate_requests(workspace, Path(directory)):
            (path := Path(directory, "request.json")).write_text(json.dumps(records))
            rounds = [[call_timer(timer, model, path) for timer in timers] for _ in range(ROUND_COUNT)]
            expected, actual = (result["events"] for result in rounds[0])
            for old_event, new_event in zip(expected, actual, strict=True):
                if new_event != old_event:
                    raise click.ClickException(f"{title}: an event is {new_event}; expected {old_event}.")
            old, new = (
                1e3 * min(each["alerts"] for each in results) for results in zip(*rounds, strict=True)
            )
            scoring = 1e3 * min(current["scoring"] for _, current in rounds)
            times = [f"{milliseconds:.1f} ms" for milliseconds in (scoring, old, new)]
            rows.append([title, f"{len(actual):,}", *times, f"{old / new:.1f}x"])
    header = ["request", "alerts", "parsing and scoring", f"alerts in {RELEASE}", "alerts now", "speed-up"]
    click.echo(format_markdown_table(header, rows))
    click.echo(f"\nOne core of {describe_hardware('numpy', 'pyarrow')}.")


if __name__ == "__main__":
    main()
