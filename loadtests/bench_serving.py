"""Compare model servers on one core and the same models: python -m loadtests.bench_serving DATA"""

import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, product
from operator import itemgetter
from pathlib import Path

import click
import uvloop

from flowsift.cli.output import print_message
from loadtests import request_builders, servers
from loadtests.environments import install_onnx_runtime
from loadtests.load_generator import LoadClient, RequestSpec, run_closed_loop
from loadtests.peer_model import ENGINE_TITLES
from loadtests.request_builders import FlowSample
from loadtests.serving_model import WORKLOADS, prepare_workload
from loadtests.tables import describe_hardware, format_markdown_table

FLOWSIFT, BENTOML, MLSERVER = "flowsift", "BentoML", "MLServer"
FINALIST_COUNT = 2  # peer configurations that are timed again after one trial of each

type RequestBuilder = Callable[[FlowSample], RequestSpec]


@dataclass(frozen=True)
class LoadCase:
    """`request_builders` has flowsift's requests by table row. All rows share the fastest peer."""

    flow_count: int
    concurrency: int
    request_builders: dict[str, RequestBuilder]
    peer_servers: tuple[str, ...]

    def format_rate(self, rate: float) -> str:
        if self.concurrency == 1:
            return f"{1e3 / rate:.2f} ms"
        return f"{rate:,.0f} req/s" if self.flow_count == 1 else f"{rate / 1e3:,.0f}k flows/s"


_JSON = request_builders.build_json_request
CASES = {
    "latency": LoadCase(1, 1, {"median latency, one client": _JSON}, (BENTOML, MLSERVER)),
    "single": LoadCase(1, 64, {"one flow per request, 64 clients": _JSON}, (BENTOML, MLSERVER)),
    "json": LoadCase(1000, 4, {"1,000 JSON records": _JSON}, (BENTOML,)),
    "columns": LoadCase(
        1000,
        4,
        {
            "1,000 rows, Arrow": request_builders.build_arrow_request,
            "1,000 rows, gRPC": request_builders.build_grpc_request,
        },
        (MLSERVER,),
    ),
}
PEER_TRANSPORTS = {
    BENTOML: {"JSON": request_builders.build_bentoml_request},
    MLSERVER: {
        "REST": request_builders.build_mlserver_rest_request,
        "gRPC": request_builders.build_mlserver_grpc_request,
    },
}


@dataclass
class Contender:
    title: str
    server: servers.Server
    requests: list[RequestSpec]


@dataclass(frozen=True)
class TrialSettings:
    count: int
    seconds: float
    use_cpu_time: bool


async def run_trial(contender: Contender, case: LoadCase, seconds: float, use_cpu_time: bool) -> float:
    """Return flows per second; at concurrency 1, the inverse of the median latency."""
    server, requests = contender.server, cycle(contender.requests)
    client = LoadClient(server.http_port, server.grpc_port)
    try:
        await run_closed_loop(client, requests, case.concurrency, seconds / 10)  # opens the connections
        cpu_seconds = server.measure_cpu_seconds()
        load = await run_closed_loop(client, requests, case.concurrency, seconds)
        cpu_seconds = server.measure_cpu_seconds() - cpu_seconds
    finally:
        await client.close()
    # An adaptive batcher may shed load while it calibrates, which is not an incorrect response.
    if set(load.outcomes) - {"correct", "retry", "HTTP 503"} or not load.flow_count:
        raise click.ClickException(
            f"The outcomes of {contender.title} were {dict(load.outcomes)}; expected correct responses."
        )
    if use_cpu_time:
        return load.flow_count / max(cpu_seconds, 0.01)
    return 1 / statistics.median(load.latencies) if case.concurrency == 1 else load.flow_count / load.seconds


def screen_peers(
    name: str,
    server: servers.Server,
    case: LoadCase,
    samples: list[FlowSample],
    measure_rate: Callable[[Contender], float],
) -> list[tuple[float, Contender]]:
    """Time each engine in one configuration, and then the fastest engine in the other configurations."""

    def screen_peer(engine: str, transport: str, mode: str) -> tuple[float, Contender]:
        model, build_request = f"{samples[0].model}_{engine}_{mode}", PEER_TRANSPORTS[name][transport]
        requests = [
            build_request(replace(each, model=model, is_exact=engine != "onedal")) for each in samples
        ]
        title = f"{name} + {ENGINE_TITLES[engine]}, {transport}{', batched' * (mode == 'batched')}"
        contender = Contender(title, server, requests)
        return measure_rate(contender), contender

    modes = ("direct",) if case.concurrency == 1 else ("batched", "direct")
    first, *others = product(PEER_TRANSPORTS[name], modes)
    by_engine = {engine: screen_peer(engine, *first) for engine in ENGINE_TITLES}
    fastest_engine = max(by_engine, key=lambda engine: by_engine[engine][0])
    return [*by_engine.values(), *(screen_peer(fastest_engine, *each) for each in others)]


def compare_servers(
    running_servers: dict[str, servers.Server], case: LoadCase, sample: FlowSample, settings: TrialSettings
) -> Iterator[list[str]]:
    """Yield table rows. Trials are interleaved, and each ratio is of adjacent trials."""

    def measure_rate(contender: Contender, seconds: float) -> float:
        return uvloop.run(run_trial(contender, case, seconds, settings.use_cpu_time))

    def screen_contender(contender: Contender) -> float:
        measure_rate(contender, settings.seconds / 3)  # warms up, and lets a batcher calibrate
        rate = measure_rate(contender, settings.seconds / 2)
        print_message(f"{sample.model}: {contender.title}: {case.format_rate(rate)}")
        return rate

    samples = sample.split(case.flow_count, 200 if case.flow_count == 1 else 4)
    own = [
        Contender(title, running_servers[FLOWSIFT], list(map(build_request, samples)))
        for title, build_request in case.request_builders.items()
    ]
    screened = [
        result
        for name in filter(running_servers.__contains__, case.peer_servers)
        for result in screen_peers(name, running_servers[name], case, samples, screen_contender)
    ]
    peers = [contender for _, contender in sorted(screened, key=itemgetter(0))[-FINALIST_COUNT:]]
    for contender in own:
        screen_contender(contender)
    rates: dict[str, list[float]] = {contender.title: [] for contender in own + peers}
    for _, contender in product(range(settings.count), own + peers):
        rates[contender.title].append(measure_rate(contender, settings.seconds))
    medians = {title: statistics.median(values) for title, values in rates.items()}
    best = max((peer.title for peer in peers), key=medians.__getitem__, default=None)
    for title in case.request_builders:
        row = [title, case.format_rate(medians[title])]
        if best:
            ratios = [rate / peer_rate for rate, peer_rate in zip(rates[title], rates[best], strict=True)]
            ratio = f"**{statistics.median(ratios):.1f}x** ({min(ratios):.1f} to {max(ratios):.1f})"
            row += [best, case.format_rate(medians[best]), ratio]
        print_message(f"{sample.model}: {'; '.join(row)}")
        yield row


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", "models", type=click.Choice(list(WORKLOADS)), multiple=True, help="Only these.")
@click.option("--case", "cases", type=click.Choice(list(CASES)), multiple=True, help="Only these.")
@click.option("--no-peers", is_flag=True, help="Time only flowsift.")
@click.option("--trials", type=click.IntRange(1), default=5, show_default=True)
@click.option("--seconds", type=click.FloatRange(0.1, 600), default=0.7, show_default=True, help="Per trial.")
@click.option("--cpu-time", is_flag=True, help="Divide by the server's CPU time, for a busy host.")
@click.option(
    "--work",
    "work_directory",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default="results/serving",
    show_default=True,
    help="Directory that caches the models and MLServer's environment between runs.",
)
def main(
    data: Path,
    models: tuple[str, ...],
    cases: tuple[str, ...],
    no_peers: bool,
    trials: int,
    seconds: float,
    cpu_time: bool,
    work_directory: Path,
) -> None:
    """Benchmark flowsift against the fastest peer. Fails on an incorrect or missing response."""
    models, load_cases = models or tuple(WORKLOADS), [CASES[name] for name in cases or CASES]
    peer_names = set() if no_peers else {name for case in load_cases for name in case.peer_servers}
    samples = {model: prepare_workload(model, data, work_directory) for model in models}
    versions = [describe_hardware("bentoml", "scikit-learn")]
    starters: dict[str, Callable] = {
        FLOWSIFT: partial(servers.start_flowsift, models=[f"{model}:latest" for model in models])
    }
    if peer_names:
        versions.append(install_onnx_runtime("bentoml", "httptools", "joblib", "uvicorn", "uvloop"))
    if BENTOML in peer_names:
        starters[BENTOML] = partial(servers.start_bentoml, models=models)
    if MLSERVER in peer_names:
        servers.install_mlserver(work_directory)
        versions.append(f"mlserver {servers.MLSERVER_VERSION}")
        starters[MLSERVER] = partial(servers.start_mlserver, models=models)
    core, settings = servers.pin_load_generator(share_core=False), TrialSettings(trials, seconds, cpu_time)
    with ExitStack() as stack:
        running = {name: stack.enter_context(start(work_directory, core)) for name, start in starters.items()}
        rows = [
            [WORKLOADS[model].title, *row]
            for model, case in product(models, load_cases)
            for row in compare_servers(running, case, samples[model], settings)
        ]
    header = ["model", "requests", FLOWSIFT, "fastest peer", "its result", "ratio (range over trials)"]
    click.echo(format_markdown_table(header[: len(rows[0])], rows))
    click.echo(f"\nOne core of {', '.join(versions)}.")


if __name__ == "__main__":
    main()
