"""One thread at a time in Python's parser, which `formulaic` uses on formulas and NumPy on a file's header.

Before Python 3.11.8, `ast.parse` raises a `SystemError` if another thread parses while it collects garbage.
"""

import contextlib
import os
import sys
import threading

_lock = threading.RLock()


def parser_lock() -> contextlib.AbstractContextManager[object]:
    return _lock if sys.version_info < (3, 11, 8) else contextlib.nullcontext()


def _release_in_child() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_in_child)
