"""An ordered parallel map on threads, processes or a Dask cluster."""

import multiprocessing
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

from flowsift.errors import FlowsiftError
from flowsift.runtime.allocator import reuse_freed_memory
from flowsift.runtime.cpu_limits import get_cpu_limit
from flowsift.runtime.logs import install_log_handler, is_log_handler_installed

CONNECT_TIMEOUT_SECONDS = 30

_worker_function: Callable[[Any], Any]


def map_in_order[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    cluster: str | None = None,
    processes: int | None = None,
) -> Iterator[Result]:
    """Yield results in the order of `items`, with a bounded number of tasks in flight.

    Threads suit work that releases the GIL. Otherwise pass `processes`; 1 runs in this process.
    """
    if cluster:
        yield from _map_on_cluster(function, items, cluster)
    elif processes == 1:
        yield from map(function, items)
    else:
        pool: Any
        if processes:
            pool = ProcessPoolExecutor(
                processes,
                multiprocessing.get_context("spawn"),
                _initialize_worker,
                (function, is_log_handler_installed()),
            )
            submit, window = (
                partial(pool.submit, _call_worker_function),
                4 * processes,
            )  # tasks are uneven in length
        else:
            pool = ThreadPoolExecutor(get_cpu_limit())
            submit, window = partial(pool.submit, function), get_cpu_limit() + 1
        try:
            yield from _map_with_window(submit, items, window)
        except BrokenExecutor as error:
            raise FlowsiftError(
                "a worker process died, probably out of memory; reduce FLOWSIFT_THREADS"
            ) from error
        finally:
            pool.shutdown(cancel_futures=True)


def _initialize_worker(function: Callable[[Any], Any], log_to_stderr: bool) -> None:
    """A worker process receives `function` once, because it may reference a whole model."""
    global _worker_function
    _worker_function = function
    if log_to_stderr:
        install_log_handler()
    reuse_freed_memory()


def _call_worker_function(item: Any) -> Any:
    return _worker_function(item)


def _map_with_window(submit: Callable[[Any], Any], items: Iterable[Any], window: int) -> Iterator[Any]:
    """A thread iterates over `items`, so results are yielded even while a read from a pipe blocks."""
    futures: SimpleQueue[Any] = SimpleQueue()
    free_slots, cancelled = threading.Semaphore(window), threading.Event()

    def submit_items() -> None:
        try:
            for item in items:
                free_slots.acquire()
                if cancelled.is_set():
                    return
                futures.put(submit(item))
            futures.put(None)
        except BaseException as error:  # raised below, after the results that precede it
            futures.put(error)

    threading.Thread(target=submit_items, daemon=True).start()
    try:
        while (future := futures.get()) is not None:
            if isinstance(future, BaseException):
                raise future
            result = future.result()
            free_slots.release()
            yield result
    finally:
        cancelled.set()
        free_slots.release()


@contextmanager
def open_cluster_client(address: str) -> Iterator[Any]:
    """Yield a Dask client that has workers, and turn the cluster's failures into FlowsiftError."""
    try:
        import distributed
    except ImportError as error:
        raise FlowsiftError("--cluster needs Dask; install flowsift with its `cluster` extra") from error
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FlowsiftError(f"cannot connect to a Dask scheduler at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise FlowsiftError(f"the scheduler at {address} has 0 workers; expected at least 1") from error
        try:
            yield client
        except distributed.KilledWorker as error:
            raise FlowsiftError(
                f"workers crashed repeatedly on one partition; increase their memory limit ({error})"
            ) from error
        except (CancelledError, distributed.client.ClosedClientError) as error:
            raise FlowsiftError(
                f"lost the connection to the scheduler at {address}; check it, and run again"
            ) from error


def _map_on_cluster[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], address: str
) -> Iterator[Result]:
    with open_cluster_client(address) as client:
        # As a task, not scattered data, the function and its model are recomputed if their worker dies.
        function_future = client.submit(_DaskLiteral(function).get_value, pure=False)

        def submit(item: Item) -> Any:
            return client.submit(_DaskLiteral(item).apply_function, function_future, pure=False)

        yield from _map_with_window(submit, items, 2 * sum(client.nthreads().values()) + 1)


class _DaskLiteral:
    """Prevents Dask from traversing a value in search of tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def get_value(self) -> Any:
        return self.value

    def apply_function(self, function: Callable[[Any], Any]) -> Any:
        return function(self.value)
