"""How kernels are compiled: without the GIL, and cached so that a later process starts quickly."""

import functools
import hashlib
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching
from numba.core.runtime import rtsys

logger = logging.getLogger(__name__)

_SOURCE_ROOT = Path(__file__).parents[2]
_FIRST_PARTY_IMPORT = re.compile(rb"^from ((?:flowsift|training|service)[\w.]+) import", re.MULTILINE)


def jit_kernel(function: Callable[..., Any]) -> Any:
    """`numba.njit(nogil=True, cache=True)` with the cache below. Division by zero does not raise."""
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:
        _warn_once("no cache directory is writable")
    return compiled


# For a kernel's helpers, which are compiled and cached as part of it.
inline_kernel: Any = numba.njit(
    error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True
)


def as_readonly_array(array: np.ndarray) -> np.ndarray:
    """A read-only C-order view. Numba would compile a kernel again for each other kind of array."""
    if not (array.flags.c_contiguous and array.flags.aligned):
        array = array.copy()
    view = array.view()
    view.setflags(write=False)
    return view


class _PrefilledLocator(caching.UserProvidedCacheLocator):
    """Numba skips a NUMBA_CACHE_DIR that it cannot write to, as in a read-only container."""

    def ensure_cache_path(self) -> None:
        if not Path(self.get_cache_path()).is_dir():
            super().ensure_cache_path()


class _CacheImplementation(caching.CompileResultCacheImpl):
    _locator_classes = (_PrefilledLocator, *caching.CompileResultCacheImpl._locator_classes)


class _Cache(caching.FunctionCache):
    _impl_class = _CacheImplementation

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba watches a kernel's own file only, and would miss a change to a helper in another.
        # The digest is in the file names too, so that a half-finished save cannot revive old code.
        stamp = _hash_sources(Path(function.__code__.co_filename).parent)
        name = f"{self._impl.filename_base}.{stamp}"
        self._cache_file = caching.IndexDataCacheFile(self._cache_path, name, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import its whole compiler, and SciPy's BLAS. Compiled code needs only the runtime.
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except OSError as error:
            _warn_once(f"reading it failed ({error.strerror})")
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError as error:
            _warn_once(f"writing it failed ({error.strerror})")


@functools.cache
def _warn_once(cause: str) -> None:
    logger.warning(
        "The kernel cache is unavailable: %s. Each process compiles its kernels again; "
        "set NUMBA_CACHE_DIR to a writable directory.",
        cause,
    )


@functools.cache
def _hash_sources(directory: Path) -> str:
    """Hash the modules in `directory` and those that they import, whose constants a kernel inlines."""
    sources = b"".join(path.read_bytes() for path in sorted(directory.glob("*.py")))
    modules = sorted({module.decode() for module in _FIRST_PARTY_IMPORT.findall(sources)})
    imported = (_SOURCE_ROOT / f"{module.replace('.', '/')}.py" for module in modules)
    sources += b"".join(path.read_bytes() for path in imported if path.is_file())
    return hashlib.sha256(sources).hexdigest()[:16]
