"""How kernels are compiled: the flags, and the two kinds of compiled function."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeAlias

import numba
import numpy as np

from fastlogit.collector import collector_paused
from fastlogit.forking import lock_that_delays_forks
from fastlogit.kernels.cache import CacheEntry, uniquely_named

# Inside a kernel an array is a bare pointer: no shape, no bounds check and no reference count.
Pointer: TypeAlias = Any
# One argument of a stage: a pointer to a NumPy scalar type, an integer, or nothing.
ArgumentKind: TypeAlias = type[np.generic] | type[int] | None
# A routine's arrays: contiguous and writable.
Values: TypeAlias = Annotated[np.ndarray, numba.float64[::1]]
Matrix: TypeAlias = Annotated[np.ndarray, numba.float64[:, ::1]]
Places: TypeAlias = Annotated[np.ndarray, numba.int64[::1]]
Indices: TypeAlias = Annotated[np.ndarray, numba.int32[::1]]
Flags: TypeAlias = Annotated[np.ndarray, numba.boolean[::1]]
_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}

# Fused multiply-add only. `reassoc` would break range reduction, and `nnan` the checks for bad values.
_FLAGS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}

# A child forked in mid-compilation would inherit Numba's own lock, held for ever.
_compiling = lock_that_delays_forks()


@contextlib.contextmanager
def _compiler() -> Iterator[None]:
    """Sole use of Numba's compiler, even under NUMBA_DISABLE_JIT: kernels use pointers, and cannot run as Python."""
    with _compiling:
        if "NUMBA_DISABLE_JIT" in os.environ:
            numba.config.reload_config()  # or else a new value would take effect in mid-compilation
        disabled = numba.config.DISABLE_JIT
        numba.config.DISABLE_JIT = 0
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into each stage that calls it."""
    with _compiler():
        return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_FLAGS)(function)


def compile_cached(function: Any, decorator: Any, signature: Any, **options: Any) -> Any:
    """Compile one signature of `function`, through the disk cache if there is a usable one."""
    with _compiler(), collector_paused():
        function = uniquely_named(function, signature)
        try:
            entry = CacheEntry(function)
            is_intact = entry.is_intact()
            if not is_intact:
                entry.discard()
            compiled = decorator(signature, cache=True, **_FLAGS, **options)(function)
        except Exception:  # No writable folder, or a full disk. A real fault is raised again.
            return decorator(signature, **_FLAGS, **options)(function)
        if not is_intact:
            entry.write_checksum()
        return compiled


class Stage:
    """Decorates `function(n, *arguments)`, which works on a block of `n` rows.

    It is compiled on first use for each combination of argument kinds, and called through its address. So
    compile time is the sum, not the product, of the storage kinds and families in use.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.compiled: dict[tuple[ArgumentKind, ...], Any] = {}

    def address(self, kinds: tuple[ArgumentKind, ...]) -> int:
        if kinds not in self.compiled:
            signature = numba.void(numba.int64, *map(_numba_type, kinds))
            self.compiled.setdefault(kinds, compile_cached(self.function, numba.cfunc, signature))
        return self.compiled[kinds].address


class Routine:
    """Decorates a function of whole arrays that Python calls directly. It is compiled on first use, as annotated."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @functools.cached_property
    def _compiled(self) -> Callable[..., Any]:
        kinds = (kind for name, kind in self.function.__annotations__.items() if name != "return")
        signature = tuple(_SCALARS.get(kind) or kind.__metadata__[0] for kind in kinds)
        return compile_cached(self.function, numba.njit, signature, nogil=True, no_cfunc_wrapper=True)

    def __call__(self, *arguments: Any) -> Any:
        return self._compiled(*arguments)


def _numba_type(kind: ArgumentKind) -> Any:
    if kind is None:
        return numba.types.none
    return numba.int64 if kind is int else numba.types.CPointer(numba.from_dtype(np.dtype(kind)))
