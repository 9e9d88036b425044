"""Time the console's pages on simulated traffic: python -m loadtests.bench_console [--flows N]"""

import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import click
import httpx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from flowsift.detection.pipeline import DetectionOptions
from flowsift.flow_store.update import open_detector
from flowsift.triage import tables
from flowsift.triage.database import Database, open_database
from loadtests.tables import describe_hardware, format_markdown_table
from service.console import accounts

FLOWS_PER_FINDING = 100
BATCH_COUNT, BEACON_FLOWS_PER_BATCH = 10, 4
BATCH_SECONDS = 8640
START_SECONDS = 1_700_000_000
REQUEST_COUNT = 20
TARGET_MILLISECONDS = 300


def format_addresses(first_octet: int, numbers: np.ndarray) -> pa.Array:
    octets = (numbers // 62_500, numbers // 250 % 250, numbers % 250 + 1)
    return pc.binary_join_element_wise(
        str(first_octet), *(pa.array(each).cast(pa.string()) for each in octets), "."
    )


def simulate_batch(batch_index: int, beacon_count: int) -> pa.RecordBatch:
    """Each beacon has its own destination. The other flows are web traffic of the same hosts."""
    rng = np.random.default_rng(batch_index)
    host_count, flow_count = max(beacon_count // 5, 1), beacon_count * FLOWS_PER_FINDING // BATCH_COUNT
    beacons, cycles = np.divmod(np.arange(beacon_count * BEACON_FLOWS_PER_BATCH), BEACON_FLOWS_PER_BATCH)
    web_count = flow_count - len(beacons)
    web_hosts = rng.integers(0, host_count, web_count)
    web_servers = 8_000_000 + (web_hosts + rng.integers(0, 10, web_count)) % 1000
    beacon_seconds = (
        cycles * BATCH_SECONDS / BEACON_FLOWS_PER_BATCH + beacons % 1000 + rng.random(len(beacons))
    )
    seconds = np.concatenate([beacon_seconds, rng.uniform(0, BATCH_SECONDS, web_count)])
    sizes = np.concatenate([np.full(len(beacons), 400), rng.lognormal(8, 1, web_count).astype(int)])
    columns = {
        "start_time": ((START_SECONDS + batch_index * BATCH_SECONDS + seconds) * 1e6).astype(np.int64),
        "duration": rng.exponential(1, flow_count),
        "src_ip": format_addresses(10, np.concatenate([beacons % host_count, web_hosts])),
        "src_port": rng.integers(32_768, 61_000, flow_count),
        "dst_ip": format_addresses(100, np.concatenate([beacons, web_servers])),
        "dst_port": np.concatenate([4000 + beacons // host_count, np.full(web_count, 443)]),
        "protocol": pa.repeat("tcp", flow_count),
        "state": pa.repeat("established", flow_count),
    }
    columns |= dict.fromkeys(("src_packets", "dst_packets"), 5 + sizes // 1000)
    return pa.record_batch(columns | {"src_bytes": sizes, "dst_bytes": 3 * sizes})


def fill_database(database: Database, flow_count: int) -> str:
    """Return what was stored, in words."""
    with open_detector(database) as detector:
        stored_count = sum(
            detector.append_records([simulate_batch(index, flow_count // FLOWS_PER_FINDING)])
            for index in range(BATCH_COUNT)
        )
        changes = detector.update_findings(DetectionOptions())
    return f"{stored_count:,} simulated flows, {changes.opened_count:,} findings"


def list_page_paths(database: Database) -> dict[str, list[str]]:
    """Each page is requested for a different finding, spread evenly over the ranking."""
    findings = tables.findings
    with database.read() as connection:
        rows = connection.execute(sa.select(findings.c["id", "score"]).order_by(findings.c.score)).all()
        samples = [rows[index] for index in np.linspace(0, len(rows) - 1, REQUEST_COUNT).astype(int)]
        documents = tables.finding_documents.c
        query = sa.select(documents.document).where(documents.finding_id.in_([row.id for row in samples]))
        hosts = [document["evidence"]["top_sources"][0] for document in connection.scalars(query)]
    return {
        "inbox": ["/"] * REQUEST_COUNT,
        "inbox, a later page": [f"/?cursor={row.score}_{row.id}" for row in samples],
        "inbox, a search": [f"/?q={host}" for host in hosts],
        "inbox, one host": [f"/?host={host}" for host in hosts],
        "inbox, type and time": ["/?type=beacon&after=2023-11-15T12:00"] * REQUEST_COUNT,
        "finding": [f"/findings/{row.id}" for row in samples],
        "host": [f"/hosts/{host}" for host in hosts],
        "status": ["/status"] * REQUEST_COUNT,
    }


@contextmanager
def start_console(database: Database) -> Iterator[httpx.Client]:
    with database.write() as connection:
        accounts.add_user(connection, "benchmark", "analyst", accounts.hash_password(secrets.token_hex(16)))
        token = accounts.create_token(connection, "benchmark", "api", timedelta(hours=1))
    command = [sys.executable, "-m", "flowsift", "console", "--port=0", f"--database={database.sqlite_path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            (url,) = re.findall(r"http://127\.0\.0\.1:\d+", server.stdout.readline())
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.terminate()


def measure_milliseconds(client: httpx.Client, path: str) -> float:
    started = time.perf_counter()
    client.get(path).raise_for_status()
    return 1e3 * (time.perf_counter() - started)


@click.command()
@click.option(
    "--flows", "flow_count", type=click.IntRange(1000, 10**8), default=10_000_000, show_default=True
)
def main(flow_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory, open_database(f"{directory}/flowsift.db") as database:
        click.echo(
            f"{describe_hardware('fastapi', 'sqlalchemy')}; SQLite; {fill_database(database, flow_count)}\n"
        )
        rows = []
        with start_console(database) as client:
            for name, paths in list_page_paths(database).items():
                measure_milliseconds(client, paths[0])  # compiles the template
                times = [measure_milliseconds(client, path) for path in paths]
                is_met = "yes" if max(times) <= TARGET_MILLISECONDS else "no"
                rows.append((name, f"{np.median(times):.0f} ms", f"{max(times):.0f} ms", is_met))
    header = ("page", "median", f"slowest of {REQUEST_COUNT}", f"within {TARGET_MILLISECONDS} ms")
    click.echo(format_markdown_table(header, rows))


if __name__ == "__main__":
    main()
