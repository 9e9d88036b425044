"""Measure time and memory on large files (4 GB of disk): `python -m loadtests.bench_large DATA`."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import pyarrow.csv
import pyarrow.parquet

from flowsift.models.store import ModelStore
from flowsift.readers.partitions import read_batches
from flowsift.runtime.cpu_limits import get_cpu_limit
from loadtests import baselines
from loadtests.large_file_generator import (
    FLOWSIFT_COMMAND,
    generate_jittered_tables,
    measure_command,
    write_csv,
)
from loadtests.tables import describe_hardware, format_markdown_table

SOURCES = {"NSL-KDD": "nsl-kdd/KDDTrain+.txt.gz", "CIC-IDS2017 corrected": "cic-ids2017-corrected/*.gz"}
LARGEST_FOREST_SOURCE = "unsw-nb15/UNSW_NB15_testing-set.csv.gz"
BASELINE_SCRIPT = Path(__file__).with_name("pandas_baseline.py")
MILLION = 1_000_000
TRIAL_COUNT = 5


def fit_and_save_drx(sources: list[Path], work_directory: Path) -> None:
    """Save one DRX model both in the store, as `drx`, and as a pickle for BASELINE_SCRIPT."""
    baseline, batches = (
        baselines.fit_baseline(sources, "drx", n_jobs=get_cpu_limit()),
        list(read_batches(sources)),
    )
    identifiers = [field.name for field in baseline.layout.identifiers if field.name in batches[0].columns]

    def list_categories(column: str) -> Iterator[str]:
        return (category for batch in batches for category in batch.get_text_column(column).values)

    baselines.save_baseline(baseline, "drx", work_directory, list_categories, identifiers=identifiers)
    store = ModelStore()
    store.promote_model(store.list_versions("drx")[-1].tag)  # a bare name would stay at its first version


def compare_with_pandas(sources: list[Path], work_directory: Path) -> Iterator[list[str]]:
    csv_path, parquet_path, flowsift_output, baseline_output = (
        work_directory / name for name in ("in.csv", "in.parquet", "a.parquet", "b.parquet")
    )
    write_csv(generate_jittered_tables(sources, MILLION), csv_path)
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(csv_path), parquet_path)
    # Warm up the kernel cache.
    measure_command(*FLOWSIFT_COMMAND, "score", sources[0], "--model", "drx")
    for source in (csv_path, parquet_path):
        commands = (
            [*FLOWSIFT_COMMAND, "score", source, "--model", "drx", "--output", flowsift_output],
            [sys.executable, BASELINE_SCRIPT, work_directory, source, baseline_output],
        )
        trials = [[measure_command(*command) for command in commands] for _ in range(TRIAL_COUNT)]
        flowsift_usage, baseline_usage = (
            sorted(usages)[TRIAL_COUNT // 2] for usages in zip(*trials, strict=True)
        )
        actual, expected = (
            pyarrow.parquet.read_table(path)["score"] for path in (flowsift_output, baseline_output)
        )
        np.testing.assert_allclose(actual, expected, atol=1e-5)
        yield [
            source.suffix[1:],
            str(flowsift_usage),
            str(baseline_usage),
            f"{baseline_usage.seconds / flowsift_usage.seconds:.1f}x",
        ]


def measure_scaling(
    sources: list[Path], work_directory: Path, row_counts: tuple[int, ...]
) -> list[list[str]]:
    csv_path = work_directory / "in.csv"
    commands = {
        "`inspect`": ["inspect", csv_path],
        "`score` to Parquet": ["score", csv_path, "--model", "drx", "--output", work_directory / "a.parquet"],
        "`score` to JSON Lines": ["score", csv_path, "--model", "drx"],
        "`evaluate`": ["evaluate", csv_path, "--model", "drx"],
        "`train --method drx`": ["train", csv_path, "--name", "big", "--method", "drx"],
        "`train`": ["train", csv_path, "--name", "big"],
    }
    rows = [[title] for title in commands]
    for row_count in row_counts:
        write_csv(generate_jittered_tables(sources, row_count), csv_path)
        for row, arguments in zip(rows, commands.values(), strict=True):
            row.append(str(measure_command(*FLOWSIFT_COMMAND, *arguments)))
    return rows


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", type=click.Choice(["script", "scaling"]))
@click.option(
    "--rows", "row_counts", type=int, multiple=True, default=(MILLION, 10 * MILLION), show_default=True
)
def main(data: Path, only: str | None, row_counts: tuple[int, ...]) -> None:
    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        os.environ["BENTOML_HOME"] = str(work_directory / "store")
        if only != "scaling":
            rows = []
            for title, pattern in SOURCES.items():
                fit_and_save_drx(sorted(data.glob(pattern)), work_directory)
                rows += [
                    [title, *row] for row in compare_with_pandas(sorted(data.glob(pattern)), work_directory)
                ]
            click.echo(
                format_markdown_table(
                    ["one million flows", "format", "flowsift", "pandas script", "ratio"], rows
                )
                + "\n"
            )
        if only != "script":
            sources = [data / SOURCES["NSL-KDD"]]
            fit_and_save_drx(sources, work_directory)
            header = ["command", *(f"{row_count:,} rows" for row_count in row_counts)]
            click.echo(
                format_markdown_table(header, measure_scaling(sources, work_directory, row_counts)) + "\n"
            )
            write_csv(
                generate_jittered_tables([data / LARGEST_FOREST_SOURCE], row_counts[0]),
                work_directory / "in.csv",
            )
            usage = measure_command(*FLOWSIFT_COMMAND, "train", work_directory / "in.csv", "--name", "noisy")
            click.echo(f"`train` on {row_counts[0]:,} rows of UNSW-NB15: {usage}.\n")
    click.echo(f"{get_cpu_limit()} cores of {describe_hardware('pyarrow', 'pandas', 'scikit-learn')}")


if __name__ == "__main__":
    main()
