"""Group commit: the requests that arrive during one write to the flow store share the next file."""

import asyncio
import logging

from flowsift.flow_store import inbox
from flowsift.flow_store.storage import Storage
from service.core import metrics
from service.errors import StoreUnavailableError

logger = logging.getLogger(__name__)


class GroupCommitter:
    """Not thread-safe: use it from the event loop only. The writes run in a thread, one at a time."""

    def __init__(self, storage: Storage, timeout_seconds: float) -> None:
        self._storage, self._timeout_seconds = storage, timeout_seconds
        self._pending: dict[asyncio.Future[bool], bytes] = {}
        self._writer_task: asyncio.Task[None] | None = None
        self._is_failing = False

    async def commit_request(self, encoded_request: bytes) -> None:
        """Return once `encoded_request` is durable, or raise StoreUnavailableError."""
        future = asyncio.get_running_loop().create_future()
        self._pending[future] = encoded_request
        if not self._writer_task or self._writer_task.done():
            self._writer_task = asyncio.create_task(self._write_pending())
        try:
            if await asyncio.wait_for(future, self._timeout_seconds):
                return
        except TimeoutError:
            self._log_failure(f"a write exceeded FLOWSIFT_CLIENT_TIMEOUT={self._timeout_seconds:g} seconds")
        finally:
            self._pending.pop(future, None)
        metrics.STORE_FAILURES.inc()
        raise StoreUnavailableError("The flow store failed; the service's log has the cause. Retry shortly.")

    async def _write_pending(self) -> None:
        while self._pending:
            group, self._pending = self._pending, {}
            try:
                await asyncio.to_thread(inbox.write_requests, self._storage, list(group.values()))
            except Exception as error:  # every request must get a response
                self._log_failure(str(error))
            else:
                if self._is_failing:
                    logger.warning("The flow store accepts writes again.")
                self._is_failing = False
            for future in group:
                if not future.done():
                    future.set_result(not self._is_failing)

    def _log_failure(self, cause: str) -> None:
        if not self._is_failing:
            logger.error("/ingest responds 503 until the flow store accepts writes: %s", cause)
        self._is_failing = True
