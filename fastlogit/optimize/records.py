"""What goes into a search, and what it reports."""

import enum
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit.objective.rows import Rows

_PASSES_PER_ITERATION = 2000


class Status(enum.Enum):
    """Why a fit ended.

    Attributes
    ----------
    CONVERGED
        The fit is at the optimum, to within `tol`.
    ITERATION_LIMIT
        It took `max_iter` iterations without getting there.
    SEPARATED
        There is no finite optimum.
    STALLED
        Rounding error hides any further progress.
    STOPPED
        The callback ended it.
    FAILED
        One of many fits could not be made, as when it has no rows with weight.
    ALIASED
        A candidate of `scan` is constant, or follows from the model's terms.
    """

    CONVERGED = "converged"
    ITERATION_LIMIT = "iteration limit"
    SEPARATED = "separated"
    STALLED = "stalled"
    STOPPED = "stopped"
    FAILED = "failed"
    ALIASED = "aliased"

    @property
    def message(self) -> str:
        """The status in a sentence, with what to do about it."""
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
    Status.FAILED: "The fit could not be made from its data.",
    Status.ALIASED: "The candidate adds nothing to the model's terms, so it has no estimate.",
}


class Iteration(NamedTuple):
    """One step of a fit.

    Attributes
    ----------
    iteration : int
        Its number, from 1.
    objective : float
        The objective after the step.
    decrement : float
        `sqrt(d' H d / objective)` before the step: the number that `tol` bounds.
    n_passes : float
        The rows read so far, over the number of rows.
    seconds : float
        The time taken so far.
    """

    iteration: int
    objective: float
    decrement: float
    n_passes: float
    seconds: float


class Settings(NamedTuple):
    solver: str = "auto"
    tol: float = 1e-4
    max_iter: int = 100
    callback: Callable[[Iteration], object] | None = None
    rough: bool = False  # the curvature is taken on trust, as where only a starting point is wanted
    exact: bool = False  # go on to rounding error, and follow separated rows until they have no curvature


class Outcome(NamedTuple):
    theta: np.ndarray
    value: float
    status: Status
    history: list[Iteration]


class History:
    """Keeps a record of each iteration, and hands it to the callback."""

    def __init__(self, rows: Rows, callback: Callable[[Iteration], object] | None = None) -> None:
        self.rows = rows
        self.callback = callback
        self.started = time.perf_counter()
        self.passes_before = self.n_passes  # a path's fits share one count
        self.records: list[Iteration] = []
        self.is_stopped = False  # by the callback

    @property
    def n_passes(self) -> float:
        return self.rows.meter.rows_read / self.rows.n_rows

    def is_spent(self, max_iter: int) -> bool:
        """An iteration can take thousands of products, so `max_iter` bounds their number too."""
        return len(self.records) >= max_iter or self.n_passes - self.passes_before > _PASSES_PER_ITERATION * max_iter

    def record(self, objective: float, decrement: float, n_passes: float | None = None) -> bool:
        """Return False if the callback asks to stop. `n_passes` is for a step that is not the last one taken."""
        seconds = time.perf_counter() - self.started
        n_passes = n_passes or self.n_passes
        self.records.append(Iteration(len(self.records) + 1, objective, decrement, n_passes, seconds))
        try:
            if self.callback is not None:
                self.callback(self.records[-1])
        except StopIteration:
            self.is_stopped = True
        return not self.is_stopped


class Progress(NamedTuple):
    """How a search is going. The plan and the stopping rule decide from this."""

    decrement: float = math.inf  # sqrt(d' H d / objective), by the curvature in use
    rate: float = math.inf  # what the last step multiplied it by
    radius: float = math.inf  # of the trust region, in whitened variables
    n_iterations: int = 0
    n_passes: float = 0.0
    passes_in_step: float = 0.0  # the last one
    n_setbacks: int = 0  # steps that made no progress because of rounding
    n_drifts: int = 0  # steps that failed the stopping rule only by moving a row too far
    at_rounding: bool = False  # a step's gain is now mostly rounding error
    is_stuck: bool = False  # no step helped
    is_late: bool = False  # iterations are running out

    # Since the curvature was formed:
    first_decrement: float = math.inf
    distance: float = 0.0  # the sum of the decrements
    passes_on_curvature: float = 0.0

    def after_step(self, decrement: float, rounding_level: float, history: History, radius: float) -> "Progress":
        rate = decrement / self.decrement if self.decrement else 1.0
        n_passes = history.n_passes - history.passes_before
        return self._replace(
            decrement=decrement,
            rate=rate,
            radius=radius,
            n_iterations=len(history.records),
            n_passes=n_passes,
            passes_in_step=n_passes - self.n_passes,
            n_setbacks=self.n_setbacks + (self.at_rounding and rate > 0.9),
            at_rounding=decrement < rounding_level,
            distance=self.distance + self.decrement,
            passes_on_curvature=self.passes_on_curvature + n_passes - self.n_passes,
        )

    def on_new_curvature(self, decrement: float, rounding_level: float) -> "Progress":
        return self._replace(
            decrement=decrement,
            at_rounding=decrement < rounding_level,
            is_stuck=False,
            first_decrement=decrement,
            distance=0.0,
            passes_on_curvature=0.0,
        )
