"""Problems that have the same optimum as a given one, and are easier."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit.objective.problem import Problem


class Reduction(NamedTuple):
    problem: Problem
    restrict: Callable[[np.ndarray], np.ndarray]  # from the given problem's parameters to this one's
    expand: Callable[[np.ndarray], np.ndarray]  # and back


def reduced(problem: Problem) -> Reduction | None:
    return _with_intercept(problem) or _without_empty_columns(problem)


def _with_intercept(problem: Problem) -> Reduction | None:
    """A real intercept in place of the caller's unpenalised constant column, so that the others can be centred."""
    if problem.fit_intercept:
        return None
    free = ~problem.family.split(problem.penalty.holds)[0].any(axis=1)
    if problem.held is not None:
        free &= ~problem.family.split(problem.held)[0].all(axis=1)
    if not free.any():
        return None
    lowest, highest = problem.rows.ranges
    constant = np.flatnonzero(free & (lowest == highest) & (lowest != 0) & np.isfinite(lowest))
    if not len(constant):
        return None

    def expand(theta: np.ndarray) -> np.ndarray:
        coef, intercepts = problem.family.split(theta := theta.copy())
        coef[constant[0]] += intercepts / lowest[constant[0]]
        intercepts[:] = 0
        return theta

    return Reduction(Problem(problem.rows, problem.penalty, True, problem.held), np.copy, expand)


def _without_empty_columns(problem: Problem) -> Reduction | None:
    """Hashed features leave most columns empty. Their coefficients are zero, and would only cost time and memory."""
    if not problem.penalty.smooth or problem.rows.occupied is None:
        return None
    columns, rows = problem.rows.occupied
    inside = problem.parameters_of(columns)

    def expand(theta: np.ndarray) -> np.ndarray:
        full = np.zeros(problem.size)
        full[inside] = theta
        return full

    return Reduction(problem.select(columns, rows), lambda theta: theta[inside], expand)
