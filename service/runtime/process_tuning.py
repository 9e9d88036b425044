"""Process-wide interpreter and library settings for low-latency serving."""

import gc
import sys

import pyarrow as pa

from flowsift.runtime.allocator import reuse_freed_memory
from flowsift.runtime.cpu_limits import get_cpu_limit


def limit_arrow_threads() -> None:
    pa.set_cpu_count(get_cpu_limit())


def tune_interpreter() -> None:
    """Call after the models are loaded: every object that exists then is excluded from garbage collection."""
    # While a thread scores, the event loop waits this long for the GIL after each system call.
    sys.setswitchinterval(0.001)
    gc.freeze()
    gc.set_threshold(20_000)  # reference counting frees most objects of a request
    reuse_freed_memory()
