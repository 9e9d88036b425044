"""Compare `flowsift detect` with a DuckDB script that groups the log: `python -m loadtests.bench_detect`."""

import statistics
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.csv

from flowsift.layouts.registry import LAYOUTS
from flowsift.runtime.cpu_limits import get_cpu_limit
from loadtests.large_file_generator import FLOWSIFT_COMMAND, measure_command
from loadtests.tables import describe_hardware, format_markdown_table

CHUNK_ROWS = 1_000_000
CONVERSATIONS_PER_FLOW = 0.07
COLUMNS = LAYOUTS["zeek"].headerless[0]
# It reads five columns, and computes each conversation's median interval.
DUCKDB_SCRIPT = f"""
import duckdb, sys
key = '"id.orig_h", "id.resp_h", "id.resp_p", proto'
duckdb.connect(config={{"threads": sys.argv[2]}}).sql(f'''
    SELECT {{key}}, median(gap) FROM (
        SELECT {{key}}, ts - lag(ts) OVER (PARTITION BY {{key}} ORDER BY ts) AS gap
        FROM read_csv('{{sys.argv[1]}}', delim='\t', header=false, skip=1, quote='', names={list(COLUMNS)})
    ) GROUP BY ALL''').to_arrow_table()
"""


def write_zeek_log(row_count: int, path: Path) -> None:
    """Simulate a day of 2,000 hosts, with a heavy-tailed number of flows per conversation."""
    rng = np.random.default_rng(0)
    conversation_count = round(row_count * CONVERSATIONS_PER_FLOW)
    hosts = pa.array([f"10.0.{index // 250}.{index % 250 + 1}" for index in range(2000)])
    servers = pa.array([f"{a}.{b}.{c}.7" for a, b, c in rng.integers(11, 99, (40_000, 3))])
    sources = hosts.take(rng.integers(len(hosts), size=conversation_count))
    destinations = servers.take((rng.random(conversation_count) ** 2 * len(servers)).astype(int))
    ports = rng.choice([443, 443, 443, 80, 8080], conversation_count)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        file.write("\t".join(["#fields", *COLUMNS]).encode() + b"\n")
        for start in range(0, row_count, CHUNK_ROWS):
            size = min(CHUNK_ROWS, row_count - start)
            indices = (rng.random(size) ** 3 * conversation_count).astype(int)
            sent, received = (rng.lognormal(mean, 1.2, size).astype(int) for mean in (7, 9))
            sent_packets, received_packets = sent // 1000 + 5, received // 1400 + 4
            seconds = (start + np.sort(rng.random(size)) * size) / row_count * 86_400
            columns = {
                "ts": (1.7e9 + seconds).round(6),
                "uid": pa.array(rng.integers(10**17, 10**18, size)).cast(pa.string()),
                "id.orig_h": sources.take(indices),
                "id.orig_p": rng.integers(32_768, 61_000, size),
                "id.resp_h": destinations.take(indices),
                "id.resp_p": ports[indices],
                "duration": rng.exponential(3, size).round(6),
                "orig_bytes": sent,
                "resp_bytes": received,
                "orig_pkts": sent_packets,
                "orig_ip_bytes": sent + 52 * sent_packets,
                "resp_pkts": received_packets,
                "resp_ip_bytes": received + 52 * received_packets,
            }
            constants = {
                "proto": "tcp",
                "service": "ssl",
                "conn_state": "SF",
                "local_orig": "T",
                "local_resp": "F",
                "missed_bytes": "0",
                "history": "ShADadFf",
                "tunnel_parents": "-",
            }
            columns |= {name: pa.repeat(value, size) for name, value in constants.items()}
            pyarrow.csv.write_csv(pa.table(columns).select(COLUMNS), file, options)


@click.command(help=__doc__)
@click.option("--rows", "row_count", default=5_000_000, show_default=True)
@click.option("--runs", "run_count", default=3, show_default=True, help="Each side's median run is shown.")
@click.option("--baseline/--no-baseline", "has_baseline", default=True)
def main(row_count: int, run_count: int, has_baseline: bool) -> None:
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory, "conn.log")
        commands = {
            "flowsift detect": (*FLOWSIFT_COMMAND, "detect", log, "--output", Path(directory, "out.jsonl"))
        }
        write_zeek_log(10_000, log)
        measure_command(*commands["flowsift detect"])  # fills the kernel cache
        write_zeek_log(row_count, log)
        if has_baseline:
            commands["DuckDB script"] = (sys.executable, "-c", DUCKDB_SCRIPT, log, get_cpu_limit())
        runs = [[measure_command(*command) for command in commands.values()] for _ in range(run_count)]
    medians = [
        sorted(usages, key=lambda usage: usage.seconds)[len(usages) // 2]
        for usages in zip(*runs, strict=True)
    ]
    click.echo(
        format_markdown_table(
            [f"{row_count:,} simulated flows", "usage"], zip(commands, medians, strict=True)
        )
    )
    if has_baseline:
        ratios = [ours.seconds / baseline.seconds for ours, baseline in runs]
        click.echo(f"\nRatio: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    click.echo(f"\n{get_cpu_limit()} cores of {describe_hardware('pyarrow', 'duckdb')}")


if __name__ == "__main__":
    main()
