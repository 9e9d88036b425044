"""The DuckDB configuration that every out-of-core query shares."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

lazy import duckdb

from flowsift.runtime.cpu_limits import get_cpu_limit

DEFAULT_MEMORY_LIMIT_BYTES = 512 * 2**20


@contextmanager
def open_query_engine(
    memory_limit_bytes: int = DEFAULT_MEMORY_LIMIT_BYTES,
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield an in-memory connection that spills to a private temporary directory, removed on exit.

    Times are UTC, extensions are never downloaded, and row order is defined only by ORDER BY.
    """
    with (
        tempfile.TemporaryDirectory(prefix="flowsift-") as spill_directory,
        duckdb.connect(
            config={
                "memory_limit": f"{memory_limit_bytes}B",
                "threads": get_cpu_limit(),
                "temp_directory": spill_directory,
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "preserve_insertion_order": False,
            }
        ) as connection,
    ):
        connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
        yield connection
