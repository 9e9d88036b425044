"""Cache the footers of stored files, which are immutable. Parsing one takes as long as a lookup's reads."""

from functools import lru_cache
from typing import Any, BinaryIO

import pyarrow.parquet as pq

MAX_CACHED_FOOTERS = 64  # about 2 MB each, for a file of a million flows

type Extremes = tuple[Any, Any] | None


class Footer:
    def __init__(self) -> None:
        self._metadata: pq.FileMetaData | None = None
        self._extremes_by_column: dict[str, list[Extremes]] = {}

    def open_parquet(self, stream: BinaryIO, is_local: bool) -> pq.ParquetFile:
        """Prefetching saves a bucket's round trips, but slows local reads."""
        parquet = pq.ParquetFile(
            stream, metadata=self._metadata, pre_buffer=not is_local, page_checksum_verification=True
        )
        self._metadata = self._metadata or parquet.metadata
        return parquet

    def list_extremes(self, parquet: pq.ParquetFile, column: str) -> list[Extremes]:
        """Return each row group's minimum and maximum of `column`, or None if it has no statistics."""
        if column not in self._extremes_by_column:
            metadata, index = parquet.metadata, [leaf.path for leaf in parquet.schema].index(column)
            self._extremes_by_column[column] = [
                _get_extremes(metadata.row_group(number).column(index).statistics)
                for number in range(metadata.num_row_groups)
            ]
        return self._extremes_by_column[column]


@lru_cache(MAX_CACHED_FOOTERS)
def get_footer(file_name: str) -> Footer:
    """File names are random, so they identify a file in any store."""
    return Footer()


def _get_extremes(statistics: pq.Statistics | None) -> Extremes:
    if statistics is None or not statistics.has_min_max:
        return None
    if statistics.logical_type.type == "TIMESTAMP":
        return statistics.min_raw, statistics.max_raw
    return statistics.min, statistics.max
