"""Run nfpcapd and nfdump in a private directory, on files with fixed names."""

import io
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from flowsift.errors import FlowsiftError

CSV_BLOCK_BYTES = 8 << 20
INPUT_FILE, FLOW_DIRECTORY = "input", "flows"
# nfpcapd's active and inactive timeouts, in seconds. Pairing joins records, but cannot split one.
METER_TIMEOUTS = "1,1"

# nfdump's output tokens. The end time is %tsr + %td, because nfdump 1.7.1 prints wrong milliseconds for %ter.
_TOKEN_TYPES = frozendict(
    dict.fromkeys(("tsr", "td", "trr", "dp"), pa.float64())
    | dict.fromkeys(("pr", "sp", "ipkt", "ibyt", "opkt", "obyt", "exp", "msec", "fwd"), pa.int64())
    | dict.fromkeys(("sa", "da", "ra", "flg", "evt", "in", "dir"), pa.string())
)


def find_program(name: str) -> str:
    if path := shutil.which(name):
        return str(Path(path).absolute())
    raise FlowsiftError(
        f"packet captures and nfcapd files require the program {name}, which is not on PATH; "
        "install it with `sudo apt-get install nfdump` (macOS: `brew install nfdump`)"
    )


@contextmanager
def _start_program(
    name: str, arguments: list[str], directory: Path, **streams: Any
) -> Iterator[subprocess.Popen]:
    command, environment = [find_program(name), *arguments], {"TZ": "UTC", "LC_ALL": "C"}
    with subprocess.Popen(
        command, cwd=directory, env=environment, stdin=subprocess.DEVNULL, **streams
    ) as process:
        try:
            yield process
        except BaseException:  # includes a consumer that closes the generator
            process.kill()
            raise


def _run_program(name: str, arguments: list[str], directory: Path) -> tuple[int, str]:
    """Return the exit status, and stdout and stderr as one text."""
    with _start_program(
        name, arguments, directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        output, _ = process.communicate()
    return process.returncode, output.decode(errors="replace")


def convert_capture_to_flows(directory: Path, report_warning: Callable[[str], None]) -> None:
    (directory / FLOW_DIRECTORY).mkdir()
    arguments = ["-r", INPUT_FILE, "-w", FLOW_DIRECTORY, "-e", METER_TIMEOUTS]
    exit_status, log = _run_program("nfpcapd", arguments, directory)
    # nfpcapd exits with status 0 after a read error.
    read_error = re.search(r"read error: '(.*)'", log)
    if exit_status or (read_error and "truncated" not in read_error[1]):
        lines = [line for line in log.splitlines() if line and not line.startswith("Add flow source")]
        reason = read_error[1] if read_error else "; ".join(lines[-3:]) or f"exit status {exit_status}"
        raise FlowsiftError(
            f"nfpcapd cannot decode the capture ({reason}); "
            "expected an intact capture of one link type: Ethernet, raw IP, BSD loopback or Linux cooked v1"
        )
    if read_error:
        report_warning("the capture is truncated; the packets before the truncation were read")
    totals = re.search(r"Total: Processed: (\d+), skipped: \d+, short caplen: (\d+), unknown: (\d+)", log)
    if totals and (skipped_count := sum(map(int, totals.groups()[1:]))):
        report_warning(
            f"nfpcapd skipped {skipped_count:,} of {int(totals[1]):,} packets: incomplete or unknown headers"
        )


def list_samplers(directory: Path) -> list[tuple[int, int]]:
    """Return (sampling rate, exporter id) pairs, in increasing order of rate."""
    _, listing = _run_program("nfdump", ["-E", INPUT_FILE], directory)
    samplers = []
    for exporter_id, description in re.findall(r"SysID: *(\d+)(.*?)(?=SysID|\Z)", listing, re.DOTALL):
        for interval, space in re.findall(r"packet interval: *([1-9]\d*), packet space: *(\d+)", description):
            samplers.append((1 + int(space) // int(interval), int(exporter_id)))
    return sorted(samplers)


def dump_rows(
    directory: Path, input_arguments: list[str], report_warning: Callable[[str], None]
) -> Iterator[pa.RecordBatch]:
    arguments = [
        *input_arguments,
        "-q",
        "-N",
        "-6",
        "-o",
        "fmt:" + ",".join(f"%{token}" for token in _TOKEN_TYPES),
    ]
    log_path, row_count = directory / "log", 0
    with (
        log_path.open("wb") as log_file,
        _start_program("nfdump", arguments, directory, stdout=subprocess.PIPE, stderr=log_file) as process,
    ):
        assert process.stdout is not None
        while block := process.stdout.read(CSV_BLOCK_BYTES) + process.stdout.readline():
            if block := block.removesuffix(b"No matching flows\n"):
                rows = _parse_rows(block)
                row_count += len(rows)
                yield from rows.combine_chunks().to_batches()
    log = "; ".join(log_path.read_text(errors="replace").strip().splitlines()[:3])
    if process.returncode or (log and not row_count):
        raise FlowsiftError(f"nfdump cannot read the file ({log or f'exit status {process.returncode}'})")
    if log:
        report_warning(f"the file is truncated or damaged; nfdump read {row_count:,} records ({log})")


def _parse_rows(block: bytes) -> pa.Table:
    try:
        return pyarrow.csv.read_csv(
            io.BytesIO(block.translate(None, b" ")),
            pyarrow.csv.ReadOptions(column_names=list(_TOKEN_TYPES), use_threads=False),
            convert_options=pyarrow.csv.ConvertOptions(column_types=dict(_TOKEN_TYPES)),
        )
    except pa.ArrowInvalid as error:
        raise FlowsiftError(
            f"nfdump printed an invalid record ({error}); expected nfdump 1.7's output"
        ) from error
