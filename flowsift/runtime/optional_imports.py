"""Prevent a library from importing an optional dependency that the process does not use."""

import sys

lazy import pyarrow as pa


class _PandasBlocker:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def disable_arrow_pandas_detection() -> None:
    """Arrow imports pandas, which takes 0.2 s, to test whether any input of `pa.array` is a Series.

    It tries only once. Call this only in a process that never passes pandas objects to Arrow.
    """
    blocker = _PandasBlocker()
    sys.meta_path.insert(0, blocker)
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(blocker)
