"""Memoization for arguments that come from an input, and so may have any size."""

from collections.abc import Callable
from functools import lru_cache

MAX_CACHED_KEY_SETS = 256
MAX_CACHED_KEY_CHARACTERS = 20_000

type Keys = tuple[str, ...]


def cache_short_keys[Result](function: Callable[[Keys], Result]) -> Callable[[Keys], Result]:
    """Like `lru_cache`, but keys of MAX_CACHED_KEY_CHARACTERS or more are not retained."""
    cached_function = lru_cache(MAX_CACHED_KEY_SETS)(function)

    def get_result(keys: Keys) -> Result:
        return (cached_function if sum(map(len, keys)) < MAX_CACHED_KEY_CHARACTERS else function)(keys)

    return get_result
