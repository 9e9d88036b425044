"""Progress bars. They are drawn only inside `show_progress`, and only if standard error is a terminal."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

lazy from rich import progress as rich_progress
lazy from rich.console import Console

from flowsift.runtime.text import sanitize_for_display

_lock = threading.RLock()  # reentrant: garbage collection can close a generator that tracks progress
_display: rich_progress.Progress | None = None


class Advance(Protocol):
    def __call__(self, amount: float = 1) -> None: ...


@contextmanager
def show_progress(enabled: bool = True) -> Iterator[None]:
    """Draw the bars of `track_progress` until context exit; with `enabled=False`, hide them."""
    global _display
    previous = _display
    _display = display = _create_display() if enabled and sys.stderr.isatty() else None
    try:
        yield
    finally:
        with _lock:
            _display = previous
            if display and display.live.is_started:  # an interrupted thread may still have a task
                display.stop()


@contextmanager
def track_progress(description: str, total: float | None = None) -> Iterator[Advance]:
    """Yield `advance(amount=1)`, which is thread-safe. Nested contexts get one bar each."""
    with _lock:
        if display := _display:
            task = display.add_task(sanitize_for_display(description), total=total)
            display.start()
    if not display:
        yield lambda amount=1: None
        return

    def advance(amount: float = 1) -> None:
        with _lock:
            if task in display.task_ids:
                display.advance(task, amount)

    try:
        yield advance
    finally:
        with _lock:
            if len(display.task_ids) == 1 and display.live.is_started:
                display.stop()
            display.remove_task(task)


def is_progress_shown() -> bool:
    return _display is not None


def _create_display() -> rich_progress.Progress | None:
    console = Console(file=sys.stderr, soft_wrap=True)
    if not console.is_interactive:  # TERM=dumb
        return None
    return rich_progress.Progress(
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeElapsedColumn(),
        console=console,
        refresh_per_second=4,
        transient=True,
        redirect_stdout=False,
    )
