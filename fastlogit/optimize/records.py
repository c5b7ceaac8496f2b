"""What goes into a search, and what it reports."""

import enum
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit.objective.rows import Rows


class Status(enum.Enum):
    """Why a fit ended. `message` says it in a sentence."""

    CONVERGED = "converged"
    ITERATION_LIMIT = "iteration limit"
    SEPARATED = "separated"
    STALLED = "stalled"
    STOPPED = "stopped"

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "The fit converged.",
    Status.ITERATION_LIMIT: "The fit ran out of iterations before it converged. Increase max_iter.",
    Status.SEPARATED: (
        "The classes are separated: some rows can be predicted perfectly, so without a penalty some coefficients "
        "have no finite estimate. They were stopped at finite values, whose size means nothing. Add a penalty."
    ),
    Status.STALLED: (
        "The fit stalled before it converged: rounding error hides any further progress. Look for extreme values "
        "and nearly identical columns, or add a penalty."
    ),
    Status.STOPPED: "The callback stopped the fit.",
}


class Iteration(NamedTuple):
    """One step of a fit."""

    iteration: int
    objective: float  # after the step
    decrement: float  # sqrt(d' H d / objective) before the step: the number that `tol` bounds
    n_passes: float  # so far
    seconds: float  # so far


class Settings(NamedTuple):
    solver: str = "auto"
    tol: float = 1e-4
    max_iter: int = 100
    callback: Callable[[Iteration], object] | None = None
    rough: bool = False  # only a starting point is wanted, so nothing is confirmed


class Outcome(NamedTuple):
    theta: np.ndarray
    value: float
    status: Status
    history: list[Iteration]


class History:
    """Keeps a record of each iteration, and hands it to the callback."""

    def __init__(self, rows: Rows, callback: Callable[[Iteration], object] | None = None) -> None:
        self.rows, self.callback, self.started = rows, callback, time.perf_counter()
        self.records: list[Iteration] = []

    @property
    def n_passes(self) -> float:
        return self.rows.meter.rows_read / self.rows.n_rows

    def record(self, objective: float, decrement: float) -> bool:
        """Return False if the callback asks to stop."""
        seconds = time.perf_counter() - self.started
        self.records.append(Iteration(len(self.records) + 1, objective, decrement, self.n_passes, seconds))
        try:
            if self.callback is not None:
                self.callback(self.records[-1])
        except StopIteration:
            return False
        return True
