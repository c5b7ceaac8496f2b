"""How many threads to use, and how to start them without harming the host process."""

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
from typing import Any

import numba
import threadpoolctl

from fastlogit.kernels import driver

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC among the flags in /proc/self/stat


def count_threads(n_jobs: int | None) -> int:
    """The threads to use. None is every allowed core; a negative number counts back from there, as in joblib."""
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")
    limit = numba.config.NUMBA_NUM_THREADS
    if n_jobs is not None and n_jobs > 0:
        return min(int(n_jobs), limit)
    if hasattr(os, "sched_getaffinity"):
        limit = min(limit, len(os.sched_getaffinity(0)))
    # joblib limits its workers through these variables too.
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        outermost = os.environ.get(name, "").partition(",")[0].strip()
        if outermost.isdecimal() and int(outermost) > 0:
            limit = min(limit, int(outermost))
    limit = min(limit, _container_quota() or limit)
    return max(1, limit + 1 + int(n_jobs or -1))


@functools.cache
def _container_quota() -> int | None:
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return -(-int(quota) // int(period))
    except (OSError, ValueError):  # not in a container, or its quota is "max"
        return None


class _Process:
    """The state that a forked child must not inherit."""

    def __init__(self, forked: bool) -> None:
        self.spare_until = math.inf if forked else 0.0  # the time until which Numba's threads are avoided
        self.numba_pool_in_use = threading.Lock()
        self.spare_pool = ThreadPoolExecutor(4 * numba.config.NUMBA_NUM_THREADS, "fastlogit")
        self.blas_lock = threading.Lock()
        self.blas_holders = 0
        self.blas_limiter: Any = None


def _was_forked() -> bool:
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _reset_in_child() -> None:
    global _process
    inherited, _process = _process, _Process(forked=True)
    if inherited.blas_limiter is not None:
        inherited.blas_limiter.restore_original_limits()


_process = _Process(_was_forked())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)


def run_plan(plan: int, n_workers: int, cost: float) -> None:
    """Run the plan at this address, which should take one core about `cost` nanoseconds.

    GNU OpenMP dies in a forked child, and Numba's `workqueue` aborts when two threads enter it. On a busy machine
    both wait for a thread that has no core, a whole time slice for each pass. In those cases ordinary threads run
    the same serial kernel, with the same result.
    """
    process = _process
    if n_workers == 1:
        return _serial_call()(plan, 0)
    if time.monotonic() > process.spare_until and process.numba_pool_in_use.acquire(blocking=False):
        try:
            seconds = _run_on_numba_threads(plan, n_workers)
        finally:
            process.numba_pool_in_use.release()
        if seconds > 2e-3 + 2e-9 * cost:
            process.spare_until = time.monotonic() + min(20 * seconds, 0.2)
    else:
        _run_on_spare_threads(plan, n_workers)


@functools.cache
def _serial_call() -> Callable[[int, int], None]:
    return ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(driver.serial_kernel().address)


@functools.cache
def _parallel_call() -> Callable[[int, int], None]:
    # Starting Numba's threads fixes multiprocessing's start method as a side effect.
    unset = multiprocessing.get_start_method(allow_none=True) is None
    numba.get_num_threads()
    kernel = driver.parallel_kernel()
    if unset:
        multiprocessing.set_start_method(None, force=True)
    return functools.partial(kernel, driver.serial_kernel().address)


def _run_on_numba_threads(plan: int, n_workers: int) -> float:
    """Return the seconds taken."""
    call, before = _parallel_call(), numba.get_num_threads()
    numba.set_num_threads(n_workers)
    try:
        start = time.perf_counter()
        call(plan, n_workers)
        return time.perf_counter() - start
    finally:
        numba.set_num_threads(before)


def _run_on_spare_threads(plan: int, n_workers: int) -> None:
    work, helpers = _serial_call(), []
    try:
        # At interpreter exit the pool takes no work, and this thread claims every chunk.
        with contextlib.suppress(RuntimeError):
            for worker in range(1, n_workers):
                helpers.append(_process.spare_pool.submit(work, plan, worker))
        work(plan, 0)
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


@functools.cache
def _blas() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _on_short_lived_thread(action: Callable[[], Any]) -> Any:
    """Some BLAS builds keep their limit per thread. Set from a thread that ends, it cannot stick to a caller's."""
    results = []
    thread = threading.Thread(target=lambda: results.append(action()))
    thread.start()
    thread.join()
    return results[0]


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS at one thread until the last overlapping fit ends: its threads would spin beside ours."""
    process = _process
    with process.blas_lock:
        if not process.blas_holders:
            process.blas_limiter = _on_short_lived_thread(lambda: _blas().limit(limits=1))
        process.blas_holders += 1
    try:
        yield
    finally:
        with process.blas_lock:
            process.blas_holders -= 1
            if not process.blas_holders:
                limiter, process.blas_limiter = process.blas_limiter, None
                _on_short_lived_thread(limiter.restore_original_limits)
