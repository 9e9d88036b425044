"""The start times and sizes of each conversation's flows, from which its regularity is measured.

Medians and clusters cannot be merged as sums are, so a conversation that grows is measured from its whole
series. An update appends one row for each such conversation. A conversation that is aggregated again gets a
new `series_id`, which leaves its earlier rows unreferenced.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.detection.conversations import concatenate_series
from flowsift.flow_store.store import StoreTransaction, concatenate_tables

SERIES_SCHEMA = pa.schema(
    [
        ("pair_key", pa.uint64()),
        ("series_id", pa.uint64()),
        ("start_times", pa.list_(pa.int64())),
        ("flow_sizes", pa.list_(pa.int64())),
    ]
)
MAX_PENDING_BYTES = 64 * 2**20
MAX_SERIES_ROWS_PER_FLOW = 2


def has_excess_series(transaction: StoreTransaction) -> bool:
    """Whether unreferenced rows take enough space to justify aggregating the whole store again."""
    return transaction.count_rows("series") > MAX_SERIES_ROWS_PER_FLOW * transaction.count_rows("flows")


class SeriesFiles:
    """Reads the stored series, and collects the new rows of several shards into one file."""

    def __init__(self, transaction: StoreTransaction) -> None:
        self._transaction, self._stored_files = transaction, transaction.list_files("series")
        self._pending = SERIES_SCHEMA.empty_table()

    def add_rows(self, rows: pa.Table) -> None:
        self._pending = pa.concat_tables([self._pending, rows])
        if self._pending.nbytes > MAX_PENDING_BYTES:
            self.write_pending()

    def read_series(self, conversations: pa.Table, new_rows: pa.Table) -> pa.Table:
        """Return the whole series of each of `conversations`, in order: its stored rows and `new_rows`."""
        store, pair_keys = self._transaction.store, np.sort(conversations["pair_key"])
        stored_rows = (store.read_keys(file, "pair_key", pair_keys) for file in self._stored_files)
        parts = concatenate_tables([*stored_rows, new_rows], SERIES_SCHEMA)
        owners = pc.index_in(parts["series_id"], conversations["series_id"].combine_chunks())
        indices = pc.sort_indices(owners).to_numpy()[: len(owners) - owners.null_count]
        part_counts = np.bincount(owners.drop_null().to_numpy(), minlength=len(conversations))
        series = concatenate_series(parts, indices, part_counts)
        return series.add_column(0, "conversation_id", conversations["conversation_id"])

    def write_pending(self) -> None:
        if len(self._pending):
            self._transaction.add_file("series", self._pending)
        self._pending = SERIES_SCHEMA.empty_table()
