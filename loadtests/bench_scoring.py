"""Compare scoring engines on one core and the same models: python -m loadtests.bench_scoring DATA"""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from pathlib import Path

import click
import numpy as np
from threadpoolctl import threadpool_limits

from flowsift.cli.output import print_message
from flowsift.engine import Engine
from flowsift.runtime.cpu_limits import get_cpu_limit
from loadtests import baselines
from loadtests.environments import ONNX_PYTHON, install_onnx_runtime
from loadtests.peer_engines import RemoteEngine, load_novelty_predictor, load_sklearn_predictor, start_engine
from loadtests.tables import describe_hardware, format_markdown_table
from loadtests.timing import LocalEngine

DATA_SETS = {
    "Zeek": "zeek/*.labeled.gz",
    "NSL-KDD": "nsl-kdd/KDDTrain+.txt.gz",
    "UNSW-NB15": "unsw-nb15/UNSW_NB15_testing-set.csv.gz",
    "CIC-IDS2017": "cic-ids2017-corrected",
}
# DRX takes about a minute to fit on each of the larger data sets.
DEFAULT_CASES = (*product(["auto"], DATA_SETS), ("drx", "NSL-KDD"))
BATCH_SIZES = (1, 256, 16_000)
FLOWSIFT, ONEDAL = "flowsift", "oneDAL"
CHECKED_ROWS, TOLERANCE = 2000, 1e-5
MIN_ONEDAL_AGREEMENT = 0.9  # on the most probable class, since its forests are its own
TRIAL_COUNT, TRIAL_SECONDS = 3, 0.08

type Engines = Mapping[str, LocalEngine | RemoteEngine]


def measure_engines(engines: Engines, X: np.ndarray, batch_size: int) -> dict[str, float]:
    """Return each engine's median CPU seconds per row. Trials are interleaved to spread host noise."""
    # Repeat rows if X is smaller than batch_size.
    X = np.resize(X, (max(len(X), batch_size), X.shape[1]))
    batches = [X[start : start + batch_size] for start in range(0, len(X) - batch_size + 1, batch_size)]
    durations: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(TRIAL_COUNT):
        for name, engine in engines.items():
            durations[name] += engine.time_calls(batches, len(durations[name]), TRIAL_SECONDS)
    return {name: float(np.median(samples)) / batch_size for name, samples in durations.items()}


def check_outputs(engines: Engines, X: np.ndarray, expected: np.ndarray) -> None:
    for name, engine in engines.items():
        outputs = engine.predict(X)
        if name == ONEDAL:
            agreement = np.mean(outputs.argmax(axis=1) == expected.argmax(axis=1))
            if agreement < MIN_ONEDAL_AGREEMENT:
                raise click.ClickException(
                    f"{name} agrees on {agreement:.1%} of classes; expected >= {MIN_ONEDAL_AGREEMENT:.0%}."
                )
            print_message(f"{name} agrees on {agreement:.1%} of classes")
        elif not (error := np.abs(outputs - expected).max()) <= TOLERANCE:
            raise click.ClickException(f"{name}'s outputs differ by {error:.2g}; expected <= {TOLERANCE}.")


def compare_engines(baseline: baselines.BaselineModel, tl2cgen: bool) -> dict[str, list[dict[str, float]]]:
    """Return the seconds per row by workload, batch size and engine."""
    X, engine = baseline.test_matrix, Engine(baseline.ensemble)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        baselines.write_peer_files(baseline, directory)

        def start_peer(loader: str) -> RemoteEngine:
            return stack.enter_context(start_engine(ONNX_PYTHON, loader, directory))

        engines: dict[str, LocalEngine | RemoteEngine] = {
            FLOWSIFT: LocalEngine(partial(engine.predict_proba, threads=1)),
            "scikit-learn + XGBoost": LocalEngine(load_sklearn_predictor(directory)),
            "ONNX Runtime": start_peer("onnx"),
            ONEDAL: start_peer("onedal"),
        }
        if tl2cgen:
            engines["TL2cgen"] = LocalEngine(baselines.create_tl2cgen_predictor(baseline.ensemble))
        check_outputs(engines, X[:CHECKED_ROWS], baseline.model.predict_proba(X[:CHECKED_ROWS]))
        timings = {baseline.method: [measure_engines(engines, X, size) for size in BATCH_SIZES]}
        if novelty := baseline.ensemble.novelty:
            # Novelty is a second call on both sides, and all peers share one implementation.
            stages: Engines = {
                FLOWSIFT: LocalEngine(novelty.score),
                "peer": LocalEngine(load_novelty_predictor(directory)),
            }
            check_outputs({"peer": stages["peer"]}, X[:CHECKED_ROWS], novelty.score(X[:CHECKED_ROWS]))
            stage_timings = [measure_engines(stages, X, size) for size in BATCH_SIZES]
            timings[f"{baseline.method} with novelty"] = [
                {name: seconds + stage.get(name, stage["peer"]) for name, seconds in timing.items()}
                for timing, stage in zip(timings[baseline.method], stage_timings, strict=True)
            ]
    return timings


def format_timings(timings: list[dict[str, float]]) -> list[str]:
    """Return a cell per engine, with a figure per batch size, then a ratio per batch size."""
    cells = [
        " / ".join(f"{timing[name] * 1e6:,.{1 if timing[name] < 1e-4 else 0}f}" for timing in timings)
        for name in timings[0]
    ]
    ratios = [
        min(timing[name] for name in timing if name != FLOWSIFT) / timing[FLOWSIFT] for timing in timings
    ]
    return [*cells, *(f"**{ratio:.1f}x**" for ratio in ratios)]


@contextmanager
def restrict_to_one_core() -> Iterator[None]:
    with ExitStack() as stack:
        if hasattr(os, "sched_setaffinity"):
            stack.callback(os.sched_setaffinity, 0, cores := os.sched_getaffinity(0))
            os.sched_setaffinity(0, {max(cores)})
        stack.enter_context(threadpool_limits(1))
        yield


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", type=click.Choice(list(DATA_SETS)), multiple=True, help="Run only these data sets.")
@click.option(
    "--method",
    "methods",
    type=click.Choice(list(baselines.METHODS)),
    multiple=True,
    help="Run only these methods.",
)
@click.option("--tl2cgen", is_flag=True, help="Add TL2cgen, which needs gcc and compiles for many minutes.")
def main(data: Path, only: tuple[str, ...], methods: tuple[str, ...], tl2cgen: bool) -> None:
    """Time the scoring of held-out rows. Fails if the engines' outputs disagree.

    Without options, run auto on every data set and DRX on NSL-KDD.
    """
    peer_versions, table = install_onnx_runtime(), []
    cases = product(methods or baselines.METHODS, only or DATA_SETS) if methods or only else DEFAULT_CASES
    for method, title in cases:
        print_message(f"Fitting and timing {method} on {title}")
        if not (paths := sorted(data.glob(DATA_SETS[title]))):
            raise click.ClickException(f"{data} has no {DATA_SETS[title]}; expected the {title} data set.")
        baseline = baselines.fit_baseline(paths, method, n_jobs=get_cpu_limit())
        with restrict_to_one_core():
            for workload, timings in compare_engines(baseline, tl2cgen).items():
                table.append([workload, title, *format_timings(timings)])
    size_titles = [f"{batch_size:,} row{'s' * (batch_size > 1)}" for batch_size in BATCH_SIZES]
    table.sort(key=lambda row: row[0])
    click.echo(format_markdown_table(["model", "data", *timings[0], *size_titles], table))
    click.echo(f"\nµs per row at {' / '.join(size_titles)}, and flowsift's speed against the fastest peer.")
    click.echo(f"One core of {describe_hardware('numba', 'scikit-learn')}, {peer_versions}.")


if __name__ == "__main__":
    main()
