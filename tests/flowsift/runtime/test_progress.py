import io
import logging
from contextlib import redirect_stderr

import pytest

from flowsift.runtime.logs import log_to_stderr
from flowsift.runtime.progress import show_progress, track_progress

SHOW_CURSOR = "\x1b[?25h"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _terminal_type(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")


def test_terminal_shows_bars_and_log_messages():
    with redirect_stderr(Terminal()) as terminal, log_to_stderr(), show_progress():
        for description in ("[bold]first", "second"):
            with track_progress(description, 4) as advance, track_progress("nested"):
                advance(3)
                logging.getLogger("flowsift").info("message " * 30)
    output = terminal.getvalue()
    assert all(text in output for text in ("[bold]first", "second", "nested", "75%"))
    assert output.count("message " * 29) == 2


def test_redirected_stderr_shows_no_bar():
    with redirect_stderr(io.StringIO()) as stream, show_progress(), track_progress("task", 1) as advance:
        advance()
    assert stream.getvalue() == ""


def test_library_calls_show_no_bar():
    with redirect_stderr(Terminal()) as terminal, track_progress("task", 1) as advance:
        advance()
    assert terminal.getvalue() == ""


def test_cursor_is_restored_despite_an_unfinished_task():
    with redirect_stderr(Terminal()) as terminal:
        with show_progress():
            task = track_progress("task")
            task.__enter__()
        assert SHOW_CURSOR in terminal.getvalue()
        task.__exit__(None, None, None)
