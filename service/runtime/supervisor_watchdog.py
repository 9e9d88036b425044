"""Stops an orphaned worker, which would otherwise keep the ports bound."""

import asyncio
import logging
import os
import signal

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 1


class SupervisorWatchdog:
    """Construct it at process start: it records the parent process as the supervisor."""

    def __init__(self) -> None:
        self._supervisor_pid = os.getppid()

    async def watch_supervisor(self) -> None:
        while os.getppid() == self._supervisor_pid:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
        logger.error("The supervisor (pid %d) has exited; stopping the worker", self._supervisor_pid)
        signal.raise_signal(signal.SIGTERM)
