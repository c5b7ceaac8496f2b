"""Keep a forked child from waiting for a lock whose owner, another thread of the parent, it does not have.

There are three cures. Where the locked state must be whole, the fork waits: see `lock_that_delays_forks`. Where the
child can do without it, the child gets a new lock: see `ProcessLock`. Where the lock is out of reach, other fits
stand still until the fork is over: see `pause_during_fork`.
"""

import functools
import logging  # noqa: F401 (its hook, registered first, then runs after ours: threads that we wait for may log)
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType

_LONGEST_WAIT_FOR_IMPORTS = 30.0  # seconds. The import may itself be waiting for the thread that forks
_LONGEST_WAIT_FOR_PAUSES = 0.3  # seconds. A fit that takes longer is waiting, or deep in one long call
_PACKAGES_WITH_CACHED_PROPERTIES = ("fastlogit", "formulaic", "narwhals")

_delaying_locks: "list[threading.RLock]" = []
_forking = threading.RLock()
_fork = threading.local()  # what a thread that forks notes beforehand


def lock_that_delays_forks() -> "threading.RLock":
    """A lock that no other thread holds during a fork. Never take one of these while holding another."""
    lock = threading.RLock()
    _delaying_locks.append(lock)
    return lock


class ProcessLock:
    """A re-entrant lock of which each process has its own. Use it as `with lock.own():`."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def own(self) -> "threading.RLock":
        return self._by_process.setdefault(os.getpid(), threading.RLock())


def pause_during_fork() -> None:
    """Call it often, and never while holding a lock that delays forks.

    Each call to OpenBLAS briefly takes a lock on its memory pool, without the GIL, and a child inherits that lock.
    """
    with _forking:
        pass


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _patience_for(innermost: FrameType) -> float:
    """How many seconds a fork should wait for the thread that is in this frame."""
    is_paused = _module_of(innermost) in (__name__, "threading")
    patience = 0.0
    in_import = False
    for frame, _ in traceback.walk_stack(innermost):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            in_import = True
        elif _module_of(frame).partition(".")[0] == "fastlogit":
            if in_import:  # fastlogit began it, and the thread holds that module's lock
                return _LONGEST_WAIT_FOR_IMPORTS
            patience = 0.0 if is_paused else _LONGEST_WAIT_FOR_PAUSES
    return patience


def _frames_of_other_threads() -> list[FrameType]:
    return [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]


def _before_fork() -> None:
    _fork.held_locks = []
    _fork.cached_properties = []
    _hold(_forking)
    started = time.monotonic()
    while True:
        for lock in _delaying_locks:
            _hold(lock)
        patience = max(map(_patience_for, _frames_of_other_threads()), default=0.0)
        if time.monotonic() - started >= patience:
            break
        _release_locks(keep=1)  # the other thread may need one on its way
        time.sleep(0.001)
    if sys.version_info < (3, 12) and _frames_of_other_threads():
        # Listed here, since the child would have to copy each page of memory that the search touches.
        _fork.cached_properties = list(_cached_properties())


def _hold(lock: "threading.RLock") -> None:
    lock.acquire()
    _fork.held_locks.append(lock)


def _release_locks(keep: int = 0) -> None:
    while len(_fork.held_locks) > keep:
        _fork.held_locks.pop().release()


def _cached_properties() -> Iterator[functools.cached_property]:
    """Before Python 3.12, each has one lock for all the instances of its class."""
    for name, module in list(sys.modules.items()):
        if not name.startswith(_PACKAGES_WITH_CACHED_PROPERTIES):
            continue
        for value in list(getattr(module, "__dict__", {}).values()):
            if issubclass(type(value), type) and value.__module__ == name:
                members = list(vars(value).values())
                yield from (member for member in members if type(member) is functools.cached_property)


def _after_fork_in_child() -> None:
    _release_locks()
    for cached_property in _fork.cached_properties:
        cached_property.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_release_locks, after_in_child=_after_fork_in_child)
