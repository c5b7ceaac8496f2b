"""Compile flags and the disk cache, in one place."""

import functools
import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, TypeAlias

import numba
import numpy as np

# Inside a kernel an array is a bare pointer: no shape, no bounds check and no reference count.
Pointer: TypeAlias = Any
# One argument of a stage: a pointer to a NumPy scalar type, an integer, or nothing.
ArgumentKind: TypeAlias = type[np.generic] | type[int] | None
# A routine's arrays: contiguous and writable.
Values: TypeAlias = Annotated[np.ndarray, numba.float64[::1]]
Matrix: TypeAlias = Annotated[np.ndarray, numba.float64[:, ::1]]
Places: TypeAlias = Annotated[np.ndarray, numba.int64[::1]]
Flags: TypeAlias = Annotated[np.ndarray, numba.boolean[::1]]
_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}

# Fused multiply-add only. `reassoc` would break range reduction, and `nnan` the checks for bad values.
_FLAGS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))

_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child forked in mid-compilation would inherit Numba's own lock, held for ever.
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into each stage that calls it."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_FLAGS)(function)


def compile_cached(function: Any, decorator: Any, signature: Any, **options: Any) -> Any:
    """Compile one signature of `function`, through the disk cache if there is a usable one.

    Numba's cache misses edits to other files, and two processes that add signatures to one index can corrupt
    it. So each signature gets an index of its own, named after every kernel source.
    """
    renamed = FunctionType(function.__code__, function.__globals__, function.__name__)
    digest = hashlib.sha256(_SOURCES + str(signature).encode()).hexdigest()[:16]
    renamed.__qualname__ = f"{function.__name__}_{digest}"
    with _compiling:
        try:
            return decorator(signature, cache=True, **_FLAGS, **options)(renamed)
        except Exception:  # No writable folder, a full disk or a damaged file. A real fault is raised again.
            return decorator(signature, **_FLAGS, **options)(renamed)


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
