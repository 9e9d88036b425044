"""Report the files of a directory that contain no flows."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePath

from flowsift.errors import UnsupportedInputError
from flowsift.readers.sources import InputFile

logger = logging.getLogger(__name__)

MAX_LISTED_NAMES = 10


def get_log_name(path: str) -> str:
    """Return the file name without rotation times and extensions: `dns` for `dns.01:00:00-02:00:00.log`."""
    return re.split(r"\.|[_-]\d", PurePath(path).name)[0]


class SkippedFiles:
    def __init__(self, file_count: int) -> None:
        self._file_count = file_count
        self._errors: dict[str, str] = {}

    def add_file(self, file: InputFile, error: UnsupportedInputError) -> None:
        """Raise `error` if the file was named explicitly, or if no other file can have flows."""
        self._errors[file.path] = str(error)
        if not file.in_directory or len(self._errors) == self._file_count:
            raise error

    def report_files(self) -> None:
        report_skipped_files(self._errors)


def report_skipped_files(errors: Mapping[str, str]) -> None:
    """Log one line for all skipped files. `errors` maps each path to its error, which names the path."""
    if not errors:
        return
    first_error = next(iter(errors.values()))
    if len(errors) == 1:
        logger.warning(f"Skipped {first_error}")
        return
    counts = Counter(map(get_log_name, errors))
    names = [f"{name} ({count:,})" for name, count in counts.most_common(MAX_LISTED_NAMES)]
    names += ["..."] * (len(counts) > MAX_LISTED_NAMES)
    logger.warning(
        f"Skipped {len(errors):,} files without flows: {', '.join(names)}. The first is {first_error}"
    )
