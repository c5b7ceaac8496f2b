"""Solve on a sample, then on a much larger one, and so on. Only the last search sees all the rows."""

import math
import time
from typing import NamedTuple

import numpy as np

from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.ladder import Ladder, is_tiny
from fastlogit.optimize.matrix import MatrixCurvature
from fastlogit.optimize.records import Iteration, Settings, Status
from fastlogit.optimize.search import Search

_LEAST_GROWTH = 12  # keeps a sample small beside the data
_PASSES_OVER_A_SAMPLE = 14  # with the cost of copying it
_ROWS_PER_PARAMETER = 16
_LEAST_ROWS = 4000
_SAMPLE_ITERATIONS = 12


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
    sample = _draw_sample(problem, settings.tol)
    ladder, first = Ladder(problem, sample), None
    if sample is not None and start is None and ladder.can_adapt:
        start, first = _one_step(sample, ladder)
    elif sample is not None and start is None:
        # There is no use in solving a sample much more closely than it resembles the whole.
        tol = math.sqrt(0.1 * sample.size / sample.rows.n_rows)
        rough = _search(sample, Settings(settings.solver, tol, _SAMPLE_ITERATIONS, rough=True), None, started)
        start = rough.point.theta
        ladder.precise |= rough.ladder.precise and not rough.ladder.always_exact
    point = _first_point(problem, start)
    curvature = (first and first.adapted(problem, point)) or ladder.first(point)
    search = Search(ladder, settings, point, curvature, started)
    search.run()
    return search


def _one_step(sample: Problem, ladder: Ladder) -> tuple[np.ndarray, MatrixCurvature]:
    """One Newton step on the sample. With few rows a parameter, further ones would mostly fit its noise."""
    null = _first_point(sample, None)
    curvature = MatrixCurvature(sample, sample, null, ladder.precise)
    ladder.precise, step = curvature.precise, curvature.step(null)
    # Curvature falls as rows leave the boundary, so the step is short. Stretch it to where the slope would vanish.
    slope = float(sample.evaluate(step.target).gradient @ step.direction)
    stretch = step.decrement / (step.decrement + slope) if slope > -0.5 * step.decrement else 2.0
    return null.theta + stretch * step.direction, curvature


def _sample_size(problem: Problem, tol: float) -> int | None:
    """The size that makes the fit cheapest, or None if no sample is worth its cost.

    With r = sqrt(parameters / sample size), the sample's optimum has a relative decrement near 1.5 r, and each
    full pass that uses its curvature shrinks that by about 1.2 r.
    """
    rows = problem.rows
    least = max(_ROWS_PER_PARAMETER * problem.size, _LEAST_ROWS)
    if least > rows.n_rows // 3 or is_tiny(problem):
        return None
    most = max(least, rows.n_rows // _LEAST_GROWTH)
    cost_of_all = _PASSES_OVER_A_SAMPLE + rows.hessian_cost / rows.pass_cost
    options = []
    for n_passes in range(2, 12):
        ratio = (0.3 * max(tol, 1e-13)) ** (1 / n_passes) / 1.2
        size = max(least, int(problem.size / ratio**2))  # with a margin, so a little less may do
        if size <= 1.5 * most:
            options.append((n_passes + cost_of_all * size / rows.n_rows, min(size, most)))
    return min(options, default=(0, most))[1]


def _draw_sample(problem: Problem, tol: float) -> Problem | None:
    rows, size = problem.rows, _sample_size(problem, tol)
    if size is None:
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
