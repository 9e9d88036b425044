"""Generate large flow files, and measure the time and memory of commands.

Real flows are repeated with each size and duration scaled by an independent random factor, so that
deduplication removes almost no rows.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, cycle
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

from flowsift.readers.partitions import read_batches
from flowsift.schema.batch import FlowBatch
from flowsift.schema.class_names import resolve_labels

FLOWSIFT_COMMAND = [sys.executable, "-m", "flowsift"]


class ResourceUsage(NamedTuple):
    seconds: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gb:.1f} GB"


def measure_command(*command: object) -> ResourceUsage:
    """Run `command`, sampling the resident memory of it and its children at 50 Hz."""
    arguments, peak_bytes, start_time = list(map(str, command)), 0, time.perf_counter()
    with psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        processes = [process]
        for tick in count(1):
            if process.poll() is not None:
                break
            with suppress(psutil.Error):
                processes = processes if tick % 25 else [process, *process.children()]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
            time.sleep(0.02)
    if process.returncode:
        raise click.ClickException(f"`{' '.join(arguments)}` exited with {process.returncode}; expected 0.")
    return ResourceUsage(time.perf_counter() - start_time, peak_bytes / 1e9)


def generate_jittered_tables(sources: list[Path], row_count: int) -> Iterator[pa.Table]:
    """Yield tables with `row_count` rows in total, and each flow's class in `label`."""
    tables = [_convert_to_table(batch) for batch in read_batches(sources)]
    generator = np.random.default_rng(0)
    for table in cycle(tables):
        table = table.select(tables[0].column_names)[:row_count]
        for index, name in enumerate(table.column_names):
            if any(keyword in name for keyword in ("bytes", "dur", "length", "iat")):
                values = table[name].to_numpy()
                # An additive offset also varies rows whose byte counts are zero.
                values = values + ("ip_bytes" in name) * generator.integers(200, size=len(values))
                scaled = (values * generator.lognormal(0, 0.3, len(values))).round(
                    6 if np.nansum(values % 1) else 0
                )
                # A window size is from -1, for none, to 65535.
                values = values if "init_win" in name else scaled
                table = table.set_column(index, name, pa.array(values, from_pandas=True))
        yield table
        if not (row_count := row_count - len(table)):
            return


def write_csv(tables: Iterator[pa.Table], path: Path) -> None:
    with path.open("wb") as file:
        for index, table in enumerate(tables):
            options = pyarrow.csv.WriteOptions(include_header=index == 0, quoting_style="needed")
            pyarrow.csv.write_csv(table, file, options)


def _convert_to_table(batch: FlowBatch) -> pa.Table:
    labels = {label.name for label in batch.layout.labels}
    columns = {name: batch.get_text_column(name).to_arrow() for name in batch.columns if name not in labels}
    columns |= dict(zip(batch.layout.numeric_names, map(pa.array, batch.numbers), strict=True))
    return pa.table(columns | {"label": pa.array(resolve_labels(batch, "family"), pa.string())}).take(
        batch.valid_rows
    )
