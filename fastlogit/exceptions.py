"""The warnings that a fit can give."""

import contextlib
import contextvars
import functools
import inspect
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

_PACKAGE = str(Path(__file__).parent)
_is_quiet = contextvars.ContextVar("is_quiet", default=False)


class ConvergenceWarning(UserWarning):
    """The fit stopped short of the optimum. scikit-learn's warning of this name catches it too."""


class SeparationWarning(UserWarning):
    """Some combination of columns predicts a class perfectly, so an unpenalised estimate is infinite."""


@functools.cache
def _joint_with(other: type[Warning]) -> type[Warning]:
    members = {"__module__": __name__, "__reduce__": lambda self: (ConvergenceWarning, self.args)}
    return type("ConvergenceWarning", (ConvergenceWarning, other), members)


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    """Silence `warn` in this thread alone, which `warnings.catch_warnings` cannot do."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the line that called into fastlogit."""
    if _is_quiet.get():
        return
    # Nobody can be filtering on scikit-learn's class unless it is loaded, so it is never imported for this.
    if category is ConvergenceWarning and "sklearn.exceptions" in sys.modules:
        category = _joint_with(sys.modules["sklearn.exceptions"].ConvergenceWarning)
    warnings.warn(message, category, stacklevel=find_caller()[1])


def find_caller() -> tuple[FrameType | None, int]:
    """The frame that called into fastlogit, and its level, where 1 is that of the function that asks."""
    frame = inspect.currentframe()
    level = 0
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    return frame, level
