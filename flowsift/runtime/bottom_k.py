"""Bottom-k sampling: a bounded sample of a stream that does not depend on its batch boundaries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

MAX_KEY = np.uint64(2**64 - 1)


class RowBatch(Protocol):
    def take(self, indices: np.ndarray, /) -> Self: ...

    @classmethod
    def concat(cls, batches: Sequence[Self], /) -> Self: ...


@dataclass(frozen=True)
class BottomKSample[T: RowBatch]:
    rows: T  # the first row of each key
    keys: np.ndarray  # distinct and ascending
    counts: np.ndarray  # occurrences of each key


class BottomKSampler[T: RowBatch]:
    """Keep one row for each of the `max_size` lowest distinct uint64 keys."""

    def __init__(self, max_size: float) -> None:
        self.max_size = max_size
        self.max_key = MAX_KEY  # decreases once the sample is full
        self._parts: list[BottomKSample[T]] = []

    def add(
        self, rows: T, keys: np.ndarray, mask: np.ndarray | bool = True, counts: np.ndarray | int = 1
    ) -> None:
        """Add the rows that `mask` selects. `counts` holds the occurrences that each row represents."""
        indices = np.flatnonzero(mask & (keys <= self.max_key))
        distinct_keys, first, totals = _group_keys(keys[indices], np.broadcast_to(counts, len(keys))[indices])
        self._parts.append(BottomKSample(rows.take(indices[first]), distinct_keys, totals))
        if sum(len(part.keys) for part in self._parts) > 1.5 * self.max_size:
            self.get_sample()

    def get_sample(self) -> BottomKSample[T]:
        """Merge and truncate the buffered rows. Requires an earlier call of `add`."""
        keys, first, counts = _group_keys(
            np.concatenate([part.keys for part in self._parts]),
            np.concatenate([part.counts for part in self._parts]),
        )
        if len(keys) > self.max_size:
            keys, first, counts = (column[: int(self.max_size)] for column in (keys, first, counts))
            self.max_key = keys[-1]
        rows = self._parts[0].rows.concat([part.rows for part in self._parts])
        self._parts = [BottomKSample(rows.take(first), keys, counts)]
        return self._parts[0]


def _group_keys(keys: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct keys, the first index of each, and the sum of `counts` for each."""
    distinct_keys, first, groups = np.unique(keys, return_index=True, return_inverse=True)
    return distinct_keys, first, np.bincount(groups, counts).astype(np.int64)
