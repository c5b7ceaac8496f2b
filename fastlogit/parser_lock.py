"""One thread at a time in Python's parser, which `formulaic` uses on formulas and NumPy on a file's header.

Before Python 3.11.8, `ast.parse` raises a `SystemError` if another thread parses while it collects garbage.
"""

import contextlib
import sys

from fastlogit.forking import ProcessLock

_lock = ProcessLock()


def parser_lock() -> contextlib.AbstractContextManager[object]:
    return _lock.own() if sys.version_info < (3, 11, 8) else contextlib.nullcontext()
