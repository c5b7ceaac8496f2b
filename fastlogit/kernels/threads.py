"""How many threads to use, and how to start them without harming the host process."""

import collections
import contextlib
import ctypes
import functools
import math
import multiprocessing
import numbers
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np

from fastlogit.forking import pause_during_fork
from fastlogit.kernels import driver
from fastlogit.kernels.host_limits import allowed_threads, settings_lock, single_threaded_blas, thread_pools

__all__ = ["count_threads", "for_each", "keeping_start_method", "run_plan", "single_threaded_blas"]

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC among the flags in /proc/self/stat


def count_threads(n_jobs: int | None) -> int:
    """The threads to use. None is every allowed core; a negative number counts back from there, as in joblib."""
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")
    if n_jobs is not None and n_jobs > 0:
        return min(int(n_jobs), numba.config.NUMBA_NUM_THREADS)
    return max(1, allowed_threads() + 1 + int(n_jobs or -1))


class _Process:
    """The state that a forked child must not inherit."""

    def __init__(self, forked: bool) -> None:
        self.spare_until = math.inf if forked else 0.0  # the time until which Numba's threads are avoided
        self.numba_pool_in_use = threading.Lock()
        self.spare_pool = ThreadPoolExecutor(4 * numba.config.NUMBA_NUM_THREADS, "fastlogit")


def _was_forked() -> bool:
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _reset_in_child() -> None:
    global _process
    _process = _Process(forked=True)


_process = _Process(_was_forked())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)


def run_plan(plan: int, n_workers: int, cost: float) -> None:
    """Run the plan at this address, which should take one core about `cost` nanoseconds.

    GNU OpenMP dies in a forked child, and Numba's `workqueue` aborts the process if a thread of the host's enters it
    at the same time. On a busy machine Numba waits for a thread that has no core, a whole time slice for each pass.
    In those cases, and where Numba has no threading layer, ordinary threads run the same serial kernel, with the
    same result.
    """
    pause_during_fork()
    process = _process
    if n_workers == 1:
        return _serial_call()(plan, 0)
    may_use_numba = time.monotonic() > process.spare_until and _start_numba_threads()
    if may_use_numba and process.numba_pool_in_use.acquire(blocking=False):
        try:
            seconds = _run_on_numba_threads(plan, n_workers)
        finally:
            process.numba_pool_in_use.release()
        if seconds > 2e-3 + 2e-9 * cost:
            process.spare_until = time.monotonic() + min(20 * seconds, 0.2)
    else:
        _run_on_spare_threads(functools.partial(_serial_call(), plan), n_workers)


def for_each(task: Callable[[int], None], count: int, n_threads: int) -> None:
    """Call `task` on each number below `count`, on ordinary threads. It suits tasks that spend their time in BLAS."""
    remaining = iter(range(count))
    errors = np.geterr()

    def work(worker: int) -> None:
        try:
            with np.errstate(**errors):
                for number in remaining:
                    task(number)
        finally:
            collections.deque(remaining, maxlen=0)  # after an error or Ctrl-C, the others start no more

    _run_on_spare_threads(work, min(count, n_threads))


@functools.cache
def _serial_call() -> Callable[[int, int], None]:
    return ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(driver.serial_kernel().address)


@contextlib.contextmanager
def keeping_start_method() -> Iterator[None]:
    """Making a multiprocessing lock, as Numba and tqdm do, fixes the start method. The host may still want to."""
    was_set = multiprocessing.get_start_method(allow_none=True) is not None
    try:
        yield
    finally:
        if not was_set:
            multiprocessing.set_start_method(None, force=True)


@functools.cache
def _start_numba_threads() -> bool:
    """Whether they can be used. Starting them changes OpenMP's limit, which is then restored."""
    with settings_lock, keeping_start_method(), thread_pools("openmp").limit(limits=None):
        try:
            numba.get_num_threads()
        except ValueError:  # the host asked for a threading layer that is not installed
            return False
        thread_pools.cache_clear()  # Numba may have loaded OpenMP
    return numba.threading_layer() != "workqueue"


@functools.cache
def _parallel_call() -> Callable[[int, int], None]:
    return functools.partial(driver.parallel_kernel(), driver.serial_kernel().address)


def _run_on_numba_threads(plan: int, n_workers: int) -> float:
    """Return the seconds taken."""
    call = _parallel_call()
    with settings_lock:
        before = numba.get_num_threads()
    try:
        with settings_lock:
            numba.set_num_threads(n_workers)
        start = time.perf_counter()
        call(plan, n_workers)
        return time.perf_counter() - start
    finally:
        with settings_lock:
            numba.set_num_threads(before)


def _run_on_spare_threads(work: Callable[[int], None], n_workers: int) -> None:
    helpers = []
    try:
        # At interpreter exit the pool takes no work, and this thread claims every chunk.
        with contextlib.suppress(RuntimeError):
            for worker in range(1, n_workers):
                helpers.append(_process.spare_pool.submit(work, worker))
        work(0)
    finally:
        _wait_for([helper for helper in helpers if not helper.cancel()])


def _wait_for(helpers: list[Future[None]]) -> None:
    """They write to the caller's buffers, so not even Ctrl-C may leave before they end."""
    try:
        for helper in helpers:
            helper.result()
    except KeyboardInterrupt:
        _wait_for(helpers)
        raise
