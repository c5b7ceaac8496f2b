"""The warnings that a fit can give."""

import functools
import inspect
import sys
import warnings
from pathlib import Path

_PACKAGE = str(Path(__file__).parent)


class ConvergenceWarning(UserWarning):
    """The fit stopped short of the optimum. scikit-learn's warning of this name catches it too."""


class SeparationWarning(UserWarning):
    """Some combination of columns predicts a class perfectly, so an unpenalised estimate is infinite."""


@functools.cache
def _joint_with(other: type[Warning]) -> type[Warning]:
    members = {"__module__": __name__, "__reduce__": lambda self: (ConvergenceWarning, self.args)}
    return type("ConvergenceWarning", (ConvergenceWarning, other), members)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the line that called into fastlogit."""
    # Nobody can be filtering on scikit-learn's class unless it is loaded, so it is never imported for this.
    if category is ConvergenceWarning and "sklearn.exceptions" in sys.modules:
        category = _joint_with(sys.modules["sklearn.exceptions"].ConvergenceWarning)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
