"""Time and memory of `flowsift suggest` over one million flows: `python -m loadtests.bench_suggest DATA`."""

import csv
import gzip
import tempfile
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import click
import msgspec
import numpy as np
import pyarrow as pa

from flowsift.features.extraction import extract_features
from flowsift.readers.partitions import read_batches
from flowsift.runtime.cpu_limits import get_cpu_limit
from loadtests.large_file_generator import (
    FLOWSIFT_COMMAND,
    generate_jittered_tables,
    measure_command,
    write_csv,
)
from loadtests.tables import describe_hardware, format_markdown_table

SUGGESTION_COUNT = 100


def write_table(sources: list[Path], path: Path, row_count: int) -> list[str]:
    """Write an unlabelled CSV to `path`, and return each row's label."""
    labels: list[str] = []

    def generate_unlabelled_tables() -> Iterator[pa.Table]:
        for table in generate_jittered_tables(sources, row_count):
            labels.extend(label or "" for label in table["label"].to_pylist())
            yield table.drop_columns("label")

    write_csv(generate_unlabelled_tables(), path)
    return labels


def write_eve(sources: list[Path], path: Path, row_count: int) -> list[str]:
    """Write an EVE log to `path`, and return each flow's state as a substitute label."""
    events = map(msgspec.json.decode, gzip.decompress(sources[0].read_bytes()).splitlines())
    flows = cycle([event for event in events if event["event_type"] == "flow"])
    labels = []
    with path.open("wb") as file:
        for event, factors in zip(
            flows, np.random.default_rng(0).lognormal(0, 1, (row_count, 2)), strict=False
        ):
            sizes = zip(("bytes_toserver", "bytes_toclient"), factors.tolist(), strict=True)
            flow = event["flow"] | {name: round(event["flow"][name] * factor) for name, factor in sizes}
            file.write(msgspec.json.encode(event | {"flow": flow}) + b"\n")
            labels.append(flow["state"])
    return labels


POOLS = {
    "Zeek fields as CSV (IoT-23, CTU)": ("zeek/*.labeled.gz", write_table),
    "Suricata EVE": ("suricata/*.gz", write_eve),
    "CICFlowMeter (IDS2017 corrected)": ("cic-ids2017-corrected/*.gz", write_table),
}


def measure_suggest(*arguments: object) -> list[str]:
    usage = measure_command(*FLOWSIFT_COMMAND, "suggest", *arguments, "--count", SUGGESTION_COUNT)
    return [f"{usage.seconds:.1f}", f"{usage.peak_gb:.2f}"]


def fill_queue(queue: Path, labels: list[str]) -> None:
    rows = csv.DictReader(queue.read_text().splitlines())
    lines = [f"{row['fingerprint']},{labels[int(row['row']) - 1]}" for row in rows]
    queue.write_text("\n".join(["fingerprint,label", *lines]))


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--flows", "flow_count", default=1_000_000, show_default=True)
def main(data: Path, flow_count: int) -> None:
    rows = []
    for title, (pattern, write_pool) in POOLS.items():
        with tempfile.TemporaryDirectory() as directory:
            pool, first, second, audit = (
                Path(directory, f"{name}.csv") for name in ("pool", "1", "2", "audit")
            )
            labels = write_pool(sorted(data.glob(pattern)), pool, flow_count)
            distinct_count = len(
                np.unique(
                    np.concatenate(
                        [extract_features(batch).compute_row_hashes() for batch in read_batches([pool])]
                    )
                )
            )
            pool_cells = [title, f"{pool.stat().st_size / 1e6:.0f}", f"{distinct_count / flow_count:.0%}"]
            rows.append([*pool_cells, "first round", *measure_suggest(pool, "--output", first)])
            fill_queue(first, labels)
            rows.append(
                [*pool_cells, "second round", *measure_suggest(pool, "--labels", first, "--output", second)]
            )
            rows.append([*pool_cells, "`--audit`", *measure_suggest(pool, "--audit", "--output", audit)])
    click.echo(format_markdown_table(["pool", "MB", "distinct rows", "run", "seconds", "peak GB"], rows))
    click.echo(
        f"\n{flow_count:,} flows, {SUGGESTION_COUNT} per round, "
        f"{get_cpu_limit()} cores of {describe_hardware('pyarrow')}"
    )


if __name__ == "__main__":
    main()
