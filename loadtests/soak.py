"""Load the service at twice its capacity, with alert output outages: python -m loadtests.soak"""

import asyncio
import itertools
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import uvloop

import flowsift
from flowsift.cli.output import print_message
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from loadtests import request_builders, servers
from loadtests.alert_sink import AlertSink
from loadtests.load_generator import HOST, LoadClient, LoadStatistics, RequestSpec, run_closed_loop
from loadtests.tables import describe_hardware, format_markdown_table

MAX_IN_FLIGHT = 4000
MAX_MEMORY_GROWTH = 0.05
MIN_OVERLOAD_RATIO = 0.9  # of the capacity
ROUND_COUNT = 3
MAX_ROUND_SECONDS = 20
CAPACITY_CLIENTS = 32
OUTAGES = ("closed", "http_500", "timeout")
UID_PLACEHOLDER = "#" * 12


def train_simulated_model(work_directory: Path) -> request_builders.FlowSample:
    """Train on simulated traffic, and return other flows with their offline verdicts."""
    os.environ["BENTOML_HOME"] = str(work_directory / "store")
    (work_directory / "conn.json").write_text(
        "".join(json.dumps(flow) + "\n" for flow in simulate_zeek_flows(2000))
    )
    command = ["train", str(work_directory / "conn.json"), "--method", "drx", "--name", servers.MODEL_NAME]
    subprocess.run([sys.executable, "-m", "flowsift", *command], check=True, capture_output=True)
    records = [flow | {"uid": UID_PLACEHOLDER} for flow in simulate_zeek_flows(8000, seed=1)]
    detector = flowsift.load(servers.MODEL_NAME)
    verdicts = detector.score_batch(detector.reader.read_records(records))
    labels = np.array(verdicts.classes)[verdicts.label].tolist()
    return request_builders.FlowSample(records, verdicts.matrix, labels, verdicts.score)


class RequestMix:
    """Rounds of 1,000 flows to /ingest, to /score and over gRPC, and five single flows to /score."""

    def __init__(self, sample: request_builders.FlowSample) -> None:
        self._batches = [
            (
                request_builders.build_json_request(part),
                request_builders.build_grpc_request(part),
                len(part.labels) - part.labels.count("benign"),
            )
            for part in sample.split(1000, 8)
        ]
        self._single_flow_requests = itertools.cycle(
            map(request_builders.build_json_request, sample.split(1, 1000))
        )
        self.acknowledged: dict[str, int] = {}

    def __iter__(self) -> Iterator[RequestSpec]:
        rng = random.Random(0)  # a fixed order would favour the request that follows the single flows
        for index, (json_request, grpc_request, attack_count) in enumerate(itertools.cycle(self._batches)):
            requests = [self._build_ingest_request(json_request, f"{index:012}", attack_count)]
            requests += [json_request, grpc_request, *itertools.islice(self._single_flow_requests, 5)]
            yield from rng.sample(requests, len(requests))

    def _build_ingest_request(self, template: RequestSpec, uid: str, attack_count: int) -> RequestSpec:
        """Set every flow's uid to `uid`, so that alerts can be traced to this request."""

        def is_correct(response: bytes) -> bool:
            self.acknowledged[uid] = attack_count
            counts = json.loads(response)
            return (counts["flows"], counts["attacks"]) == (template.flow_count, attack_count)

        body = template.body.replace(UID_PLACEHOLDER.encode(), uid.encode())
        return RequestSpec(f"/v1/models/{servers.MODEL_NAME}/ingest", body, template.flow_count, is_correct)


class Throughput(NamedTuple):
    """Flows with a correct response."""

    per_second: float
    per_cpu_second: float  # of the server; less affected by other load on the host


async def measure_throughput(
    server: servers.Server, load_statistics: LoadStatistics, seconds: float
) -> Throughput:
    """Measure a running load, except in its first quarter, during which the queues fill."""
    await asyncio.sleep(seconds / 4)
    start_time, start_count = time.perf_counter(), load_statistics.flow_count
    start_cpu_seconds = server.measure_cpu_seconds()
    await asyncio.sleep(seconds * 3 / 4)
    flow_count = load_statistics.flow_count - start_count
    return Throughput(
        flow_count / (time.perf_counter() - start_time),
        flow_count / (server.measure_cpu_seconds() - start_cpu_seconds),
    )


async def run_open_loop(
    client: LoadClient,
    requests: Iterator[RequestSpec],
    rate: float,
    seconds: float,
    load_statistics: LoadStatistics,
) -> None:
    """Send `rate` requests per second without waiting for responses."""
    pending: set[asyncio.Task[str]] = set()
    start_time, sent_count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start_time) < seconds:
        while sent_count < rate * elapsed and len(pending) < MAX_IN_FLIGHT:
            task = asyncio.create_task(load_statistics.send(client, next(requests)))
            pending.add(task)
            task.add_done_callback(pending.discard)
            sent_count += 1
        await asyncio.sleep(0.005)
    await asyncio.gather(*pending)
    load_statistics.seconds = seconds


class OverloadRound(NamedTuple):
    request_rate: float  # at capacity
    capacity: Throughput
    overloaded: Throughput
    capacity_statistics: LoadStatistics
    overload_statistics: LoadStatistics


async def run_overload_round(
    server: servers.Server, client: LoadClient, requests: Iterator[RequestSpec], seconds: float
) -> OverloadRound:
    """Measure the capacity, and then the throughput at twice that request rate, with the same requests."""
    capacity_seconds, overload_seconds = seconds / 3, seconds * 2 / 3
    at_capacity, in_overload = LoadStatistics(), LoadStatistics()
    _, capacity = await asyncio.gather(
        run_closed_loop(client, requests, CAPACITY_CLIENTS, capacity_seconds, at_capacity),
        measure_throughput(server, at_capacity, capacity_seconds),
    )
    request_rate = capacity.per_second * at_capacity.outcomes["correct"] / at_capacity.flow_count
    _, overloaded = await asyncio.gather(
        run_open_loop(client, requests, 2 * request_rate, overload_seconds, in_overload),
        measure_throughput(server, in_overload, overload_seconds),
    )
    print_message(
        f"Flows/s: {capacity.per_second / 1e3:,.0f}k; overloaded, {overloaded.per_second / 1e3:,.0f}k."
    )
    return OverloadRound(request_rate, capacity, overloaded, at_capacity, in_overload)


def summarize_rounds(rounds: list[OverloadRound]) -> list[list]:
    """Return (check, measured value, passed) rows."""
    ratios = sorted(each.overloaded.per_second / each.capacity.per_second for each in rounds)
    cpu_ratios = [each.overloaded.per_cpu_second / each.capacity.per_cpu_second for each in rounds]
    capacity = statistics.median(each.capacity.per_second for each in rounds)
    counts = sum((each.overload_statistics.flow_counts_by_route for each in rounds), Counter())
    shares = {route: count / counts.total() for route, count in sorted(counts.items())}
    return [
        [
            "throughput at twice the capacity",
            f"**{statistics.median(ratios):.0%}** of {capacity / 1e3:,.0f}k flows/s ({ratios[0]:.0%} to "
            f"{ratios[-1]:.0%}; {statistics.median(cpu_ratios):.0%} per CPU second)",
            statistics.median(ratios) >= MIN_OVERLOAD_RATIO,
        ],
        [
            "share of those flows, of a third each sent",
            ", ".join(f"{route} {share:.0%}" for route, share in shares.items()),
            len(shares) == 3 and min(shares.values()) >= 0.25,
        ],
    ]


async def inject_periodic_failures(sink: AlertSink, seconds: float) -> None:
    for outage in OUTAGES:
        await asyncio.sleep(0.2 * seconds)
        await sink.simulate_outage(outage, 0.05 * seconds)


async def sample_memory(server: servers.Server, seconds: float) -> list[float]:
    """Return the median resident megabytes in each fifth of the run."""
    samples = []
    for _ in range(100):
        await asyncio.sleep(seconds / 100)
        samples.append(server.measure_memory() / 1e6)
    return [statistics.median(samples[start : start + 20]) for start in range(0, 100, 20)]


async def run_soak_test(
    server: servers.Server, sample: request_builders.FlowSample, sink_port: int, seconds: float
) -> list[list]:
    """Return (check, measured value, passed) rows."""
    client, mix = LoadClient(server.http_port, server.grpc_port), RequestMix(sample)
    requests = iter(mix)
    async with AlertSink(sink_port) as sink:
        warm_up = await run_closed_loop(client, requests, CAPACITY_CLIENTS, 1)
        round_seconds = min(MAX_ROUND_SECONDS, seconds / 2 / ROUND_COUNT)
        rounds = [
            await run_overload_round(server, client, requests, round_seconds) for _ in range(ROUND_COUNT)
        ]
        capacity = statistics.median(each.request_rate for each in rounds)
        seconds, overload = seconds - ROUND_COUNT * round_seconds, LoadStatistics()
        print_message(f"Sending {2 * capacity:,.0f} requests/s for {seconds:g} s, with output outages.")
        _, memory, _ = await asyncio.gather(
            run_open_loop(client, requests, 2 * capacity, seconds, overload),
            sample_memory(server, seconds),
            inject_periodic_failures(sink, seconds),
        )
        recovery = await run_closed_loop(client, requests, 8, 1)
    await client.close()

    load_factor = overload.outcomes.total() / seconds / capacity
    loads = [warm_up, overload, recovery]
    loads += [load for each in rounds for load in (each.capacity_statistics, each.overload_statistics)]
    outcomes = sum((load.outcomes for load in loads), Counter())
    failures = {name: count for name, count in outcomes.items() if name not in ("correct", "retry")}
    missing_count = sum(
        sink.flow_counts[uid] != attack_count for uid, attack_count in mix.acknowledged.items()
    )
    return [
        *summarize_rounds(rounds),
        [
            "requests sent in the run with outages",
            f"{overload.outcomes.total():,} requests, {load_factor:.2f} times capacity",
            load_factor >= 1.9,
        ],
        [
            "correct responses",
            f"{overload.outcomes['correct']:,} ({overload.flow_count / seconds / 1e3:,.0f}k flows/s)",
            overload.outcomes["correct"] > 0,
        ],
        ["retry responses", f"{overload.outcomes['retry']:,}", overload.outcomes["retry"] > 0],
        ["incorrect, lost or unexpected responses", failures or 0, not failures],
        [
            "acknowledged requests with an alert missing",
            f"{missing_count} of {len(mix.acknowledged):,}",
            bool(mix.acknowledged) and not missing_count,
        ],
        [
            "memory by fifth of the run",
            ", ".join(f"{megabytes:.0f}" for megabytes in memory) + " MB",
            # Exclude the first fifth, during which the queues fill.
            memory[-1] <= (1 + MAX_MEMORY_GROWTH) * max(memory[1:3]),
        ],
        ["retry responses after the load", recovery.outcomes["retry"], not recovery.outcomes["retry"]],
    ]


@click.command()
@click.option("--seconds", type=click.FloatRange(10, 86400), default=600, show_default=True, help="In total.")
@click.option("--share-core", is_flag=True, help="Run the server and the load generator on one core.")
def main(seconds: float, share_core: bool) -> None:
    """Fails on an incorrect or lost response, HTTP 500, a lost alert, memory growth or low throughput."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 4 * MAX_IN_FLIGHT), hard_limit))
    with tempfile.TemporaryDirectory() as directory:
        work_directory, (port,) = Path(directory), servers.find_free_ports(1)
        sample, core = train_simulated_model(work_directory), servers.pin_load_generator(share_core)
        alert_settings = {"OUTPUT": "webhook", "FORMAT": "ecs", "URL": f"http://{HOST}:{port}/"}
        with servers.start_flowsift(
            work_directory,
            core,
            **{f"FLOWSIFT_ALERT_{name}": value for name, value in alert_settings.items()},
        ) as server:
            rows = uvloop.run(run_soak_test(server, sample, port, seconds))
        traceback_count = (work_directory / "flowsift.log").read_text().count("Traceback")
        rows.append(["tracebacks in the log", traceback_count, not traceback_count])
        passed = all(row[2] for row in rows)
        if not passed:
            click.echo((work_directory / "flowsift.log").read_text()[-3000:], err=True)
    click.echo(
        format_markdown_table(
            ["check", "measured", ""], [[*row[:2], "ok" if row[2] else "FAILED"] for row in rows]
        )
    )
    click.echo(f"\n{seconds:g} s on {describe_hardware('bentoml')}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
