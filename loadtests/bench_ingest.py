"""Measure /ingest with and without a flow store, and the time from a new scan to its event."""

import itertools
import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import click
import httpx
import msgspec
import uvloop

from flowsift.continuous.loop import DetectorSettings, run_detector_once
from flowsift.triage.database import open_database
from loadtests.bench_detect import write_zeek_log
from loadtests.detection_processes import create_detector, read_status
from loadtests.load_generator import HOST, TOKEN, LoadClient, RequestSpec, run_closed_loop
from loadtests.servers import MODEL_NAME, Server, pin_load_generator, start_flowsift, start_ingest_service
from loadtests.soak import train_simulated_model
from loadtests.tables import describe_hardware, format_markdown_table

BATCH_FLOWS = 1000
CONCURRENCY = 8
ROUND_COUNT = 3
SCAN_PORT_COUNT = 300
TRAFFIC_FLOWS = 600  # five seconds of ten million flows a day
MODEL_PATH = f"/v1/models/{MODEL_NAME}/ingest"


async def measure_flow_rate(server: Server, path: str, records: list[dict], seconds: float) -> float:
    requests = [
        RequestSpec(
            path,
            msgspec.json.encode(batch),
            len(batch),
            lambda response, batch=batch: msgspec.json.decode(response)["flows"] == len(batch),
        )
        for batch in itertools.batched(records, BATCH_FLOWS, strict=False)
    ]
    client = LoadClient(server.http_port, server.grpc_port)
    result = await run_closed_loop(client, itertools.cycle(requests), CONCURRENCY, seconds)
    await client.close()
    if set(result.outcomes) != {"correct"}:
        raise click.ClickException(f"{path} had the outcomes {dict(result.outcomes)}; expected only correct.")
    return result.flow_count / result.seconds


def report_throughput(directory: Path, seconds: float) -> None:
    """The rounds are interleaved. Benign traffic is the harder case: the baseline then builds no alert."""
    sample = train_simulated_model(directory)
    benign = [flow for flow, label in zip(sample.records, sample.labels, strict=True) if label == "benign"]
    cores = os.sched_getaffinity(0)
    core, rows = pin_load_generator(share_core=False), []
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, cores)
        plain = stack.enter_context(start_flowsift(directory, core))
        storing = stack.enter_context(
            start_flowsift(directory, core, FLOWSIFT_FLOW_STORE=f"{directory}/flows")
        )
        cases = [(plain, MODEL_PATH), (storing, MODEL_PATH), (storing, "/v1/ingest")]
        for title, records in {"benign": benign, "with attacks": sample.records}.items():
            rounds = [
                [uvloop.run(measure_flow_rate(*case, records, round_seconds)) for case in cases]
                for round_seconds in [seconds / 5] + [seconds] * ROUND_COUNT
            ][1:]  # the first round is a warm-up
            ratios = [stored / baseline for baseline, stored, _ in rounds]
            rates = [f"{statistics.median(column):,.0f}" for column in zip(*rounds, strict=True)]
            rows.append([title, *rates, f"{min(ratios):.0%} to {max(ratios):.0%}"])
    header = ["flows/s, one core", "no store", "store", "store, no model", "store / no store"]
    click.echo(format_markdown_table(header, rows) + "\n")


def build_scan(source_ip: str) -> list[dict]:
    common = {"id.orig_h": source_ip, "id.orig_p": 50_000, "id.resp_h": "10.0.0.9", "proto": "tcp"}
    counts = {"orig_pkts": 1, "orig_ip_bytes": 60, "resp_pkts": 0, "resp_ip_bytes": 0}
    return [
        {"ts": 1.7e9 + 86_400 + port / 10, "id.resp_p": port, "conn_state": "S0", **common, **counts}
        for port in range(1, SCAN_PORT_COUNT + 1)
    ]


def split_log_tail(path: Path, body_count: int) -> list[bytes]:
    """Remove the last flows from a Zeek log, and return them as requests of TRAFFIC_FLOWS."""
    line_count = body_count * TRAFFIC_FLOWS
    with path.open("r+b") as file:
        header = file.readline()
        file.seek(max(path.stat().st_size - 1000 * line_count, len(header)))
        lines = file.readlines()[-line_count:]
        file.truncate(file.tell() - sum(map(len, lines)))
    return [header + b"".join(batch) for batch in itertools.batched(lines, TRAFFIC_FLOWS, strict=False)]


def measure_updates(directory: Path, settings: DetectorSettings, bodies: list[bytes]) -> list[list[float]]:
    """Run the service and the detector as users do, with the default interval.

    Return the seconds from each scan to its event, of its update, and of each of `bodies`' updates.
    """
    env = {
        "FLOWSIFT_DATABASE": str(settings.database_url),
        "FLOWSIFT_FLOW_STORE": str(settings.store_location),
    }
    (events_path := directory / "events.jsonl").touch()
    latencies, scan_seconds, traffic_seconds = [], [], []
    last_success_at = datetime.now(UTC)
    with (
        open_database(settings.database_url) as database,
        create_detector(directory, **env) as detector,
        start_ingest_service(directory, 1, **env) as server,
    ):

        def measure_update(body: bytes) -> float:
            flow_count = read_status(database).flow_count
            httpx.post(
                f"http://{HOST}:{server.http_port}/v1/ingest",
                content=body,
                headers={"Authorization": f"Bearer {TOKEN}"},
                trust_env=False,
                timeout=60,
            ).raise_for_status()
            detector.wait_until(lambda: read_status(database).flow_count > flow_count)
            return read_status(database).update_seconds

        detector.wait_until(lambda: read_status(database).last_success_at > last_success_at)
        for index, body in enumerate(bodies):
            traffic_seconds.append(measure_update(body))
            # Each scan is sent just after an update, so it waits for the rest of the interval.
            source_ip, start_time = f"10.200.0.{index + 1}", time.monotonic()
            scan_seconds.append(measure_update(msgspec.json.encode(build_scan(source_ip))))
            detector.wait_until(lambda text=f'"{source_ip}"': text in events_path.read_text())
            latencies.append(time.monotonic() - start_time)
    return [latencies, scan_seconds, traffic_seconds]


def report_latency(directory: Path, row_count: int, scan_count: int) -> None:
    rows, medians = [], []
    for store_row_count in (row_count // 10, row_count):
        (run_directory := directory / f"size-{store_row_count}").mkdir()
        write_zeek_log(store_row_count + scan_count * TRAFFIC_FLOWS, log := run_directory / "conn.log")
        bodies = split_log_tail(log, scan_count)
        settings = DetectorSettings([str(log)], str(run_directory / "db"), str(run_directory / "flows"))
        run_detector_once(settings)
        log.unlink()
        columns = measure_updates(run_directory, settings, bodies)
        rows.append([f"{store_row_count:,}", *(f"{min(each):.1f} to {max(each):.1f}" for each in columns)])
        medians.append(list(map(statistics.median, columns)))
    rows.append(
        ["ratio of medians", *(f"{large / small:.1f}" for small, large in zip(*medians, strict=True))]
    )
    header = ["stored flows", "scan to event, s", "update for a scan, s"]
    click.echo(format_markdown_table([*header, f"update for {TRAFFIC_FLOWS} ordinary flows, s"], rows) + "\n")


@click.command(help=__doc__)
@click.option("--seconds", default=2.5, show_default=True, help="Of each throughput round; 0 skips them.")
@click.option("--rows", "row_count", default=10_000_000, show_default=True, help="0 skips the scans.")
@click.option("--scans", "scan_count", default=3, show_default=True, help="At each store size.")
def main(seconds: float, row_count: int, scan_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        if seconds:
            report_throughput(Path(directory), seconds)
        if row_count:
            report_latency(Path(directory), row_count, scan_count)
    click.echo(f"Simulated Zeek flows. {describe_hardware('pyarrow', 'duckdb')}")


if __name__ == "__main__":
    main()
