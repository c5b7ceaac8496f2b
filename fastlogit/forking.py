"""Keep a forked child from waiting for a lock whose owner, another thread of the parent, it does not have.

There are two cures. Where the locked state must be whole, the fork waits: see `lock_that_delays_forks`. Where the
child can do without it, the child gets a new lock: see `ProcessLock`.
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
_PACKAGES_WITH_CACHED_PROPERTIES = ("fastlogit", "formulaic", "narwhals")

_delaying_locks: "list[threading.RLock]" = []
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


def _is_importing_for_us(innermost: FrameType) -> bool:
    """Whether a thread is in an import that fastlogit began, and so holds that module's lock."""
    in_import = False
    for frame, _ in traceback.walk_stack(innermost):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            in_import = True
        elif in_import and str(frame.f_globals.get("__name__")).partition(".")[0] == "fastlogit":
            return True
    return False


def _another_thread_is_importing() -> bool:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return any(map(_is_importing_for_us, frames.values()))


def _before_fork() -> None:
    deadline = time.monotonic() + _LONGEST_WAIT_FOR_IMPORTS
    _fork.held_locks = []
    _fork.cached_properties = []
    while True:
        for lock in _delaying_locks:
            lock.acquire()
            _fork.held_locks.append(lock)
        if not _another_thread_is_importing() or time.monotonic() > deadline:
            break
        _release_locks()  # the import may need one
        time.sleep(0.01)
    if sys.version_info < (3, 12) and len(sys._current_frames()) > 1:
        # Listed here, since the child would have to copy each page of memory that the search touches.
        _fork.cached_properties = list(_cached_properties())


def _release_locks() -> None:
    while _fork.held_locks:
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
