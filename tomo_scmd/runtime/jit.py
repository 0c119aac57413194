"""The Numba decorators for all CPU kernels, and their disk cache."""

import contextlib
import functools
import hashlib
import logging
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event
from numba.extending import register_jitable

# "nnan" and "ninf" stay off, so that a diverging run can still be detected.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz", "afn"}
_OPTIONS = {"fastmath": _FAST_MATH, "error_model": "numpy"}
# Without Numba's runtime (NRT), a function cannot allocate and has no reference-counting overhead.
_NO_RUNTIME = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


@functools.cache
def _hash_kernel_sources() -> str:
    """Return a checksum of all source files that use this module or Numba's extension API."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    markers = __name__.encode(), b"numba.extending"
    kernel_sources = (source for source in sources if any(marker in source for marker in markers))
    return f"{zlib.crc32(b''.join(kernel_sources)):08x}"


class _IndexlessCacheFile(caching.IndexDataCacheFile):
    """Store each compiled signature in a file named after its key, written by an atomic rename.

    Numba numbers its data files through an index that it updates without a lock. Two processes can
    take the same number, and one signature then loads the other's machine code. Having no index
    also works on network file systems without locks, and leaves no stale lock after a kill.
    """

    def save(self, key: object, data: object) -> None:
        self._save_data(self._get_filename(key), (key, data))

    def load(self, key: object) -> object:
        try:
            stored_key, data = self._load_data(self._get_filename(key))
        except (OSError, EOFError, pickle.UnpicklingError):  # Missing or truncated: recompile.
            return None
        return data if stored_key == key else None  # Distinct Numba types can have the same repr.

    def _get_filename(self, key: object) -> str:
        digest = hashlib.sha256(repr((self._version, self._source_stamp, key)).encode())
        return f"{Path(self._index_name).stem}.{digest.hexdigest()[:16]}.nbc"


class _KernelCache(caching.FunctionCache):
    """Numba's disk cache, made safe for processes that share the cache directory."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _IndexlessCacheFile(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def save_overload(self, signature: object, compile_result: object) -> None:
        with contextlib.suppress(OSError):  # A full disk or quota must not fail the run.
            super().save_overload(signature, compile_result)


def _create_cached_decorator(**options: Any) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        # Numba invalidates its cache only when the kernel's own file changes. The cache key
        # includes this name, so the checksum also invalidates it when an inlined function changes.
        function.__qualname__ += f"_{_hash_kernel_sources()}"
        dispatcher = numba.njit(**options)(function)
        with contextlib.suppress(RuntimeError):  # Raised if no cache directory is writable.
            dispatcher._cache = _KernelCache(function)
        return dispatcher

    return decorate


# Compiled on first use and cached on disk. Kernels release the GIL and run on our own thread
# pool, because Numba's `parallel=True` can abort the process when two threads call it at once.
kernel: Decorator = _create_cached_decorator(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
# Callable only from kernels. It is compiled and cached once, regardless of the number of callers.
inner_kernel: Decorator = _create_cached_decorator(**_NO_RUNTIME, **_OPTIONS)
# Inlined into kernels. When called from Python, it runs uncompiled.
inline_function: Decorator = register_jitable(forceinline=True, _nrt=False, **_OPTIONS)


@functools.cache
def _log_compilation_once() -> None:
    logging.getLogger("tomo_scmd").warning(
        "Compiling kernels for this machine. This takes several seconds; later runs reuse them."
    )


class _CompileListener(event.Listener):
    def on_start(self, event: Any) -> None:
        if event.data["dispatcher"].py_func.__module__.startswith("tomo_scmd."):
            _log_compilation_once()

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompileListener())
