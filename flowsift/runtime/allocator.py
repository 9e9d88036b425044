"""Control over when the memory allocator returns freed memory to the operating system."""

import numpy as np
import pyarrow as pa


def reuse_freed_memory() -> None:
    """Raise glibc's mmap and trim thresholds, so that each batch reuses the previous one's pages.

    glibc retains about twice the largest block that it has freed. This block's pages are never touched.
    """
    np.empty(30 << 20, np.uint8)


def release_freed_memory() -> None:
    """Trim the arenas of finished threads, which retain a freed model's memory but may never be reused."""
    pa.system_memory_pool().release_unused()
