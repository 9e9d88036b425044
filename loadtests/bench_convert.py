"""Compare `flowsift convert` to Parquet with DuckDB's COPY: `python -m loadtests.bench_convert`."""

import sys
import tempfile
from pathlib import Path

import click
import pyarrow.parquet

from flowsift.runtime.cpu_limits import get_cpu_limit
from loadtests.flow_log_generator import LOG_FORMATS, write_flow_log
from loadtests.large_file_generator import FLOWSIFT_COMMAND, measure_command
from loadtests.tables import describe_hardware, format_markdown_table

WARM_UP_ROWS = 1000
DUCKDB_SCRIPT = """
import duckdb, sys
reader, source, output, threads = sys.argv[1:]
duckdb.connect(config={"threads": threads}).execute(f"COPY (FROM {reader}('{source}')) TO '{output}'")
"""


def compare_with_duckdb(format_name: str, row_count: int, directory: Path) -> list[str]:
    log_format = LOG_FORMATS[format_name]
    source, output, copy = (directory / name for name in ("flows.log", "flows.parquet", "copy.parquet"))
    for size in (WARM_UP_ROWS, row_count):  # the first run fills the kernel cache
        write_flow_log(log_format, size, source)
        usage = measure_command(*FLOWSIFT_COMMAND, "convert", source, "--output", output)
    reader = "read_csv" if log_format.delimiter else "read_json"
    baseline = measure_command(sys.executable, "-c", DUCKDB_SCRIPT, reader, source, copy, get_cpu_limit())
    flow_count = pyarrow.parquet.read_metadata(output).num_rows
    ratio = usage.seconds / baseline.seconds
    return [format_name, f"{flow_count:,}", str(usage), str(baseline), f"{ratio:.2f}"]


@click.command(help=__doc__)
@click.option("--rows", "row_count", default=5_000_000, show_default=True, help="Records in each file.")
@click.option(
    "--format", "format_names", multiple=True, type=click.Choice(list(LOG_FORMATS)), help="Repeatable."
)
def main(row_count: int, format_names: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as directory:
        rows = [compare_with_duckdb(name, row_count, Path(directory)) for name in format_names or LOG_FORMATS]
    header = [f"{row_count:,} simulated records", "flows", "flowsift convert", "DuckDB COPY", "ratio"]
    click.echo(format_markdown_table(header, rows))
    click.echo(f"\n{get_cpu_limit()} cores of {describe_hardware('pyarrow', 'duckdb')}")


if __name__ == "__main__":
    main()
