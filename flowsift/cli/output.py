"""Messages of commands. Results go to standard output, and messages to standard error."""

import sys

from flowsift.runtime.text import sanitize_for_display


def print_message(message: str) -> None:
    """Print one line, with control characters escaped and URL credentials redacted."""
    print(sanitize_for_display(message), file=sys.stderr, flush=True)
