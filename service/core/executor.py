"""Threads for the requests that are too large to process on the event loop."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

LARGE_REQUEST_BYTES = 2 * 2**20
LARGE_REQUEST_RECORDS = 5000
_BACKLOG_SECONDS = 0.5
_PAUSE_INTERVAL_SECONDS = 0.1  # of work
_PAUSE_STEP_SECONDS = 0.002


class ExecutorPool:
    """One thread for each size class, so that a large request delays only other large requests."""

    def __init__(self) -> None:
        self._medium_executor = ThrottledExecutor("medium-requests")
        self._large_executor = ThrottledExecutor("large-requests")

    def has_backlog(self) -> bool:
        """Whether medium-size requests queue for long. One large request can take as long by itself."""
        return self._medium_executor.wait_seconds > _BACKLOG_SECONDS

    def run_job[T](self, job: Callable[[], T], size_bytes: int, record_count: int = 0) -> asyncio.Future[T]:
        is_large = size_bytes > LARGE_REQUEST_BYTES or record_count > LARGE_REQUEST_RECORDS
        return (self._large_executor if is_large else self._medium_executor).run_job(job)


class ThrottledExecutor:
    """A thread that pauses between jobs while the event loop has a backlog.

    While a thread is busy, the loop waits for the GIL after each system call, so its iterations are slow.
    It accepts at most one connection and one gRPC call per iteration: without pauses, requests and probes
    queue outside admission control, and gRPC cancels the calls.
    """

    def __init__(self, thread_name: str) -> None:
        self._executor = ThreadPoolExecutor(1, thread_name)
        self._busy_seconds = 0.0
        self.wait_seconds = 0.0  # the running job's time in the queue; 0 while idle

    def run_job[T](self, job: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(
            self._executor, self._run_throttled, job, time.monotonic()
        )

    def _run_throttled[T](self, job: Callable[[], T], submit_time: float) -> T:
        self.wait_seconds = time.monotonic() - submit_time
        if self._busy_seconds >= _PAUSE_INTERVAL_SECONDS:
            _pause_while_busy(self._busy_seconds / 2)
            self._busy_seconds = 0.0
        start_time = time.monotonic()
        try:
            return job()
        finally:
            self._busy_seconds += time.monotonic() - start_time
            self.wait_seconds = 0.0


def _pause_while_busy(max_seconds: float) -> None:
    """Sleep while the other threads use at least half a core."""
    for _ in range(round(max_seconds / _PAUSE_STEP_SECONDS)):
        cpu_time = time.process_time()
        time.sleep(_PAUSE_STEP_SECONDS)
        if time.process_time() - cpu_time < _PAUSE_STEP_SECONDS / 2:
            return
