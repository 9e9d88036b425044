"""The command line's logging handler: sanitised messages on standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from flowsift.runtime.text import sanitize_for_display

LOGGER_NAMES = ("flowsift", "training", "service")


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because the progress display and click's runner replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(sanitize_for_display(record.getMessage()) + "\n")
        sys.stderr.flush()


_handler = _StderrHandler()


def install_log_handler() -> None:
    """Write first-party records of level INFO and above to standard error. Idempotent."""
    for logger in map(logging.getLogger, LOGGER_NAMES):
        logger.setLevel(logging.INFO)
        logger.addHandler(_handler)


def is_log_handler_installed() -> bool:
    return _handler in logging.getLogger(LOGGER_NAMES[0]).handlers


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Install the handler, and remove it on context exit."""
    install_log_handler()
    try:
        yield
    finally:
        for logger in map(logging.getLogger, LOGGER_NAMES):
            logger.removeHandler(_handler)
