"""The limits that the host program puts on threads, and the one that a fit puts on the host's BLAS."""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import threadpoolctl
from llvmlite import binding

from fastlogit.forking import lock_that_delays_forks

_LARGEST_BLAS_POOL = 64  # OpenBLAS is usually built for no more, so this many is not the host's choice
_BLAS_VARIABLES = {"openblas": "OPENBLAS_NUM_THREADS", "mkl": "MKL_NUM_THREADS", "blis": "BLIS_NUM_THREADS"}

# Numba, threadpoolctl and BLAS take locks of their own while their thread settings change.
settings_lock = lock_that_delays_forks()


def allowed_threads() -> int:
    """The least of the limits that apply to the calling thread."""
    limits = [numba.config.NUMBA_NUM_THREADS, *_container_quota(), *_numba_limit()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):  # joblib limits its workers through these
        outermost = os.environ.get(name, "").partition(",")[0].strip()
        if outermost.isdecimal():
            limits.append(int(outermost))
    with settings_lock:
        limits += [pool.num_threads for pool in thread_pools("openmp").lib_controllers]
        limits += _blas_hold.host_limits if _blas_hold.limiter else _blas_limits()
    return min(limit for limit in limits if limit)


@functools.cache
def _container_quota() -> list[int]:
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return [-(-int(quota) // int(period))]
    except (OSError, ValueError):  # not in a container, or its quota is "max"
        return []


def _numba_limit() -> list[int]:
    """What `numba.set_num_threads` has set for this thread."""
    try:
        numba.threading_layer()
    except ValueError:  # its threads have not started, so nothing is set
        return []
    return [_numba_thread_counter()()]


@functools.cache
def _numba_thread_counter() -> Callable[[], int]:
    """`numba.get_num_threads` as compiled code calls it.

    From Python it takes a lock that forked processes share, so a worker killed just then would hang the others.
    """
    address = binding.address_of_symbol("get_num_threads")
    return ctypes.PYFUNCTYPE(ctypes.c_int)(address) if address else numba.get_num_threads


@functools.cache
def thread_pools(user_api: str) -> Any:
    """The "blas" or "openmp" libraries that are loaded. Hold `settings_lock`."""
    return threadpoolctl.ThreadpoolController().select(user_api=user_api)


def _blas_limits() -> list[int]:
    """Where no OpenMP is loaded, `threadpool_limits` leaves its only trace on BLAS."""
    return [count for pool in _blas_pools_that_tell() if (count := pool.num_threads or 0) < _LARGEST_BLAS_POOL]


@functools.cache
def _blas_pools_that_tell() -> list[Any]:
    """Not a BLAS that has no threads, nor one that its own variable holds back: those say nothing of our threads."""
    return [
        pool
        for pool in thread_pools("blas").lib_controllers
        if getattr(pool, "threading_layer", None) not in ("disabled", "sequential")
        and os.environ.get(_BLAS_VARIABLES.get(pool.internal_api, "")) != "1"
    ]


class _BlasHold:
    """The fits that hold BLAS at one thread, and what the host had set before the first.

    Each step can be repeated, so that Ctrl-C in the middle of one does no harm.
    """

    def __init__(self) -> None:
        self.holders: set[object] = set()
        self.host_limits: list[int] = []
        self.limiter: Any = None
        self._changing = threading.Lock()

    def acquire(self, holder: object) -> None:
        with settings_lock:
            self.holders.add(holder)
            if self.limiter is None:
                self.host_limits = _blas_limits()
                _on_short_lived_thread(self.update_blas)

    def release(self, holder: object) -> None:
        with settings_lock:
            self.holders.discard(holder)
            if not self.holders:
                _on_short_lived_thread(self.update_blas)

    def update_blas(self) -> None:
        with self._changing:
            if self.holders and self.limiter is None:
                self.limiter = thread_pools("blas").limit(limits=1)
            elif not self.holders and self.limiter is not None:
                self.limiter.restore_original_limits()
                self.limiter = None


def _on_short_lived_thread(action: Callable[[], None]) -> None:
    """Some BLAS builds keep their limit per thread. Set from a thread that ends, it cannot stick to a caller's."""
    thread = threading.Thread(target=action)
    try:
        thread.start()
    except RuntimeError:  # the interpreter is exiting, or the process may have no more threads
        action()
    else:
        thread.join()


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS at one thread until the last overlapping fit ends: its threads would spin beside ours."""
    hold = _blas_hold
    holder = object()
    try:
        hold.acquire(holder)
        yield
    finally:
        try:
            hold.release(holder)
        except KeyboardInterrupt:
            hold.release(holder)
            raise


def _release_blas_in_child() -> None:
    global _blas_hold
    inherited = _blas_hold
    _blas_hold = _BlasHold()
    if inherited.limiter is not None:
        inherited.limiter.restore_original_limits()
        inherited.limiter = None


_blas_hold = _BlasHold()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_blas_in_child)
