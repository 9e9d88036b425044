"""Hash functions whose results are equal in every process."""

import zlib

import numpy as np


def hash_category(word: str) -> int:
    """A category's stand-in, the same in every process. A missing value is 0."""
    return zlib.crc32(word.encode())


def combine_hashes(keys: np.ndarray, values: np.ndarray | np.uint64) -> np.ndarray:
    """Fold one more column into uint64 hashes."""
    keys = (keys ^ values) * np.uint64(0x9E3779B97F4A7C15)
    return keys ^ (keys >> np.uint64(29))
