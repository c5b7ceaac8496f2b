"""Solve on a sample, then on one sixteen times larger, and so on. Only the last search sees all the rows."""

import math
import time
from typing import NamedTuple

import numpy as np

from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.ladder import Ladder
from fastlogit.optimize.records import Iteration, Settings, Status
from fastlogit.optimize.search import Search

_GROWTH = 16
_ROWS_PER_PARAMETER = 16
_LEAST_ROWS = 4000
_SAMPLE_ITERATIONS = 20


class Outcome(NamedTuple):
    theta: np.ndarray
    value: float
    status: Status
    history: list[Iteration]


def minimize(problem: Problem, settings: Settings, start: np.ndarray | None = None) -> Outcome:
    started = time.perf_counter()
    if settings.max_iter == 0:
        theta = np.zeros(problem.size) if start is None else start
        if start is None and problem.family.intercept_sign < 0:
            theta = problem.null_theta()  # thresholds must rise
        point = problem.evaluate(problem.penalty.clip(theta))
        return Outcome(point.theta, point.value, Status.ITERATION_LIMIT, [])
    search = _search(problem, settings, start, started)
    assert search.status is not None
    return Outcome(search.point.theta, search.point.value, search.status, search.history)


def _search(problem: Problem, settings: Settings, start: np.ndarray | None, started: float) -> Search:
    sample = _draw_sample(problem)
    ladder = Ladder(problem, sample)
    if sample is not None and start is None:
        # There is no use in solving a sample much more closely than it resembles the whole.
        tol = math.sqrt(0.1 * sample.size / sample.rows.n_rows)
        rough = _search(sample, Settings(settings.solver, tol, _SAMPLE_ITERATIONS, rough=True), None, started)
        start = rough.point.theta
        ladder.precise |= rough.ladder.precise and not rough.ladder.always_exact
    point = _first_point(problem, start)
    search = Search(ladder, settings, point, ladder.first(point), started)
    search.run()
    return search


def _draw_sample(problem: Problem) -> Problem | None:
    rows = problem.rows
    size = max(rows.n_rows // _GROWTH, _ROWS_PER_PARAMETER * problem.size, _LEAST_ROWS)
    if size > rows.n_rows // 3:
        return None
    sample = rows.sample(size)
    if np.count_nonzero(sample.weights.class_totals) < np.count_nonzero(rows.weights.class_totals):
        return None
    return Problem(sample, problem.penalty, problem.fit_intercept)


def _first_point(problem: Problem, start: np.ndarray | None) -> Point:
    """The given start, unless it is worse than ignoring X."""
    given = None
    if start is not None:
        given = problem.evaluate(problem.penalty.clip(problem.project(start)))
        if given.value <= 1.1 * problem.null_value():
            return given
    point = problem.evaluate(problem.null_theta())
    if given is not None and given.value < point.value:
        return given
    if point.value == math.inf:
        raise ValueError("The objective overflows at the start: X, the weights, the offset or a bound is too large.")
    return point
