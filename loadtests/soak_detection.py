"""Ingest at a fixed rate while the detector, a service worker and PostgreSQL are each killed once.

Exits with 1 unless every acknowledged flow is stored, and counted by detection, exactly once, the service and
the detector keep up, and no process's memory grows.
"""

import asyncio
import itertools
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import click
import msgspec
import numpy as np
import psutil
import pyarrow as pa
import uvloop

from flowsift.flow_store import inbox
from flowsift.flow_store.queries import FlowReader
from flowsift.flow_store.storage import Storage
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from flowsift.triage.database import Database, DatabaseError, open_database
from loadtests.detection_processes import (
    TIMEOUT_SECONDS,
    ChildProcess,
    accepts_connections,
    create_detector,
    create_postgresql,
    measure_tree_memory,
    read_status,
)
from loadtests.load_generator import LoadClient, RequestSpec
from loadtests.servers import Server, start_ingest_service
from loadtests.tables import describe_hardware, format_markdown_table

BATCH_FLOWS = 1000
TEMPLATE_COUNT = 20
CONCURRENCY = 16
RETRY_TIMEOUT_SECONDS = 120
OUTAGE_SECONDS = 3
PERIOD_COUNT = 5
SAMPLE_INTERVAL_SECONDS = 0.5
MIN_RATE_SHARE = 0.95
MAX_LAG_SECONDS = 60
# The last period's peak is compared with that of the first three, which include warm-up and two restarts.
MAX_MEMORY_RATIO = 1.25
MEMORY_TOLERANCE_BYTES = 32 * 2**20
PROCESS_NAMES = ("service", "detector", "PostgreSQL")


class Sample(NamedTuple):
    seconds: float
    lag_seconds: float  # since the oldest flow that detection has yet to count was acknowledged
    memory_bytes: tuple[int, ...]  # by PROCESS_NAMES


class Shipper:
    """Retries each batch until it is acknowledged. A flow's uid is its index in the whole run."""

    def __init__(self, flow_rate: int) -> None:
        self.outcomes: Counter[str] = Counter()
        self.acknowledgement_times: list[float] = []
        self._batch_seconds = BATCH_FLOWS / flow_rate
        flows = simulate_zeek_flows(TEMPLATE_COUNT * BATCH_FLOWS)
        self._templates = [
            msgspec.json.encode(
                [flow | {"ts": f"@TIME{row:03}", "uid": f"@BATCH{row:03}"} for row, flow in enumerate(batch)]
            )
            for batch in itertools.batched(flows, BATCH_FLOWS, strict=True)
        ]

    async def send_batches(self, server: Server, seconds: float) -> float:
        """Return the elapsed time. No batch starts after `seconds`, so a slow service lowers the rate."""
        client, start_time, indices = (
            LoadClient(server.http_port, server.grpc_port),
            time.monotonic(),
            itertools.count(),
        )

        async def send_on_schedule() -> None:
            while time.monotonic() < start_time + seconds:
                if (offset := (index := next(indices)) * self._batch_seconds) >= seconds:
                    return
                await asyncio.sleep(start_time + offset - time.monotonic())
                await self._send_batch(client, self._build_request(index, offset))

        await asyncio.gather(*(send_on_schedule() for _ in range(CONCURRENCY)))
        await client.close()
        return max(seconds, time.monotonic() - start_time)

    def measure_lag(self, detected_count: int) -> float:
        pending = self.acknowledgement_times[detected_count // BATCH_FLOWS :]
        return time.monotonic() - pending[0] if pending else 0

    def _build_request(self, index: int, offset_seconds: float) -> RequestSpec:
        body = self._templates[index % TEMPLATE_COUNT].replace(b"@BATCH", b"%d" % index)
        body = body.replace(b"@TIME", b"%.3f" % (1.7e9 + offset_seconds))
        return RequestSpec(
            "/v1/ingest", body, BATCH_FLOWS, lambda text: msgspec.json.decode(text)["flows"] == BATCH_FLOWS
        )

    async def _send_batch(self, client: LoadClient, request: RequestSpec) -> None:
        deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
        while True:
            outcome = await client.send(request)
            self.outcomes[outcome] += 1
            if outcome == "correct":
                self.acknowledgement_times.append(time.monotonic())
                return
            if outcome not in ("lost", "retry") or time.monotonic() > deadline:
                raise click.ClickException(f"A batch was not acknowledged; its last outcome is {outcome}.")
            await asyncio.sleep(0.2)


def inject_faults(seconds: float, detector: ChildProcess, server: Server, postgresql: ChildProcess) -> None:
    start_time = time.monotonic()
    for fraction, target in ((0.25, detector), (0.5, None), (0.75, postgresql)):
        time.sleep(max(0, start_time + fraction * seconds - time.monotonic()))
        if target:
            target.kill_process()
            time.sleep(OUTAGE_SECONDS)
            target.start_process()
        else:
            psutil.Process(server.pid).children()[0].kill()
        name = target.log_path.stem if target else "service worker"
        click.echo(f"Killed {name} at {fraction:.0%} of the run.", err=True)


def count_stored_flows(database: Database, flow_count: int) -> np.ndarray:
    """Return how often each uid below `flow_count` is stored, then the count of all others."""
    counts = np.zeros(flow_count + 1, np.uint16)
    for flows in FlowReader(database).read_all_flows():
        np.add.at(counts, flows["flow_id"].cast(pa.int64()).to_numpy().clip(max=flow_count), 1)
    return counts


def wait_for_backlog(
    detector: ChildProcess, database: Database, storage: Storage, timeout_seconds: float
) -> int:
    """Return the flow count of the first update that begins after the inbox is empty."""

    def has_later_update() -> bool:
        with suppress(DatabaseError):  # a pooled connection may predate the restart of PostgreSQL
            status = read_status(database)
            return bool(status and status.last_success_at and status.last_success_at > emptied_at)
        return False

    detector.wait_until(lambda: not inbox.list_batches(storage), timeout_seconds)
    emptied_at = datetime.now(UTC)
    detector.wait_until(has_later_update, timeout_seconds)
    return read_status(database).flow_count


def report_samples(samples: list[Sample]) -> list[str]:
    """Print each period's figures, and return the failures."""
    periods = [
        samples[len(samples) * index // PERIOD_COUNT : len(samples) * (index + 1) // PERIOD_COUNT]
        for index in range(PERIOD_COUNT)
    ]
    lags = [[sample.lag_seconds for sample in period] for period in periods]
    peaks = np.array([np.max([sample.memory_bytes for sample in period], axis=0) for period in periods])
    rows = [
        [f"{value:,.0f}" for value in (period[-1].seconds, np.median(lag), max(lag), *sizes / 2**20)]
        for period, lag, sizes in zip(periods, lags, peaks, strict=True)
    ]
    header = [
        "until second",
        "median lag, s",
        "peak lag, s",
        *(f"{name}, peak MiB" for name in PROCESS_NAMES),
    ]
    click.echo(format_markdown_table(header, rows) + "\n")
    failures = [
        f"The memory of {name} grew from {early / 2**20:,.0f} to {last / 2**20:,.0f} MiB."
        for name, early, last in zip(PROCESS_NAMES, peaks[:3].max(axis=0), peaks[-1], strict=True)
        if last > MAX_MEMORY_RATIO * early + MEMORY_TOLERANCE_BYTES
    ]
    if (max_lag := max(map(max, lags))) > MAX_LAG_SECONDS:
        failures.append(f"The lag reached {max_lag:.0f} s; expected at most {MAX_LAG_SECONDS}.")
    return failures


@click.command(help=__doc__)
@click.option("--seconds", type=click.FloatRange(10, 86_400), default=600, show_default=True)
@click.option(
    "--rate", "flow_rate", type=click.IntRange(1), default=50_000, show_default=True, help="Flows/s."
)
def main(seconds: float, flow_rate: int) -> None:
    shipper, samples, detected_count = Shipper(flow_rate), [], 0
    with ExitStack() as stack:
        directory, data_directory = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2)
        )
        postgresql, url = create_postgresql(data_directory)
        stack.enter_context(postgresql).wait_until(lambda: accepts_connections(url))
        database, storage = stack.enter_context(open_database(url)), Storage(str(directory / "flows"))
        env = {"FLOWSIFT_DATABASE": url, "FLOWSIFT_FLOW_STORE": storage.location}
        detector = stack.enter_context(create_detector(directory, **env))
        server = stack.enter_context(start_ingest_service(directory, 2, **env))
        wait_for_backlog(detector, database, storage, TIMEOUT_SECONDS)
        with ThreadPoolExecutor() as pool:
            start_time = time.monotonic()
            sending = pool.submit(uvloop.run, shipper.send_batches(server, seconds))
            faults = pool.submit(inject_faults, seconds, detector, server, postgresql)
            while not sending.done():
                memory = (
                    measure_tree_memory(server.pid),
                    detector.measure_memory(),
                    postgresql.measure_memory(),
                )
                with suppress(DatabaseError):  # while PostgreSQL is down
                    detected_count = read_status(database).flow_count
                samples.append(
                    Sample(time.monotonic() - start_time, shipper.measure_lag(detected_count), memory)
                )
                time.sleep(SAMPLE_INTERVAL_SECONDS)
        faults.result()
        flow_count, end_time = shipper.outcomes["correct"] * BATCH_FLOWS, start_time + sending.result()
        failures = report_samples(samples)
        if flow_count / sending.result() < MIN_RATE_SHARE * flow_rate:
            failures.append(f"The service accepted under {MIN_RATE_SHARE:.0%} of --rate={flow_rate}.")
        click.echo(f"Acknowledged {flow_count:,} flows, at {flow_count / sending.result():,.0f} a second.")
        click.echo(f"Request outcomes: {dict(shipper.outcomes)}")
        postgresql.wait_until(lambda: accepts_connections(url))
        detected_count = wait_for_backlog(detector, database, storage, max(600, 2 * seconds))
        click.echo(
            f"The detector had analysed the last flow after {time.monotonic() - end_time:.0f} more seconds."
        )
        detector.kill_process()  # compaction would replace the files that are being read
        counts = count_stored_flows(database, flow_count)
    lost_count, repeated_count = np.count_nonzero(counts[:-1] == 0), np.count_nonzero(counts[:-1] > 1)
    click.echo(
        f"Lost: {lost_count:,}. Stored twice: {repeated_count:,}. Counted by detection: {detected_count:,}."
    )
    click.echo(describe_hardware("pyarrow", "duckdb"))
    if lost_count or repeated_count or counts[-1] or detected_count != flow_count:
        failures.append(f"Expected each of {flow_count:,} flows exactly once.")
    if failures:
        raise click.ClickException(" ".join(failures))
    click.echo("Every acknowledged flow is counted exactly once, and memory is flat.")


if __name__ == "__main__":
    main()
