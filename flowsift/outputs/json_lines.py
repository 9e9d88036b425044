"""The base class of outputs that write JSON Lines to a file descriptor."""

import asyncio
import contextlib
import fcntl
import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence

from flowsift.alerts.events import EncodedEvent
from flowsift.errors import DeliveryError
from flowsift.outputs.base import Output, SendResult
from flowsift.outputs.settings import OutputSettings


class JsonLinesOutput(Output):
    """Writes in a thread, so that a slow disk or pipe does not block the event loop."""

    def __init__(self, settings: OutputSettings) -> None:
        super().__init__(settings)
        self._write_lock = asyncio.Lock()

    @abstractmethod
    def write_lines(self, lines: bytes) -> None: ...

    async def send_events(self, events: Sequence[EncodedEvent]) -> SendResult:
        # The lock outlasts a timeout until the write ends, so a stalled reader blocks only one thread.
        await self._write_lock.acquire()
        lines = b"".join(event.json + b"\n" for event in events)
        write_future = asyncio.get_running_loop().run_in_executor(None, self._try_write_lines, lines)
        write_future.add_done_callback(lambda _: self._write_lock.release())
        if error := await asyncio.shield(write_future):
            raise DeliveryError(f"cannot write ({error.strerror})")
        return SendResult()

    def _try_write_lines(self, lines: bytes) -> OSError | None:
        try:
            self.write_lines(lines)
        except OSError as error:
            return error
        return None


@contextlib.contextmanager
def lock_exclusively(descriptor: int) -> Iterator[None]:
    """Exclude other processes: a pipe interleaves writes that are larger than PIPE_BUF."""
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX)
    except OSError:  # unsupported for pipes on macOS, and on some network file systems
        yield
        return
    try:
        yield
    finally:
        fcntl.lockf(descriptor, fcntl.LOCK_UN)


def write_all(descriptor: int, data: bytes) -> None:
    remaining = memoryview(data)
    while remaining:
        remaining = remaining[os.write(descriptor, remaining) :]
