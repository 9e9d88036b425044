"""`flowsift convert`."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext

import click
import pyarrow as pa

from flowsift.cli import options
from flowsift.cli.output import print_message
from flowsift.connections.reading import ReadCounts, iterate_flows
from flowsift.connections.writers import FLOW_WRITERS, is_convert_output
from flowsift.errors import FlowsiftError
from flowsift.readers.sources import list_files
from flowsift.runtime.filesystem import get_file_id
from flowsift.runtime.output_formats import infer_output_format
from flowsift.runtime.overwrite import check_not_input, open_output
from flowsift.runtime.progress import show_progress


@click.command()
@options.files_argument
@click.option("--output", "-o", default="-", metavar="FILE", help="Write here instead of standard output.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(list(FLOW_WRITERS)),
    help="Default: the extension of --output, or jsonl.",
)
def command(files: tuple[str, ...], output: str, output_format: str | None) -> None:
    """Write the flows of any sensors in one schema. FILE may be a directory, a URL, or - for standard input.

    Exits with 1, after converting the valid rows, if any row was rejected.
    """
    write_flows = FLOW_WRITERS[output_format or infer_output_format(output)]
    check_not_input(output, [path for path, _ in list_files(files)])
    counts, flow_count = ReadCounts(), 0

    def iterate_tables() -> Iterator[pa.Table]:
        nonlocal flow_count
        for table in iterate_flows(files, counts=counts):
            flow_count += len(table)
            yield table
        if counts.rejected_count and not flow_count:  # an earlier output must not be replaced by nothing
            raise FlowsiftError(f"all {counts.rejected_count:,} rows were rejected, so there are no flows")

    with (
        show_progress(output != "-" or get_file_id("/dev/stdout") is not None),
        nullcontext(sys.stdout.buffer) if output == "-" else open_output(output, is_convert_output) as stream,
    ):
        write_flows(iterate_tables(), stream)
    print_message(
        f"Converted {counts.record_count:,} records to {flow_count:,} flows: "
        f"{counts.rejected_count:,} rows rejected, {counts.skipped_count:,} other events skipped."
    )
    if counts.rejected_count:
        sys.exit(1)
