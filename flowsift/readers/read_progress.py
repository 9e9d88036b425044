"""Progress of reading files, in stored bytes: compressed bytes for a compressed file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from flowsift.readers.sources import get_file_size
from flowsift.runtime.progress import Advance, is_progress_shown, track_progress


class ReadProgress:
    """Converts offsets in consecutive files to increments of one progress bar."""

    def __init__(self, advance: Advance, sizes: Mapping[str, int | None]) -> None:
        self._advance = advance
        self._sizes = sizes
        self._offset = 0

    def update_offset(self, stream: Any) -> None:
        if self._sizes and not stream.closed and stream.seekable():
            self.advance_to(stream.tell())

    def finish_file(self, path: str) -> None:
        self.advance_to(self._sizes.get(path) or 0)
        self._offset = 0

    def advance_to(self, offset: int) -> None:
        if offset > self._offset:  # a Parquet reader also seeks backwards
            self._advance(offset - self._offset)
            self._offset = offset


@contextmanager
def track_read_progress(paths: Sequence[str]) -> Iterator[ReadProgress]:
    # A remote file's size costs a request.
    sizes = {path: get_file_size(path) for path in paths} if is_progress_shown() else {}
    total = None if None in sizes.values() else sum(filter(None, sizes.values()))
    with track_progress("Reading flows", total) as advance:
        yield ReadProgress(advance, sizes)
